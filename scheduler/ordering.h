#pragma once

#include <span>
#include <vector>

#include "scheduler/liveness.h"

namespace fuser {

// The groups of `order` in a sequence that keeps little memory in use. Library calls, copies and host work stay where
// the graph has them. A kernel that frees more than it takes runs as soon as it can, and any other when it is needed.
// `liveness` is one under which nothing has run.
std::vector<GroupId> order_for_memory(const Groups& groups, std::span<const GroupId> order, Liveness liveness);

}  // namespace fuser
