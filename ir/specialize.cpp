#include "ir/specialize.h"

#include <algorithm>

#include "ir/layout.h"

namespace fuser {
namespace {

// Writes a stride that steps over the next faster dim as that product, so that it follows the dims.
Extents stride_formulas(const Extents& shape, const Sizes& values) {
  Extents strides(values.begin(), values.end());
  const Dims order = memory_order(shape, strides);
  Extent dense = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (strides[*dim].hint() == dense.hint()) strides[*dim] = dense;
    if (shape[*dim].hint() > 1 && strides[*dim] != 0) dense = strides[*dim] * shape[*dim];
  }
  return strides;
}

}  // namespace

Binding usual_binding(const Graph& graph) {
  Binding binding;
  for (const Symbols::Dim& dim : graph.symbols()->dims()) binding.dims.push_back(dim.extent.hint());
  return binding;
}

void set_dim(const Graph& graph, Binding& binding, std::string_view name, int64_t value) {
  const auto& dims = graph.symbols()->dims();
  const auto dim = std::ranges::find(dims, name, &Symbols::Dim::name);
  if (dim == dims.end()) refuse("the graph has no dim named '{}'", name);
  binding.dims[dim - dims.begin()] = value;
}

Graph specialize(const Graph& graph, const Binding& binding, bool symbolic) {
  Graph result;
  std::vector<Extent> dims;
  for (const Symbols::Dim& dim : graph.symbols()->dims()) {
    const int64_t value = binding.dims[dims.size()];
    dims.push_back(result.add_dim(dim.name, value, symbolic && value > 1));
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& old = graph[id];
    try {
      Node node{old.op, old.operands, old.attributes.substituted(dims), old.name, old.location};
      if (node.op == Op::kInput && !binding.strides.empty() && old.type.dtype != DType::kOpaque) {
        const Extents& shape = node.attributes.get<TensorType>(Key::kType).shape;
        node.attributes.set(Key::kStrides, to_numbers(stride_formulas(shape, binding.strides[result.inputs().size()])));
      }
      result.add(std::move(node));
    } catch (const InputError& error) {
      refuse_at(old.location, error.what());
    }
  }
  for (NodeId id : graph.outputs()) result.add_output(id);
  return result;
}

}  // namespace fuser
