#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include "tools/commands.h"

namespace fuser::tools {

ExitStatus schedule_command(const GraphOptions& graph_options, bool json, std::optional<int> max_kernels) {
  const Schedule schedule = load_schedule(graph_options);
  std::string text = json ? schedule_json(schedule) : schedule_text(schedule);
  absl::StripTrailingAsciiWhitespace(&text);
  fmt::print("{}\n", text);
  const int kernels = count_gpu_kernels(schedule);
  if (kernels <= max_kernels.value_or(kernels)) return kFine;
  std::fflush(stdout);
  fmt::print(stderr, "check failed: --max-kernels allows {}, and the schedule has {}\n", *max_kernels, kernels);
  return kCheckFailed;
}

}  // namespace fuser::tools
