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
  std::vector<Pack> packs;  // in the order in which they run; each living group is in one
  std::vector<Refusal> refusals;
  int64_t peak_bytes = 0;  // of intermediates and outputs
};

// By group, the most steps on a path to it. `order` has each group after those that it waits for.
std::vector<int> depths_of(const Groups& groups, std::span<const GroupId> order);

// Orders the groups so that little memory is in use, and lets each kernel take along others that are ready, for as long
// as that adds no more than twice the `memory_allowance`. `order` is `groups.in_order()`.
Packing pack_groups(const Groups& groups, std::span<const GroupId> order, const Plans& plans);
// Each group by itself, in that order.
Packing pack_nothing(const Groups& groups, std::span<const GroupId> order);

// Why two groups with no path between them are in different packs.
Rejection why_not_packed(const Groups& groups, const Plans& plans, const Packing& packing, GroupId one, GroupId other);

// Equal for plans that do the same operations, whatever their tensors and sizes.
uint64_t form_of(const Plan& plan);

}  // namespace fuser
