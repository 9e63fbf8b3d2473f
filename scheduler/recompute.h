#pragma once

#include <optional>
#include <vector>

#include "scheduler/groups.h"

namespace fuser {

// A kernel that computes values again from what they are made of, instead of reading them.
struct Recomputation {
  std::vector<NodeId> members;
  Summary summary;
  std::vector<Pair> pairs;  // for each value
};

// Before any merge: the best way for kernel `id` to do without reading `value`, if any saves time.
std::optional<Recomputation> plan_early_recomputation(const Groups& groups, GroupId id, NodeId value);
// Once the groups have stopped merging, so that what they write is what stays in memory: all that pays for kernel `id`.
std::optional<Recomputation> plan_recomputation(const Groups& groups, GroupId id);

}  // namespace fuser
