#include "tools/prepared_run.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "diagnose/inputs.h"
#include "ir/text.h"

namespace fuser::tools {
namespace {

void misalign(const std::string& assignment, const Graph& graph, std::vector<Tensor>& inputs) {
  constexpr int64_t kMostElements = 15;
  const std::pair<std::string, std::string> parts = absl::StrSplit(assignment, absl::MaxSplits('=', 1));
  const auto input = std::ranges::find(graph.inputs(), graph.find(parts.first).value_or(kNoNode));
  int64_t elements = 0;
  if (input == graph.inputs().end() || !absl::SimpleAtoi(parts.second, &elements) || elements < 0 ||
      elements > kMostElements) {
    refuse("--offset takes an input and an integer from 0 to {}, as in x=1, not '{}'", kMostElements, assignment);
  }
  Tensor& tensor = inputs[input - graph.inputs().begin()];
  const Tensor moved = Tensor::allocate(tensor.dtype, tensor.sizes, tensor.strides, elements);
  std::copy_n(tensor.data, tensor.span_bytes(), moved.data);
  tensor = moved;
}

}  // namespace

Executor choose_executor(const std::string& name) {
  const std::optional<Executor> asked = name.empty() ? executor_from_environment() : find_executor(name);
  if (asked && *asked != Executor::kCuda) return *asked;
  if (has_gpu()) return Executor::kCuda;
  if (asked) refuse("the cuda executor needs a GPU and its driver, and none was found; try --executor emulator");
  fmt::print(stderr, "fuser: no GPU was found, so this run uses the emulator\n");
  return Executor::kEmulator;
}

PreparedRun prepare_graph(const GraphOptions& graph_options, const RunOptions& options) {
  PreparedRun run{.gpu = chosen_gpu(graph_options), .check = check_from_environment()};
  run.check = std::max(run.check, options.check_finite ? Check::kFinite : options.check ? Check::kWrong : Check::kOff);
  run.declared = load_graph(graph_options.file);
  run.given = options.inputs.empty() ? NamedTensors() : read_safetensors(options.inputs);
  run.binding = usual_binding(run.declared);
  bind_dims(run.declared, run.given, run.binding);
  set_dims(graph_options, run.declared, run.binding);
  run.graph = specialize(run.declared, run.binding);
  run.symbolic = specialize(run.declared, run.binding, /*symbolic=*/true);
  return run;
}

void add_inputs(PreparedRun& run, const RunOptions& options) {
  run.inputs = options.inputs.empty() ? generate_inputs(run.graph, options.seed)
                                      : take_inputs(run.graph, run.given, options.inputs);
  for (const std::string& assignment : options.offsets) misalign(assignment, run.graph, run.inputs);
  run.given.clear();
}

PreparedRun prepare_run(const GraphOptions& graph_options, const RunOptions& options) {
  PreparedRun run = prepare_graph(graph_options, options);
  add_inputs(run, options);
  run.executor = choose_executor(options.executor);
  return run;
}

}  // namespace fuser::tools
