#include "ir/layout.h"

#include <algorithm>
#include <numeric>

#include "ir/inference.h"

namespace fuser {
namespace {

Extents dense_strides(std::span<const Extent> shape, const Dims& order) {
  Extents strides(shape.size());
  Extent stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = stride;
    if (shape[*dim] != 0) stride = stride * shape[*dim];
  }
  return strides;
}

// Fills the new shape from its last dim, out of runs of old dims that are contiguous with each other.
std::optional<Extents> reshaped_strides(const Node& from, std::span<const Extent> shape) {
  if (from.type.elements() == 0) return contiguous_strides(shape);
  Extents strides(shape.size());
  int old = from.type.rank();
  Extent filled = 1;
  Extent run = 1;
  Extent unit = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    const Extent wanted = filled * shape[dim];
    while (less(run, wanted)) {
      --old;
      if (from.type.shape[old] == 1) continue;
      if (run == 1) unit = from.layout.strides[old];
      if (!equal(from.layout.strides[old], unit * run)) return std::nullopt;
      run = run * from.type.shape[old];
    }
    strides[dim] = unit * filled;
    filled = wanted;
    if (equal(filled, run)) {
      unit = unit * run;
      filled = run = 1;
    }
  }
  return strides;
}

std::optional<Layout> view_layout(const Node& node, const Node& from) {
  Layout layout = from.layout;
  const int rank = node.type.rank();
  switch (node.op) {
    case Op::kReshape: {
      const auto strides = reshaped_strides(from, node.type.shape);
      if (!strides) return std::nullopt;
      layout.strides = *strides;
      return layout;
    }
    case Op::kPermute: {
      const Dims dims = dims_of(node, rank);
      for (int dim = 0; dim < rank; ++dim) layout.strides[dim] = from.layout.strides[dims[dim]];
      return layout;
    }
    case Op::kExpand: {
      const int added = rank - from.type.rank();
      layout.strides.insert(layout.strides.begin(), added, 0);
      for (int dim = added; dim < rank; ++dim) {
        if (from.type.shape[dim - added] == 1 && node.type.shape[dim] != 1) layout.strides[dim] = 0;
      }
      return layout;
    }
    case Op::kSlice: {
      const int dim = dim_of(node, rank);
      layout.offset = layout.offset + slice_start(node, from.type.shape[dim]) * layout.strides[dim];
      if (less(1, node.type.shape[dim]))
        layout.strides[dim] = layout.strides[dim] * node.attributes.extent(Key::kStep, 1);
      return layout;
    }
    default:
      return std::nullopt;
  }
}

Extents given_strides(const Node& node) {
  Extents strides = node.attributes.extents(Key::kStrides);
  if (std::ssize(strides) != node.type.rank()) refuse("strides needs an entry for each dim of {}", node.type.text());
  if (std::ranges::any_of(strides, [](Extent stride) { return less(stride, 0); })) refuse("a stride is negative");
  if ((span_of(node.type.shape, strides) * size_of(node.type.dtype)).hint() > kMaxTensorBytes) {
    refuse("these strides reach past the limit of 2^48 bytes");
  }
  const bool written_here = node.op != Op::kInput && node.kind() != OpKind::kLibrary;
  if (written_here && node.type.elements() != 0) {
    Extent span = 1;
    const Dims order = memory_order(node.type.shape, strides);
    for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
      if (node.type.shape[*dim] == 1) continue;
      if (less(strides[*dim], span)) refuse("with these strides, several elements would share an address");
      span = span + (node.type.shape[*dim] - 1) * strides[*dim];
    }
  }
  return strides;
}

Extents natural_strides(const Graph& graph, const Node& node) {
  const Extents& shape = node.type.shape;
  const bool follows = node.kind() == OpKind::kPointwise || node.kind() == OpKind::kTransfer ||
                       node.kind() == OpKind::kScatter || node.op == Op::kFlip;
  if (follows && shape.size() > 1) {
    for (NodeId id : node.operands) {
      if (graph[id].type.shape == shape) return dense_strides(shape, memory_order(shape, graph[id].layout.strides));
    }
  }
  return contiguous_strides(shape);
}

}  // namespace

Layout infer_layout(const Graph& graph, const Node& node, NodeId id) {
  if (node.kind() == OpKind::kView) {
    if (auto layout = view_layout(node, graph[node.operands[0]])) return *std::move(layout);
  }
  if (node.op == Op::kStore) return {id, graph[node.operands[0]].layout.strides, 0};
  return {id, node.attributes.has(Key::kStrides) ? given_strides(node) : natural_strides(graph, node), 0};
}

Dims memory_order(std::span<const Extent> shape, std::span<const Extent> strides) {
  Dims order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  // Dims that say nothing about the order stay where they are.
  auto tells = [&](int dim) { return shape[dim] != 1 && strides[dim] != 0; };
  Dims sorted;
  std::ranges::copy_if(order, std::back_inserter(sorted), tells);
  std::ranges::sort(sorted, {}, [&](int dim) { return std::pair(-strides[dim].hint(), dim); });
  const int* next = sorted.data();
  for (int& dim : order) {
    if (tells(dim)) dim = *next++;
  }
  return order;
}

}  // namespace fuser
