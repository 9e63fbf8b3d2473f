#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "ir/graph.h"
#include "ir/tensor.h"

namespace fuser {

struct Case {
  Graph graph;                 // at its dims' present values
  std::vector<Tensor> inputs;  // empty if the failure does not need them
};

// Other than literals.
int count_nodes(const Graph& graph);

// Cuts nodes, outputs, strides and extents for as long as the failure stays. A value that is cut off becomes an input
// that holds what the reference gives for it.
Case shrink(Case failing, absl::FunctionRef<bool(const Case&)> still_fails);

}  // namespace fuser
