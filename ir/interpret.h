#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "ir/progress.h"

namespace fuser {

// What a call leaves behind.
template <class Value>
struct Results {
  std::vector<Value> outputs;
  std::vector<Value> inputs;  // as the graph's stores leave them
};

// Gives each operation the value `compute(node, operands)`, in order, and drops a value after its last use. A literal
// operand's entry is an empty Value.
template <class Value, class Compute>
Results<Value> interpret(const Graph& graph, std::span<const Value> inputs, Compute compute) {
  expect(inputs.size() == graph.inputs().size(), "there is a tensor for each input");
  std::vector<Value> values(graph.size());
  std::vector<NodeId> last_use(graph.size(), kNoNode);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (NodeId operand : graph[id].operands) last_use[operand] = id;
  }
  for (NodeId id : graph.outputs()) last_use[id] = kNoNode;
  for (size_t position = 0; position < inputs.size(); ++position) values[graph.inputs()[position]] = inputs[position];

  for (NodeId id = 0; id < graph.size(); ++id) {
    report_progress("evaluating operations", id, graph.size());
    const Node& node = graph[id];
    if (node.kind() == OpKind::kSource) continue;
    std::vector<Value> operands;
    for (NodeId operand : node.operands) operands.push_back(values[operand]);
    values[id] = compute(node, std::span<const Value>(operands));
    for (NodeId operand : node.operands) {
      if (last_use[operand] == id) values[operand] = {};
    }
  }
  report_progress("evaluating operations", graph.size(), graph.size());

  Results<Value> results;
  for (NodeId id : graph.outputs()) results.outputs.push_back(values[id]);
  for (size_t position = 0; position < inputs.size(); ++position) {
    const NodeId store = graph.store_into(graph.inputs()[position]);
    results.inputs.push_back(store == kNoNode ? inputs[position] : values[store]);
  }
  return results;
}

}  // namespace fuser
