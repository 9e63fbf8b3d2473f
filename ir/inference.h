#pragma once

#include "ir/graph.h"

namespace fuser {

// The verifier: checks a node against its operands, and sets its type, device and operand type. Throws InputError.
void infer_type(const Graph& graph, Node& node);

// False for a store, and for an `extern` whose results are taken with `result`.
bool has_value(const Node& node);

// What attributes mean, with negative dims counted from the end and defaults filled in.

// `dim`, or `dims` (all of them by default), of a node whose first operand has this rank.
int dim_of(const Node& node, int rank);
Dims dims_of(const Node& node, int rank);

// The number of elements that a reduction makes one of.
Extent reduced_count(const Graph& graph, const Node& reduction);

// Whether a scatter's writes to one element may come in any order.
inline bool has_any_order(const Node& scatter) {
  return std::get<bool>(scatter.attributes.number(Key::kAnyOrder, false));
}

// The first element that a slice takes, after clamping.
Extent slice_start(const Node& slice, Extent extent);

// The type in which an operand enters a pointwise operation. Literals and host scalars in arithmetic on narrow floats
// keep their f32 precision, as in PyTorch on a GPU.
DType entry_type(const Graph& graph, const Node& node, int operand);

}  // namespace fuser
