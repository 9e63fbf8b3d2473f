#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include "tools/commands.h"

namespace fuser::tools {

ExitStatus schedule_command(const GraphOptions& graph_options, bool json) {
  const Schedule schedule = load_schedule(graph_options);
  std::string text = json ? schedule_json(schedule) : schedule_text(schedule);
  absl::StripTrailingAsciiWhitespace(&text);
  fmt::print("{}\n", text);
  return kFine;
}

}  // namespace fuser::tools
