#include "diagnose/verdict.h"

#include "runtime/host_call.h"

namespace fuser {

Verdict check_graph(const Graph& graph, std::span<const Tensor> inputs, const std::optional<Gpu>& gpu,
                    const ValidatorOptions& options) {
  using Kind = Verdict::Kind;
  try {
    Program program(graph, {.executor = options.executor, .gpu = gpu, .watcher = std::make_shared<Validator>(options)});
    const Comparison comparison = compare_with_reference(graph, inputs, run_on_host_tensors(program, inputs));
    return {comparison.passed() ? Kind::kPassed : Kind::kWrong, comparison.text()};
  } catch (const CheckError& error) {
    return {error.is_wrong ? Kind::kWrong : Kind::kNonFinite, error.what()};
  } catch (const InternalError& error) {
    return {Kind::kFault, error.what()};
  } catch (const InputError& error) {
    return {Kind::kRefused, error.what()};
  }
}

}  // namespace fuser
