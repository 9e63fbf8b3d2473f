#include "scheduler/why.h"

#include <fmt/core.h>

#include "tools/commands.h"

namespace fuser::tools {

ExitStatus why_command(const GraphOptions& graph_options, const std::string& one, const std::string& other, bool json) {
  const Answer answer = why(load_schedule(graph_options), one, other);
  fmt::print("{}", json ? answer_json(answer) + "\n" : answer.text);
  return kFine;
}

}  // namespace fuser::tools
