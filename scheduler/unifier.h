#pragma once

#include <absl/container/inlined_vector.h>

#include "scheduler/space.h"

namespace fuser {

// Makes one iteration space of two, by matching their axes and splitting them as needed.
class Unifier {
 public:
  enum Side : uint8_t { kFirst = 1, kSecond = 2, kBoth = 3 };

  Unifier(const Extents& first, const Extents& second);

  // Makes two lists, one from each side, index the same elements. After a false, the unifier is spoilt.
  bool match(const Axes& first, const Axes& second);
  // Matches what is left over, where both sides have some. Returns whether one side then has every axis.
  bool close();
  bool has_leftovers(Side side) const { return !leftovers(side).empty(); }

  // After `close`: the joint space's extents, and a side's list in terms of its axes.
  const Extents& extents() const { return extents_; }
  Axes translate(const Axes& axes, Side side) const;

 private:
  struct Axis {
    Extent extent;
    Side side;
    int outer = -1;  // what it has been replaced by: one axis, or two
    int inner = -1;
    int number = 0;  // in the joint space
  };
  using Leaves = absl::InlinedVector<int, 16>;

  void append_leaves(int axis, Leaves& leaves) const;
  Leaves leaves_of(const Axes& axes, Side side) const;
  Leaves leftovers(Side side) const;
  bool match_leaves(Leaves first, Leaves second);

  absl::InlinedVector<Axis, 12> axes_;
  int first_count_;
  int second_count_;
  Extents extents_;
  int renumbered_ = 0;  // the sides whose axes are not the joint space's as they stand
};

}  // namespace fuser
