#pragma once

#include <span>
#include <vector>

#include "scheduler/groups.h"

namespace fuser {

// One for each value that crosses from a group to another, and for each order between two that share no value. The
// costliest come first. `refusals` are those of a FusionResult.
std::vector<Boundary> find_boundaries(const Groups& groups, std::span<const Refusal> refusals);

// " at FILE:LINE", or nothing.
std::string boundary_place(const Graph& graph, const Boundary& boundary);

}  // namespace fuser
