#pragma once

#include <string>
#include <vector>

#include "scheduler/rounds.h"

namespace fuser {

// One for each value that crosses from a group to another, and for each order between two that share no value. The
// costliest come first.
std::vector<Boundary> find_boundaries(const Groups& groups, const FusionResult& fusion);

// " at FILE:LINE", or nothing.
std::string boundary_place(const Graph& graph, const Boundary& boundary);

}  // namespace fuser
