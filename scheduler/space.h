#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace fuser {

constexpr int kMaxAxes = 24;
// With more parts, testing each of them at every point costs more than writing a `cat` out.
constexpr int kFewParts = 8;
// Of a reduction, for each point.
constexpr int kMostTerms = 4;

// Axes of a kernel's iteration space, the slowest first. Read as digits, they give a row-major index into a tensor.
using Axes = absl::InlinedVector<uint8_t, 16>;
using AxisSet = uint32_t;

AxisSet set_of(const Axes& axes);
Axes axes_in(AxisSet set);

// A node that has a fixed place in the iteration space: it is written to memory, or it is a reduction or a scan.
// Every other node of a kernel is computed at whichever element a reader asks for.
struct Anchor {
  // How a reduction's elements lie in the space.
  enum class Fit : uint8_t {
    kExact,      // one at each point
    kStretched,  // a row has more or fewer of them than points
    kFloating,   // likewise, and each row reduces whichever row its readers ask for
  };

  NodeId node;
  Axes axes;     // of a write's result; those that a reduction or a scan does not run along
  Axes reduced;  // those that it does
  Fit fit = Fit::kExact;

  AxisSet domain() const { return set_of(axes) | set_of(reduced); }
};

// An iteration space with its anchors.
struct Space {
  Extents extents;  // of each axis; all are above 1
  absl::InlinedVector<Anchor, 1> writes;
  std::vector<Anchor> reductions;  // and scans

  AxisSet all() const { return (AxisSet{1} << extents.size()) - 1; }
  Extent count(AxisSet set) const;
  bool floats() const;
  // Makes `axis` count groups of `inner` elements, which a new last axis counts within.
  void split(int axis, Extent inner);
  // Drops the other axes, and numbers these anew.
  void keep(AxisSet kept);

  template <class Visit>
  void for_each_list(Visit visit) {
    for (Anchor& anchor : writes) visit(anchor.axes);
    for (Anchor& anchor : reductions) {
      visit(anchor.axes);
      visit(anchor.reduced);
    }
  }
};

// The space of one operation by itself. Dims that it treats alike share an axis. That of a scatter runs over its
// index. An earlier launch `fills` its result with its first operand, in a space that runs over the result.
Space space_of(const Graph& graph, NodeId node, bool fills = false);
bool has_scatter(const Graph& graph, const Space& space);
// Whether a write takes that earlier launch, as a scatter does unless it updates an input. A kernel has one at most.
bool needs_filling(const Graph& graph, const Anchor& write);
// That write, or kNoNode.
NodeId filled_scatter(const Graph& graph, const Space& space);

}  // namespace fuser
