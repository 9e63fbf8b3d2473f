#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <limits>
#include <span>
#include <vector>

#include "scheduler/body.h"
#include "scheduler/numerics.h"

namespace fuser {

// For each sum of exp(x - amax(x)) that is to run beside its amax and not after it, the x.
using OnlineSums = absl::flat_hash_map<NodeId, NodeId>;

// The elements of a result that a piece of a kernel writes: `length` of every `period`, from `start` on.
struct Stretch {
  Extent start;
  Extent length;
  Extent period;
  int count = 1;  // each point writes its element of this many, one after another
};
// Each of a write's stretches counts in the elements that the one after it leaves.
using Stretches = absl::flat_hash_map<NodeId, absl::InlinedVector<Stretch, 1>>;

// Which nodes a body computes, and where it finds the rest.
struct LoweringRules {
  std::span<const NodeId> members;  // sorted; any other node is loaded from its memory
  // Empty when only the pattern of reads matters: a load's index is then row-major, whatever the layout.
  std::span<const Numerics> numerics;
  OnlineSums online;
  bool fills = false;                   // as for space_of
  absl::flat_hash_set<NodeId> written;  // members that an earlier launch wrote, to be loaded like any other node
  // Reductions whose results an earlier launch left in scratch memory.
  absl::flat_hash_map<NodeId, Buffer> finished;
  // Reductions whose partial states it left there, indexed by their `reduced` axis and then their other axes.
  absl::flat_hash_map<NodeId, Buffer> partial;
  absl::flat_hash_set<NodeId> segmented;  // reductions that become Kind::kSegment
  Stretches stretches;                    // of the writes that a piece has only a part of
  // A body that reaches this many values is cut short, and is of no use.
  size_t most_values = std::numeric_limits<size_t>::max();
};

// Computes the anchors of a space, with index maps folded into the loads. Atom number N is axis N.
// Splits the space's axes wherever that takes a division out of an index.
Body lower(const Graph& graph, Space& space, const LoweringRules& rules);

}  // namespace fuser
