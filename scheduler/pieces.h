#pragma once

#include <absl/functional/function_ref.h>

#include "scheduler/cuts.h"
#include "scheduler/plan.h"

namespace fuser {

using PiecePlanner = absl::FunctionRef<Plan(const Piece&)>;

// Cuts a kernel where the parts of a `cat` meet, so that each block has one part or each thread has all of them.
// Returns `whole` if that would not be faster, or if it has reductions other than refitted ones.
Plan by_parts_if_faster(const PlanContext& context, std::span<const NodeId> members, const Space& space, Plan whole,
                        PiecePlanner plan_piece);

}  // namespace fuser
