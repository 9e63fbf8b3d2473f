#pragma once

#include <vector>

#include "ir/graph.h"

namespace fuser {

// How kernels may compute a node. It is decided for the graph, so that a value has the same bits in every kernel.
struct Numerics {
  // A narrow float whose readers all see it rounded: it is cast, kept in memory, or read by a step function.
  bool rounded = false;
  // Only narrow floats depend on it, and continuously, so an error of a few f32 ulps cannot show.
  bool approximate = false;
  // A product that its one reader takes into an FMA.
  bool contracted = false;
};

// `in_memory` tells which nodes the schedule writes.
std::vector<Numerics> decide_numerics(const Graph& graph, const std::vector<bool>& in_memory);

}  // namespace fuser
