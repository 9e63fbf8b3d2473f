#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "ir/graph.h"

// A sum over x, y and z that another reduction takes up could not share its kernel. As additions of slices it can.
// A reduction over small windows would give each thread a few bytes, while slices give it whole vectors.

namespace fuser {

// For each node, whether it is such a sum, of an operand that is cheap to compute slice by slice; or a reduction over
// windows; or a reduction or a scan of a single element.
std::vector<bool> find_short_reductions(const Graph& graph);

// Adds pointwise work on slices of `operand` that gives the result of `reduction`, under that name. `unused` makes
// a name for each of the other nodes.
NodeId add_unrolled(Graph& graph, const Node& reduction, NodeId operand,
                    absl::FunctionRef<std::string(std::string)> unused);

}  // namespace fuser
