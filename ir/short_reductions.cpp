#include "ir/short_reductions.h"

#include <algorithm>

#include "ir/inference.h"

namespace fuser {
namespace {

constexpr int kMostElements = 4;
constexpr int kMostOperations = 8;  // that make the operand

// The operation that joins two elements; kCopy if the reduction has none.
Op joining(Op op) {
  return op == Op::kSum ? Op::kAdd : op == Op::kAmax ? Op::kMaximum : op == Op::kAmin ? Op::kMinimum : Op::kCopy;
}

bool is_short(const Graph& graph, const Node& node) {
  if (joining(node.op) == Op::kCopy || !is_float(node.type.dtype)) return false;
  const TensorType& source = graph[node.operands[0]].type;
  const Dims dims = dims_of(node, source.rank());
  if (dims.size() != 1 || !source.shape[dims[0]].is_constant()) return false;
  return source.shape[dims[0]].hint() > 1 && source.shape[dims[0]].hint() <= kMostElements;
}

bool is_of_one_element(const Graph& graph, const Node& node) {
  const bool reduces = node.kind() == OpKind::kReduction || node.kind() == OpKind::kScan;
  return reduces && node.op != Op::kVar && reduced_count(graph, node) == 1;
}

bool is_elementwise(const Node& node) { return node.kind() == OpKind::kPointwise || node.kind() == OpKind::kView; }

}  // namespace

std::vector<bool> find_short_reductions(const Graph& graph) {
  std::vector<int> operations(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.kind() == OpKind::kSource || node.kind() == OpKind::kLibrary) continue;
    int count = !is_elementwise(node) || node.op == Op::kBarrier ? kMostOperations + 1 : graph.is_view(id) ? 0 : 1;
    for (NodeId operand : node.operands) count += operations[operand];
    operations[id] = std::min(count, kMostOperations + 1);
  }
  // Whether a value goes on into a reduction, and whether it is broadcast on its way anywhere.
  std::vector<bool> reduced(graph.size());
  std::vector<bool> broadcast(graph.size());
  std::vector<bool> found(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    found[id] = is_of_one_element(graph, node) || (reduced[id] && !broadcast[id] && is_short(graph, node) &&
                                                   operations[node.operands[0]] <= kMostOperations);
    for (NodeId operand : node.operands) {
      const bool passes = is_elementwise(node);
      if (node.kind() == OpKind::kReduction || (passes && reduced[id])) reduced[operand] = true;
      if (passes && (broadcast[id] || node.type.elements().hint() > graph[operand].type.elements().hint()))
        broadcast[operand] = true;
    }
  }
  return found;
}

NodeId add_unrolled(Graph& graph, const Node& reduction, NodeId operand,
                    absl::FunctionRef<std::string(std::string)> unused) {
  auto add = [&](Op op, Operands operands, Attributes attributes) {
    return graph.add({op, std::move(operands), std::move(attributes),
                      unused(fmt::format("{}_{}{}", reduction.name, info(op).name, graph.size())), reduction.location});
  };
  Attributes attributes = {{Key::kStrides, to_numbers(reduction.layout.strides)}};
  if (reduction.op == Op::kArgmax || reduction.op == Op::kArgmin) {
    attributes.set(Key::kType, reduction.type);
    attributes.set(Key::kDevice, reduction.device);
    attributes.set(Key::kValue, Number(Extent(0)));
    return graph.add({Op::kFull, {}, std::move(attributes), reduction.name, reduction.location});
  }
  const TensorType source = graph[operand].type;
  const int64_t count = source.elements().hint() / reduction.type.elements().hint();
  NodeId total = kNoNode;
  for (int64_t start = 0; start < count; ++start) {
    const NodeId slice = count == 1 ? operand
                                    : add(Op::kSlice, {operand},
                                          {{Key::kDim, Number(Extent(dims_of(reduction, source.rank())[0]))},
                                           {Key::kStart, Number(Extent(start))},
                                           {Key::kStop, Number(Extent(start + 1))}});
    const NodeId shaped = add(Op::kReshape, {slice}, {{Key::kShape, to_numbers(reduction.type.shape)}});
    const NodeId term = add(Op::kCast, {shaped}, {{Key::kDType, arithmetic_type(source.dtype)}});
    total = total == kNoNode ? term : add(joining(reduction.op), {total, term}, {});
  }
  // A sum starts from a positive zero.
  if ((reduction.op == Op::kSum || reduction.op == Op::kCumsum || reduction.op == Op::kMean) && is_float(source.dtype))
    total = add(Op::kAdd, {total, add(Op::kLiteral, {}, {{Key::kValue, Number(0.0)}})}, {});
  attributes.set(Key::kDType, reduction.type.dtype);
  return graph.add({Op::kCast, {total}, std::move(attributes), reduction.name, reduction.location});
}

}  // namespace fuser
