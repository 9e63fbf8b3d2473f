#include "diagnose/shrink.h"

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <algorithm>
#include <bit>

#include "diagnose/inputs.h"
#include "diagnose/kernel_graph.h"
#include "ir/inference.h"
#include "ir/layout.h"
#include "ir/reference.h"
#include "ir/text.h"

namespace fuser {
namespace {

std::vector<NodeId> operations_of(const Graph& graph) {
  std::vector<NodeId> operations;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind() != OpKind::kSource) operations.push_back(id);
  }
  return operations;
}

// The first or the last elements of `source`, as a tensor for `input`.
Tensor fitted(Tensor source, const Node& input, int64_t offset, bool from_end = false) {
  Tensor tensor =
      Tensor::allocate(input.type.dtype, hints_of(input.type.shape), hints_of(input.layout.strides), offset);
  for (size_t axis = 0; axis < tensor.sizes.size(); ++axis) {
    const int64_t spare = source.sizes[axis] - tensor.sizes[axis];
    if (spare < 0) refuse("{} would grow", input.name);
    if (from_end) source.data += spare * source.strides[axis] * size_of(source.dtype);
  }
  source.sizes = tensor.sizes;
  copy_elements(source, tensor);
  return tensor;
}

std::vector<Tensor> reference_values(const Case& from, const std::vector<NodeId>& nodes) {
  Graph graph(from.graph.symbols());
  for (NodeId id = 0; id < from.graph.size(); ++id) graph.add(from.graph[id]);
  for (NodeId id : nodes) graph.add_output(id);
  return evaluate(graph, from.inputs).outputs;
}

struct Cut {
  std::vector<NodeId> operations;  // they go
  NodeId stand_in = kNoNode;       // read in their place, where otherwise each becomes an input
  bool keeps_outputs = true;       // of those that have a reader too
};

// A value that loses its last reader becomes an output.
Case after(const Case& from, const Cut& cut) {
  const Graph& old = from.graph;
  std::vector<bool> stays(old.size());
  for (NodeId id : operations_of(old)) {
    stays[id] =
        !std::ranges::binary_search(cut.operations, id) && (old[id].op != Op::kResult || stays[old[id].operands[0]]);
  }
  auto read_for = [&](NodeId id) {
    return cut.stand_in != kNoNode && std::ranges::contains(cut.operations, id) ? cut.stand_in : id;
  };
  std::vector<bool> is_read(old.size());
  for (NodeId id = 0; id < old.size(); ++id) {
    for (NodeId operand : old[id].operands) is_read[read_for(operand)] = is_read[read_for(operand)] || stays[id];
  }

  Case result{Graph(old.symbols())};
  std::vector<NodeId> copies(old.size());
  std::vector<NodeId> sources;
  for (NodeId id = 0; id < old.size(); ++id) {
    if (!stays[id] && !is_read[id]) continue;
    Node node = stays[id] || old[id].kind() == OpKind::kSource ? old[id] : as_input(old[id]);
    for (NodeId& operand : node.operands) operand = copies[read_for(operand)];
    if (node.op == Op::kInput) sources.push_back(id);
    copies[id] = result.graph.add({node.op, node.operands, node.attributes, node.name, node.location});
    const bool was_output = cut.keeps_outputs && std::ranges::contains(old.outputs(), id);
    if (stays[id] && has_value(old[id]) && (was_output || !is_read[id])) result.graph.add_output(copies[id]);
  }
  if (from.inputs.size() != old.inputs().size()) return result;
  for (const Tensor& value : reference_values(from, sources)) {
    const NodeId source = sources[result.inputs.size()];
    const auto given = std::ranges::find(old.inputs(), source);
    result.inputs.push_back(given != old.inputs().end() ? from.inputs[given - old.inputs().begin()]
                                                        : fitted(value, result.graph[copies[source]], 0));
  }
  return result;
}

struct Reshaping {
  int64_t extent = -1;  // it becomes `smaller`
  size_t axis = 0;      // only there, counted from 1 at the last axis; or else wherever it stands
  int64_t smaller = -1;
  bool from_end = false;
  bool keeps_dims = true;
  bool keeps_layouts = true;

  Extents operator()(Extents shape) const {
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] == extent && (axis == 0 || axis == shape.size() - dim)) shape[dim] = smaller;
    }
    return shape;
  }
};

// Without gaps, in the order that the node's strides had.
Extents dense_strides(const Node& node, const Reshaping& reshaping) {
  const Dims order = memory_order(node.type.shape, node.layout.strides);
  const Sizes sizes = hints_of(node.type.shape);
  const Extents shape = reshaping({sizes.begin(), sizes.end()});
  Extents strides(order.size());
  Extent dense = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (node.layout.strides[*dim] == 0) continue;
    strides[*dim] = std::exchange(dense, dense * shape[*dim]);
  }
  return strides;
}

Attributes reshaped(const Node& node, std::span<const Extent> dims, const Reshaping& reshaping) {
  Attributes result;
  const Attributes substituted = node.attributes.substituted(dims);
  for (auto [key, value] : substituted.entries()) {
    if (auto* type = std::get_if<TensorType>(&value)) type->shape = reshaping(type->shape);
    if (key == Key::kShape) value = to_numbers(reshaping(substituted.extents(key)));
    if (key == Key::kStrides && std::ranges::contains(hints_of(node.type.shape), reshaping.extent))
      value = to_numbers(dense_strides(node, reshaping));
    if (key != Key::kStrides || reshaping.keeps_layouts) result.set(key, std::move(value));
  }
  return result;
}

Case after(const Case& from, const Reshaping& reshaping) {
  const Graph& old = from.graph;
  Case result;
  std::vector<Extent> dims;
  for (const auto& [name, extent] : old.symbols()->dims()) {
    const int64_t value = reshaping.axis == 0 && extent.hint() == reshaping.extent ? reshaping.smaller : extent.hint();
    dims.push_back(reshaping.keeps_dims ? result.graph.add_dim(name, value, !extent.is_constant()) : value);
  }
  for (NodeId id = 0; id < old.size(); ++id)
    result.graph.add(
        {old[id].op, old[id].operands, reshaped(old[id], dims, reshaping), old[id].name, old[id].location});
  for (NodeId id : old.outputs()) result.graph.add_output(id);

  const std::vector<IntegerRange> ranges = integer_ranges(result.graph);
  for (const Tensor& given : from.inputs) {
    const auto [low, high] = ranges[result.inputs.size()];
    const Node& input = result.graph[result.graph.inputs()[result.inputs.size()]];
    const Tensor& tensor = result.inputs.emplace_back(
        fitted(given, input, reshaping.keeps_layouts ? given.misalignment() : 0, reshaping.from_end));
    // Indices follow what they index.
    for (int64_t flat = 0; !is_float(tensor.dtype) && low == 0 && high >= 0 && flat < tensor.elements(); ++flat)
      tensor.set(flat, {.integer = std::min(tensor.get(flat).integer, high)});
  }
  return result;
}

class Shrinker {
 public:
  Shrinker(Case failing, absl::FunctionRef<bool(const Case&)> still_fails)
      : best_(std::move(failing)), still_fails_(still_fails) {}

  Case run() {
    for (std::string before; std::exchange(before, graph_text(best_.graph)) != before;) {
      cut_runs();
      bypass();
      attempt(best_, Cut{.keeps_outputs = false});
      attempt(best_, Reshaping{.keeps_dims = false});
      attempt(best_, Reshaping{.keeps_layouts = false});
      cut_extents();
    }
    return std::move(best_);
  }

 private:
  template <class Change>
  bool attempt(const Case& from, const Change& change) {
    Case candidate;
    try {
      candidate = after(from, change);
    } catch (const InputError&) {  // it is not a valid graph
      return false;
    }
    if (graph_text(candidate.graph) == graph_text(best_.graph) || !still_fails_(candidate)) return false;
    best_ = std::move(candidate);
    return true;
  }

  // Runs of operations go, the longest first.
  void cut_runs() {
    std::vector<NodeId> operations = operations_of(best_.graph);
    for (size_t length = std::bit_ceil(operations.size()) / 2; length > 0; length /= 2) {
      for (size_t start = 0; start < operations.size() && length < operations.size();) {
        const auto run = std::span(operations).subspan(start, std::min(length, operations.size() - start));
        if (attempt(best_, Cut{{run.begin(), run.end()}})) {
          operations = operations_of(best_.graph);
        } else {
          start += length;
        }
      }
    }
  }

  // An operation between two that the failure needs gives way to one of its operands.
  void bypass() {
    for (NodeId id = best_.graph.size() - 1; id >= 0; id = std::min(id, best_.graph.size()) - 1) {
      const Node node = best_.graph[id];
      for (NodeId operand : node.operands) {
        const Node& source = best_.graph[operand];
        const bool fits = source.op != Op::kLiteral && source.type == node.type && has_value(source);
        if (fits && operations_of(best_.graph).size() > 1 && attempt(best_, Cut{{id}, operand})) break;
      }
    }
  }

  void cut_extents() {
    absl::btree_map<int64_t, absl::btree_set<size_t>, std::greater<>> axes;  // by extent
    for (NodeId id = 0; id < best_.graph.size(); ++id) {
      const Extents& shape = best_.graph[id].type.shape;
      for (size_t dim = 0; dim < shape.size(); ++dim) axes[shape[dim].hint()].insert(shape.size() - dim);
    }
    for (const auto& [extent, places] : axes) {
      if (cut_extent(extent, 0) || places.size() == 1) continue;
      for (size_t axis : places) cut_extent(extent, axis);
    }
  }

  bool cut_extent(int64_t extent, size_t axis) {
    // Each probe starts from the same case, in which this extent is still told apart from the smaller ones.
    const Case from = best_;
    auto fails_at = [&](int64_t smaller) {
      return attempt(from, Reshaping{extent, axis, smaller}) ||
             (!from.inputs.empty() && attempt(from, Reshaping{extent, axis, smaller, /*from_end=*/true}));
    };
    int64_t passing = 0;
    int64_t failing = extent;
    while (failing - passing > 1) {
      // Most failures need only a few elements.
      const int64_t probe = std::min(std::max<int64_t>(2 * passing, 1), (passing + failing) / 2);
      (fails_at(probe) ? failing : passing) = probe;
    }
    return failing < extent;
  }

  Case best_;
  absl::FunctionRef<bool(const Case&)> still_fails_;
};

}  // namespace

int count_nodes(const Graph& graph) { return static_cast<int>(operations_of(graph).size() + graph.inputs().size()); }

Case shrink(Case failing, absl::FunctionRef<bool(const Case&)> still_fails) {
  return Shrinker(std::move(failing), still_fails).run();
}

}  // namespace fuser
