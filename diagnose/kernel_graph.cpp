#include "diagnose/kernel_graph.h"

#include <absl/container/btree_set.h>

#include <algorithm>

#include "ir/inference.h"
#include "runtime/script.h"

namespace fuser {
namespace {

// The members of a step on the host that something outside it reads.
std::vector<NodeId> read_outside(const Graph& graph, const Step& step) {
  absl::btree_set<NodeId> read;
  for (NodeId id : graph.outputs()) read.insert(graph.base(id));
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (std::ranges::binary_search(step.nodes, id)) continue;
    for (NodeId operand : graph[id].operands) read.insert(graph.base(operand));
  }
  return {read.begin(), read.end()};
}

}  // namespace

Node as_input(const Node& node) {
  Node input{Op::kInput, {}, {{Key::kType, node.type}, {Key::kDevice, node.device}}, node.name, node.location};
  if (node.layout.strides != contiguous_strides(node.type.shape))
    input.attributes.set(Key::kStrides, to_numbers(node.layout.strides));
  if (node.attributes.has(Key::kRange)) input.attributes.set(Key::kRange, node.attributes.get<Numbers>(Key::kRange));
  return input;
}

KernelGraph kernel_graph(const Schedule& schedule, const Step& step, std::span<const int64_t> dims,
                         std::span<const NodeId> memory) {
  const Graph& whole = schedule.graph;
  KernelGraph kernel;
  std::vector<Extent> extents;
  for (const auto& [name, extent] : whole.symbols()->dims())
    extents.push_back(kernel.graph.add_dim(name, dims[extents.size()], !extent.is_constant()));

  absl::btree_set<NodeId> needed(step.nodes.begin(), step.nodes.end());
  for (NodeId id : step.nodes) needed.insert(whole[id].operands.begin(), whole[id].operands.end());
  absl::flat_hash_map<NodeId, NodeId> copies;
  for (NodeId id : needed) {
    const bool is_member = std::ranges::binary_search(step.nodes, id);
    const bool is_input = !is_member && whole[id].op != Op::kLiteral;
    Node node = is_input ? as_input(whole[id]) : whole[id];
    for (NodeId& operand : node.operands) operand = copies.at(operand);
    copies[id] =
        kernel.graph.add({node.op, node.operands, node.attributes.substituted(extents), node.name, node.location});
    kernel.nodes.push_back(id);
    if (is_input) kernel.inputs.push_back(id);
    if (is_member && has_value(whole[id]) && std::ranges::binary_search(memory, id)) kernel.outputs.push_back(id);
  }
  for (NodeId id : kernel.outputs) kernel.graph.add_output(copies[id]);
  return kernel;
}

KernelGraph kernel_graph(const Schedule& schedule, const Step& step, std::span<const int64_t> dims) {
  return kernel_graph(schedule, step, dims,
                      step.kind == Step::Kind::kKernel ? memory_of(schedule.graph, generate(schedule, step))
                                                       : read_outside(schedule.graph, step));
}

CallRecord kernel_call(const Schedule& schedule, const KernelGraph& kernel, const CallRecord& call) {
  const std::vector<NodeId>& given = schedule.graph.inputs();
  CallRecord own = declared_call(kernel.graph);
  for (size_t position = 0; position < kernel.inputs.size(); ++position) {
    const NodeId id = kernel.inputs[position];
    if (const auto input = std::ranges::find(given, id); input != given.end())
      own.inputs[position] = call.inputs[input - given.begin()];
    for (const auto& [node, value] : call.host_values) {
      if (node == id) own.inputs[position].value = value;
    }
  }
  return own;
}

}  // namespace fuser
