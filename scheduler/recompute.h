#pragma once

#include <optional>
#include <vector>

#include "scheduler/groups.h"

namespace fuser {

// A kernel that computes a value again from what it is made of, instead of reading it.
struct Recomputation {
  std::vector<NodeId> members;
  Summary summary;
  double saving_us = 0;
};

// The best way for kernel `id` to do without reading `value`, if any saves time. `settled` says that the groups have
// stopped merging, so that what they write now is what stays in memory.
std::optional<Recomputation> plan_recomputation(const Groups& groups, GroupId id, NodeId value, bool settled);

}  // namespace fuser
