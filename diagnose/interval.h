#pragma once

#include <array>
#include <span>

#include "ir/graph.h"
#include "ir/tensor.h"

// Interval arithmetic over the roundings that a correct kernel may make or skip.

namespace fuser {

// The values that one element may have. Floats are held in f64. A certain NaN has it at both ends, and an element
// that may or may not be NaN is `anything`.
struct Interval {
  Element low;
  Element high;

  bool is_point() const;
  bool contains(Element element) const;
};

Interval anything(DType type);
bool is_anything(const Interval& interval, DType type);
Interval hull(const Interval& a, const Interval& b);
// Wider by a number of units in the last place of a float type.
Interval widened(const Interval& interval, DType type, double units);
// With the values that rounding to `type` makes of it, since a fused kernel may round there or not.
Interval with_rounding(const Interval& interval, DType type);
// What a cast makes of it.
Interval converted(const Interval& interval, DType from, DType to);
// What `to_bits` or `from_bits` makes of it.
Interval reinterpreted(const Interval& interval, Op op);

// The result of an operation in `type`, in that type's arithmetic type and before `with_rounding`.
// A transcendental function need be no more exact than `precision`.
Interval bound_pointwise(Op op, DType type, const std::array<Interval, 3>& operands, DType precision = DType::kF64);
// The same for a reduction of one row, which is of the node's operand type, taken in any order.
Interval bound_reduction(const Node& node, std::span<const Interval> row);
// Likewise for each prefix of a scan's row, in the place of its last element.
void bound_scan(const Node& node, std::span<Interval> row);

}  // namespace fuser
