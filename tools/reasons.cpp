#include "scheduler/reasons.h"

#include <fmt/core.h>

#include "tools/commands.h"

namespace fuser::tools {

ExitStatus reasons_command() {
  for (const ReasonInfo& reason : all_reasons()) {
    fmt::print("{:<18} {:<13} {} (hint: {})\n", reason.code, reason.kind, reason.summary, reason.hint);
  }
  return kFine;
}

}  // namespace fuser::tools
