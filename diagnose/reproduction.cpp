#include "diagnose/reproduction.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "ir/files.h"
#include "ir/text.h"

namespace fuser {
namespace {

namespace fs = std::filesystem;

// `symbolic`, so that the planner makes the choices that it made for the call.
Graph as_called(const Graph& graph, const CallRecord& call) {
  Binding binding{call.dims};
  for (size_t position = 0; position < call.inputs.size(); ++position) {
    const Node& input = graph[graph.inputs()[position]];
    if (input.type.dtype != DType::kOpaque && std::ssize(call.inputs[position].sizes) != input.type.rank())
      refuse("the call gave {} another number of dimensions than the graph has", input.name);
    binding.strides.push_back(call.inputs[position].strides);
  }
  return specialize(graph, binding, /*symbolic=*/true);
}

// A range of one value is how a graph file fixes an input.
Graph with_scalars(const Graph& graph, const CallRecord& call) {
  Graph result(graph.symbols());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    const auto value = node.op == Op::kInput ? call.inputs[result.inputs().size()].value : std::nullopt;
    if (value && !std::isnan(value->real)) {
      const Number number = is_float(node.type.dtype) ? Number(value->real) : Number(Extent(value->integer));
      node.attributes.set(Key::kRange, Numbers{number, number});
    }
    result.add(std::move(node));
  }
  for (NodeId id : graph.outputs()) result.add_output(id);
  return result;
}

// Returns the command that runs it.
std::string save_graph(const std::string& folder, const Graph& graph, const CallRecord& call, const Gpu& gpu) {
  const std::string path = folder + "/kernel.fuse";
  write_file(path, reproduction_text(graph, call, gpu));
  return fmt::format("fuser run {}{}", shell_word(path), reproduction_options(graph, call, gpu));
}

}  // namespace

std::vector<InputDescription> describe_inputs(const Graph& graph, const CallRecord& call) {
  std::vector<IntegerRange> ranges;
  try {
    ranges = integer_ranges(specialize(graph, {call.dims}));
  } catch (const InputError&) {  // a call that the graph refused is worth describing too
    ranges = integer_ranges(graph);
  }
  std::vector<InputDescription> inputs;
  for (NodeId id : graph.inputs())
    inputs.push_back({call.inputs[inputs.size()], graph[id].name, graph[id].device, ranges[inputs.size()]});
  return inputs;
}

std::string reproduction_options(const Graph& graph, const CallRecord& call, const Gpu& gpu) {
  std::string options = std::ranges::contains(known_gpus(), gpu.name, &Gpu::name) ? " --gpu " + gpu.name : "";
  if (!gpu.cooperates) options += " --shared-gpu";
  for (size_t position = 0; position < call.inputs.size(); ++position) {
    const Node& input = graph[graph.inputs()[position]];
    if (call.inputs[position].offset != 0 && !input.device.is_host())
      options += fmt::format(" --offset {}={}", input.name, call.inputs[position].offset);
  }
  return options;
}

std::string reproduction_text(const Graph& graph, const CallRecord& call, const Gpu& gpu) {
  return fmt::format("# fuser run FILE{}\n{}", reproduction_options(graph, call, gpu),
                     graph_text(with_scalars(as_called(graph, call), call)));
}

std::string shell_word(std::string_view text) {
  auto is_plain = [](char letter) { return absl::ascii_isalnum(letter) || std::strchr("_-+./:", letter) != nullptr; };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return "'" + absl::StrReplaceAll(std::string(text), {{"'", R"('\'')"}}) + "'";
}

std::string new_reproduction_folder() {
  const char* chosen = std::getenv("FUSER_CHECK_DIR");
  std::error_code error;
  const fs::path parent = chosen != nullptr && *chosen != '\0' ? fs::path(chosen) : fs::temp_directory_path(error);
  fs::create_directories(parent, error);
  std::string path = parent / "fuser-check-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) refuse("{}: {}", parent.string(), std::strerror(errno));
  return path;
}

CallRecord call_with(const Graph& graph, std::span<const Tensor> inputs) {
  CallRecord call = declared_call(graph);
  for (size_t position = 0; position < inputs.size(); ++position)
    call.inputs[position].offset = inputs[position].misalignment();
  return call;
}

NamedTensors named_inputs(const Graph& graph, std::span<const Tensor> inputs) {
  NamedTensors tensors;
  for (const Tensor& input : inputs) tensors.emplace(graph[graph.inputs()[tensors.size()]].name, input);
  return tensors;
}

std::string save_reproduction(const Graph& graph, std::span<const Tensor> inputs, const Gpu& gpu) {
  const std::string folder = new_reproduction_folder();
  const std::string path = folder + "/inputs.safetensors";
  write_safetensors(path, named_inputs(graph, inputs));
  return fmt::format("{} --inputs {}", save_graph(folder, graph, call_with(graph, inputs), gpu), shell_word(path));
}

std::string save_reproduction(const Graph& graph, const CallRecord& call, const Gpu& gpu) {
  return save_graph(new_reproduction_folder(), graph, call, gpu);
}

}  // namespace fuser
