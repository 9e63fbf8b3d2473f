#include <fmt/format.h>

#include <cmath>

#include "diagnose/compare.h"
#include "diagnose/inputs.h"
#include "runtime/host_call.h"
#include "tools/prepared_run.h"

namespace fuser::tools {
namespace {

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
  const PreparedRun run = prepare_run(graph_options, options);
  const Graph& graph = run.graph;
  Program program(run.declared, {.executor = run.executor,
                                 .gpu = run.gpu,
                                 .watcher = std::make_shared<Validator>(ValidatorOptions{run.executor, run.check})});
  Evaluation results;
  try {
    results = run_on_host_tensors(program, run.inputs, run.binding.dims);
  } catch (const CheckError& error) {
    fmt::print("{}\n", error.what());
    return kCheckFailed;
  }
  const auto named = named_results(graph, results);
  if (named.empty()) fmt::print(stderr, "fuser: {} has no output and no store\n", graph_options.file);
  for (const auto& [name, tensor] : named) fmt::print("{}: {} {}\n", name, tensor.type().text(), summary(tensor));
  if (!options.save.empty()) write_safetensors(options.save, {named.begin(), named.end()});
  if (run.check == Check::kOff) return kFine;
  const Comparison comparison = compare_with_reference(graph, run.inputs, results);
  fmt::print("{}\n", comparison.text());
  return comparison.passed() ? kFine : kCheckFailed;
}

}  // namespace fuser::tools
