#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "ir/tensor.h"

namespace fuser {

// What a call tells about a graph's dims and inputs.
struct Binding {
  std::vector<int64_t> dims;   // a value for each dim
  std::vector<Sizes> strides;  // of each input; empty: as declared
  bool free_strides = false;   // a stride that leaves gaps becomes a new dim, after the graph's own
};

// The dims' usual values.
Binding usual_binding(const Graph& graph);
// Throws InputError for an unknown name.
void set_dim(const Graph& graph, Binding& binding, std::string_view name, int64_t value);

// For each dim, whether it is only ever a number to compute with, and never a size, a stride or a position.
std::vector<bool> scalar_dims(const Graph& graph);

// The same nodes under the same ids, typed and verified again for a binding. With `symbolic`, dims above 1 and scalar
// dims stay formulas, and the result's guards tell which other calls it serves.
Graph specialize(const Graph& graph, const Binding& binding, bool symbolic = false);

}  // namespace fuser
