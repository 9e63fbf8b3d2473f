#include "ir/specialize.h"

#include <algorithm>

#include "ir/layout.h"

namespace fuser {
namespace {

Extent add_stride_dim(const Graph& declared, Graph& result, std::string name, int64_t value) {
  while (declared.find(name) || result.find_dim(name)) name += '_';
  return result.add_dim(std::move(name), value);
}

// Writes a stride that steps over the next faster dim as that product, so that it follows the dims. `gapped` gives
// the formula of one that steps further.
template <class Gapped>
Extents stride_formulas(const Extents& shape, const Sizes& values, Gapped gapped) {
  Extents strides(values.begin(), values.end());
  const Dims order = memory_order(shape, strides);
  Extent dense = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (strides[*dim].hint() == dense.hint()) strides[*dim] = dense;
    if (shape[*dim].hint() <= 1 || strides[*dim] == 0) continue;
    if (strides[*dim].hint() > dense.hint()) {
      strides[*dim] = gapped(*dim, strides[*dim].hint());
      if (!strides[*dim].is_constant()) assume_at_most(dense + 1, strides[*dim]);
    }
    dense = strides[*dim] * shape[*dim];
  }
  return strides;
}

void clear_dims_of(Extent extent, std::vector<bool>& flags) {
  if (extent.is_constant()) return;
  for (const auto& [monomial, coefficient] : extent.formula()->terms) {
    for (int number : monomial) {
      const Symbols::Factor& factor = extent.formula()->symbols->factors()[number];
      if (factor.dim >= 0) flags[factor.dim] = false;
      clear_dims_of(factor.numerator, flags);
      clear_dims_of(factor.divisor, flags);
    }
  }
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

std::vector<bool> scalar_dims(const Graph& graph) {
  std::vector<bool> scalar(graph.symbols()->dims().size(), true);
  auto clear = [&](const Number& number) {
    if (const auto* extent = std::get_if<Extent>(&number)) clear_dims_of(*extent, scalar);
  };
  for (NodeId id = 0; id < graph.size() && !scalar.empty(); ++id) {
    for (const auto& [key, value] : graph[id].attributes.entries()) {
      if (const auto* number = std::get_if<Number>(&value); number != nullptr && key != Key::kValue) clear(*number);
      if (const auto* numbers = std::get_if<Numbers>(&value)) std::ranges::for_each(*numbers, clear);
      if (const auto* type = std::get_if<TensorType>(&value)) std::ranges::for_each(type->shape, clear);
    }
  }
  return scalar;
}

Graph specialize(const Graph& graph, const Binding& binding, bool symbolic) {
  Graph result;
  const std::vector<bool> scalar = scalar_dims(graph);
  std::vector<Extent> dims;
  for (const Symbols::Dim& dim : graph.symbols()->dims()) {
    const int64_t value = binding.dims[dims.size()];
    dims.push_back(result.add_dim(dim.name, value, symbolic && (value > 1 || scalar[dims.size()])));
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& old = graph[id];
    try {
      Node node{old.op, old.operands, old.attributes.substituted(dims), old.name, old.location};
      if (node.op == Op::kInput && !binding.strides.empty() && old.type.dtype != DType::kOpaque) {
        const Extents& shape = node.attributes.get<TensorType>(Key::kType).shape;
        auto gapped = [&](int axis, int64_t value) -> Extent {
          if (!binding.free_strides) return value;
          return add_stride_dim(graph, result, fmt::format("{}_stride{}", node.name, axis), value);
        };
        const Sizes& given = binding.strides[result.inputs().size()];
        node.attributes.set(Key::kStrides, to_numbers(stride_formulas(shape, given, gapped)));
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
