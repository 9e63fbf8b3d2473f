#pragma once

#include <optional>
#include <vector>

#include "scheduler/lowering.h"

// Where the parts of a `cat` meet in a kernel's space, and the smaller spaces in which no point tests for its part.

namespace fuser {

// The ends of the parts along one axis, in order. The last is the axis's own.
using Cuts = std::vector<Extent>;

// For each axis of the space that `body` was lowered in.
std::vector<Cuts> find_cuts(const Graph& graph, const Body& body, const Space& space);

struct Piece {
  Space space;
  Stretches stretches;
  AxisSet dropped = 0;  // the axes of the whole space that it does not have
};

// The points from `start` to `end` along `axis`, which every write has.
Piece piece_between(const Space& space, int axis, Extent start, Extent end);

// The space in which each point computes an element of every part, so that the parts share what they are made of.
// Nullopt if there are reductions, or no axis has few enough stretches of one length.
std::optional<Piece> unroll_parts(const Space& space, std::span<const Cuts> cuts);

}  // namespace fuser
