#include "tools/graph_options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "ir/text.h"
#include "runtime/program.h"

namespace fuser::tools {

void set_dims(const GraphOptions& options, const Graph& graph, Binding& binding) {
  for (const std::string& assignment : options.dims) {
    std::pair<std::string, std::string> parts = absl::StrSplit(assignment, absl::MaxSplits('=', 1));
    absl::StripAsciiWhitespace(&parts.first);
    int64_t value = 0;
    if (!absl::SimpleAtoi(parts.second, &value)) {
      refuse("--set takes a dim and an integer, as in N=4096, not '{}'", assignment);
    }
    set_dim(graph, binding, parts.first, value);
  }
}

std::optional<Gpu> chosen_gpu(const GraphOptions& options) {
  return options.gpu.empty() ? std::nullopt : std::optional(find_gpu(options.gpu));
}

Schedule load_schedule(const GraphOptions& options) {
  const Gpu gpu = as_available(chosen_gpu(options).value_or(find_gpu("h100")));
  auto specialized = [&] {
    const Graph graph = load_graph(options.file);
    Binding binding = usual_binding(graph);
    set_dims(options, graph, binding);
    return specialize(graph, binding, /*symbolic=*/true);
  };
  return make_schedule(specialized(), gpu, options.schedule);
}

}  // namespace fuser::tools
