#pragma once

#include <memory>
#include <vector>

#include "scheduler/groups.h"
#include "scheduler/plan.h"

namespace fuser {

// Groups with no path between them, that run as one step.
using Pack = std::vector<GroupId>;

struct Packing {
  struct Refusal {
    GroupId first;
    GroupId second;
    Rejection rejection;
  };
  std::vector<Pack> packs;  // each living group is in one
  std::vector<Refusal> refusals;
};

// Packs the kernels, and the host work, that lie equally deep in the graph. `plans` has the kernels' plans, by group.
Packing pack_groups(const Groups& groups, const std::vector<std::shared_ptr<const Plan>>& plans);

// Equal for plans that do the same operations, whatever their tensors and sizes.
uint64_t form_of(const Plan& plan);

}  // namespace fuser
