#pragma once

#include <memory>
#include <span>
#include <vector>

#include "scheduler/groups.h"
#include "scheduler/plan.h"

namespace fuser {

// Groups with no path between them, that run as one step.
using Pack = std::vector<GroupId>;
// The kernels' plans, by group.
using Plans = std::vector<std::shared_ptr<const Plan>>;

struct Packing {
  std::vector<Pack> packs;  // each living group is in one
  std::vector<int> depths;  // by group; it grows along every edge
  std::vector<Refusal> refusals;
};

// Packs the kernels, and the host work, that lie equally deep in the graph. `order` is `groups.in_order()`.
Packing pack_groups(const Groups& groups, std::span<const GroupId> order, const Plans& plans);

// Why two groups with no path between them are in different packs.
Rejection why_not_packed(const Groups& groups, const Plans& plans, const Packing& packing, GroupId one, GroupId other);

// Equal for plans that do the same operations, whatever their tensors and sizes.
uint64_t form_of(const Plan& plan);

}  // namespace fuser
