#pragma once

#include <optional>

#include "scheduler/plan.h"

namespace fuser {

// Of an asynchronous copy to shared memory.
constexpr int kLeastCopyBytes = 4;

// A body's axes, arranged as the rows and the columns of a matrix.
struct Arrangement {
  Axes rows;
  Axes columns;
  bool reduces_along = false;  // reductions over just the columns run along the rows
  bool may_tile = false;       // the rows fit vectors badly, so a flat tile may be faster
  bool holds_segments = true;  // if the body has any, each is in neighbouring threads of a warp
  Work work;
  std::optional<Index> peeled;  // the address that decides where in a vector a row starts
};

// Orders the axes as the memory does, and picks the vectors. `along` has the axes of the reductions that are to run
// along the rows. Where those are all the axes, tensors that lie transposed may leave `reduces_along` false.
Arrangement arrange(const Body& body, const Space& space, std::optional<AxisSet> along, bool tiled = false);

// Rewrites a body's indices for a mapping, and decides how each access is made.
Stage bind_stage(Body body, const Space& space, const Arrangement& arrangement, const Mapping& mapping,
                 std::vector<Partial> partials);

// A bound on the words that a stage adds to a launch's arguments.
int count_arguments(const Stage& stage);

}  // namespace fuser
