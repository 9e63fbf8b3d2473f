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
};

// The dims' usual values.
Binding usual_binding(const Graph& graph);
// Throws InputError for an unknown name.
void set_dim(const Graph& graph, Binding& binding, std::string_view name, int64_t value);

// The same nodes under the same ids, typed and verified again for a binding. With `symbolic`, dims above 1 stay
// formulas, and the result's guards tell which other calls it serves.
Graph specialize(const Graph& graph, const Binding& binding, bool symbolic = false);

}  // namespace fuser
