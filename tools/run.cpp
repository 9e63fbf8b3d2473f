#include <fmt/format.h>

#include <cmath>

#include "diagnose/compare.h"
#include "diagnose/inputs.h"
#include "ir/text.h"
#include "runtime/host_call.h"
#include "tools/commands.h"

namespace fuser::tools {
namespace {

Executor choose_executor(const std::string& name) {
  const std::optional<Executor> asked = name.empty() ? executor_from_environment() : find_executor(name);
  if (asked && *asked != Executor::kCuda) return *asked;
  if (has_gpu()) return Executor::kCuda;
  if (asked) refuse("the cuda executor needs a GPU and its driver, and none was found; try --executor emulator");
  fmt::print(stderr, "fuser: no GPU was found, so this run uses the emulator\n");
  return Executor::kEmulator;
}

std::string summary(const Tensor& tensor) {
  constexpr int64_t kMostListed = 8;
  const int64_t elements = tensor.elements();
  if (elements <= kMostListed) {
    std::vector<std::string> values;
    for (int64_t flat = 0; flat < elements; ++flat) values.push_back(element_text(tensor.get(flat), tensor.dtype));
    return fmt::format("values=[{}]", fmt::join(values, ", "));
  }
  double least = NAN;
  double most = NAN;
  long double total = 0;
  int64_t nans = 0;
  for (int64_t flat = 0; flat < elements; ++flat) {
    const double value = tensor.as_double(flat);
    least = std::fmin(least, value);
    most = std::fmax(most, value);
    if (std::isnan(value)) {
      ++nans;
    } else {
      total += value;
    }
  }
  if (nans == elements) return "all nan";
  return fmt::format("min={:.7g} max={:.7g} mean={:.7g}{}", least, most, static_cast<double>(total / (elements - nans)),
                     nans == 0 ? "" : fmt::format(" nans={}", nans));
}

// The outputs, and then the inputs that were stored into.
std::vector<std::pair<std::string, Tensor>> named_results(const Graph& graph, const Evaluation& results) {
  std::vector<std::pair<std::string, Tensor>> named;
  std::vector<bool> is_output(graph.size());
  for (NodeId id : graph.outputs()) {
    named.emplace_back(graph[id].name, results.outputs[named.size()]);
    is_output[id] = true;
  }
  for (size_t position = 0; position < graph.inputs().size(); ++position) {
    const NodeId input = graph.inputs()[position];
    const NodeId store = graph.store_into(input);
    // As an output, the input's name means its old contents.
    if (store != kNoNode) named.emplace_back(graph[is_output[input] ? store : input].name, results.inputs[position]);
  }
  return named;
}

}  // namespace

ExitStatus run_command(const GraphOptions& graph_options, const RunOptions& options) {
  const std::optional<Gpu> gpu = chosen_gpu(graph_options);
  Graph declared = load_graph(graph_options.file);
  const NamedTensors given = options.inputs.empty() ? NamedTensors() : read_safetensors(options.inputs);
  Binding binding = usual_binding(declared);
  bind_dims(declared, given, binding);
  set_dims(graph_options, declared, binding);
  const Graph graph = specialize(declared, binding);
  const std::vector<Tensor> inputs =
      options.inputs.empty() ? generate_inputs(graph, options.seed) : take_inputs(graph, given, options.inputs);

  Program program(std::move(declared), {.executor = choose_executor(options.executor), .gpu = gpu});
  const Evaluation results = run_on_host_tensors(program, inputs, binding.dims);
  const auto named = named_results(graph, results);
  if (named.empty()) fmt::print(stderr, "fuser: {} has no output and no store\n", graph_options.file);
  for (const auto& [name, tensor] : named) fmt::print("{}: {} {}\n", name, tensor.type().text(), summary(tensor));
  if (!options.save.empty()) write_safetensors(options.save, {named.begin(), named.end()});
  if (!options.check) return kFine;
  const Comparison comparison = compare_with_reference(graph, inputs, results);
  fmt::print("{}\n", comparison.text());
  return comparison.passed() ? kFine : kCheckFailed;
}

}  // namespace fuser::tools
