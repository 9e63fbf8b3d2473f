#pragma once

#include "ir/graph.h"

namespace fuser {

// The graph without dead, repeated and idle operations. It has the same inputs, outputs, stores and library calls, in
// the same order, and the same results to the bit. Later passes rely on these forms:
//  - an operation that makes or reduces no elements is a `full`, and nothing is stored into an empty input;
//  - a store's value never lies in an input that is stored into, and no output does.
Graph simplify(const Graph& graph);

}  // namespace fuser
