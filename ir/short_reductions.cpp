#include "ir/short_reductions.h"

#include <algorithm>
#include <utility>

#include "ir/index.h"
#include "ir/inference.h"

namespace fuser {
namespace {

constexpr int kMostElements = 4;
constexpr int kMostOperations = 8;  // that make the operand
constexpr int kLargestWindow = 16;
constexpr int kWidestWindow = 7;  // a wider one has whole vectors
constexpr int kMostMovements = 16;

// The operation that joins two elements; kCopy if the reduction has none.
Op joining(Op op) {
  if (op == Op::kSum || op == Op::kMean) return Op::kAdd;
  return op == Op::kAmax ? Op::kMaximum : op == Op::kAmin ? Op::kMinimum : Op::kCopy;
}

bool unrolls_to(const Graph& graph, const Node& node, int most) {
  if (joining(node.op) == Op::kCopy || !is_float(node.type.dtype) || node.type.elements() == 0) return false;
  const Extent count = reduced_count(graph, node);
  return count.is_constant() && count.hint() > 1 && count.hint() <= most;
}

bool is_short(const Graph& graph, const Node& node) {
  return unrolls_to(graph, node, kMostElements) && node.op != Op::kMean &&
         dims_of(node, graph[node.operands[0]].type.rank()).size() == 1;
}

// Where an element comes from in memory, behind views and copies.
int64_t source_address(const Graph& graph, NodeId id, Position position, IndexAlgebra& algebra) {
  for (int step = 0; step < kMostMovements; ++step, id = graph[id].operands[0]) {
    const Node& node = graph[id];
    if (node.kind() == OpKind::kView) {
      position = algebra.through_view(graph, node, position);
    } else if (node.op != Op::kCopy && node.op != Op::kCast) {
      break;
    }
  }
  return dot(position, graph[id].layout.strides).constant.hint();
}

// Whether it reduces a few short runs of memory that lie apart, as pooling does.
bool is_over_windows(const Graph& graph, const Node& node) {
  if (!unrolls_to(graph, node, kLargestWindow)) return false;
  const Extents& shape = graph[node.operands[0]].type.shape;
  Extents window(shape.size(), 1);
  for (int dim : dims_of(node, static_cast<int>(shape.size()))) window[dim] = shape[dim];
  IndexAlgebra algebra;
  std::vector<int64_t> addresses(reduced_count(graph, node).hint());
  for (int element = 0; element < std::ssize(addresses); ++element)
    addresses[element] = source_address(graph, node.operands[0], algebra.unflatten({element}, window), algebra);
  std::ranges::sort(addresses);
  const auto gap = std::ranges::adjacent_find(addresses, [](int64_t one, int64_t next) { return next != one + 1; });
  const int64_t run = gap - addresses.begin() + 1;
  return gap != addresses.end() && run > 1 && run <= kWidestWindow;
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
    const bool is_taken_up = reduced[id] && is_short(graph, node) && operations[node.operands[0]] <= kMostOperations;
    found[id] = is_of_one_element(graph, node) || (!broadcast[id] && (is_taken_up || is_over_windows(graph, node)));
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
  std::vector<NodeId> slices = {operand};
  for (int dim : dims_of(reduction, source.rank())) {
    if (source.shape[dim] == 1) continue;
    for (NodeId whole : std::exchange(slices, {})) {
      for (int64_t start = 0; start < source.shape[dim].hint(); ++start) {
        slices.push_back(add(Op::kSlice, {whole},
                             {{Key::kDim, Number(Extent(dim))},
                              {Key::kStart, Number(Extent(start))},
                              {Key::kStop, Number(Extent(start + 1))}}));
      }
    }
  }
  NodeId total = kNoNode;
  for (NodeId slice : slices) {
    const NodeId shaped = add(Op::kReshape, {slice}, {{Key::kShape, to_numbers(reduction.type.shape)}});
    const NodeId term = add(Op::kCast, {shaped}, {{Key::kDType, arithmetic_type(source.dtype)}});
    total = total == kNoNode ? term : add(joining(reduction.op), {total, term}, {});
  }
  auto literal = [&](double value) { return add(Op::kLiteral, {}, {{Key::kValue, Number(value)}}); };
  // A sum starts from a positive zero.
  if ((reduction.op == Op::kSum || reduction.op == Op::kCumsum || reduction.op == Op::kMean) && is_float(source.dtype))
    total = add(Op::kAdd, {total, literal(0)}, {});
  if (reduction.op == Op::kMean && slices.size() > 1)
    total = add(Op::kDiv, {total, literal(static_cast<double>(slices.size()))}, {});
  attributes.set(Key::kDType, reduction.type.dtype);
  return graph.add({Op::kCast, {total}, std::move(attributes), reduction.name, reduction.location});
}

}  // namespace fuser
