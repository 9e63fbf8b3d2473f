#pragma once

#include <memory>
#include <vector>

#include "scheduler/packing.h"

namespace fuser {

struct FusionResult {
  int nodes;
  std::vector<Round> rounds;
  std::vector<Pack> packs;
  std::vector<std::shared_ptr<const Plan>> plans;  // by group
  std::vector<Boundary> boundaries;
};

// Fuses the groups in rounds, and writes the fusion log. A round merges what it can; if nothing, it recomputes values
// in their readers; if nothing, it packs. The round after that finds what still stands between the steps.
FusionResult run_rounds(Groups& groups, const ScheduleOptions& options);

}  // namespace fuser
