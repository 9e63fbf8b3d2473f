#include "ir/in_place.h"

namespace fuser {
namespace {

// Of two nodes of one shape, each in its own base.
bool lie_alike(const Node& a, const Node& b) {
  for (int dim = 0; dim < a.type.rank(); ++dim) {
    if (a.type.shape[dim] != 1 && a.layout.strides[dim] != b.layout.strides[dim]) return false;
  }
  return a.layout.offset == 0 && b.layout.offset == 0;
}

}  // namespace

bool is_scattered_back(const Graph& graph, NodeId input, NodeId value) {
  const Node& scatter = graph[graph.base(value)];
  if (scatter.kind() != OpKind::kScatter || graph.base(scatter.operands[0]) != input) return false;
  return !scatter.device.is_host() && scatter.type.elements() == graph[input].type.elements() &&
         graph[value].type == graph[input].type && lie_alike(scatter, graph[scatter.operands[0]]) &&
         lie_alike(graph[value], graph[input]);
}

NodeId updated_input(const Graph& graph, NodeId scatter) {
  if (graph[scatter].kind() != OpKind::kScatter) return kNoNode;
  const NodeId input = graph.base(graph[scatter].operands[0]);
  const NodeId store = graph.store_into(input);
  return store != kNoNode && graph.base(graph[store].operands[1]) == scatter && is_idle_store(graph, store) ? input
                                                                                                            : kNoNode;
}

bool is_idle_store(const Graph& graph, NodeId node) {
  return graph[node].op == Op::kStore && is_scattered_back(graph, graph[node].operands[0], graph[node].operands[1]);
}

}  // namespace fuser
