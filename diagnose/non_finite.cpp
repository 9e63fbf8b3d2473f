#include "diagnose/non_finite.h"

#include <cmath>

#include "diagnose/compare.h"

namespace fuser {
namespace {

// The kinds of value that need no explanation.
struct Excused {
  bool nan = false;
  bool infinity = false;

  bool covers(double value) const { return std::isnan(value) ? nan : infinity || std::isfinite(value); }
};

std::optional<int64_t> first_unexcused(const Tensor& tensor, Excused excused) {
  auto search = [&](const Tensor& view) -> std::optional<int64_t> {
    for (int64_t flat = 0, count = view.elements(); flat < count; ++flat) {
      if (!excused.covers(view.get(flat).real)) return flat;
    }
    return std::nullopt;
  };
  if (!is_float(tensor.dtype) || !search(in_memory_order(tensor))) return std::nullopt;
  return search(tensor);
}

std::vector<Excused> find_excuses(const Graph& graph, std::span<const Tensor> inputs) {
  std::vector<Excused> excuses(graph.size());
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (first_unexcused(inputs[position], {})) excuses[graph.inputs()[position]] = {true, true};
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const double value = to_double(graph[id].attributes.number(Key::kValue, 0.0));
    excuses[id].nan |= std::isnan(value);
    excuses[id].infinity |= std::isinf(value);
    // A store does not read what it overwrites.
    for (NodeId operand : std::span(graph[id].operands).subspan(graph[id].op == Op::kStore ? 1 : 0)) {
      excuses[id].nan |= excuses[operand].nan;
      excuses[id].infinity |= excuses[operand].infinity;
    }
  }
  return excuses;
}

std::optional<std::string> describe(const Node& node, const Tensor& value, Excused excused) {
  const auto flat = first_unexcused(value, excused);
  if (!flat) return std::nullopt;
  return fmt::format("{} is {} at {}", value_text(node), element_text(value.get(*flat), value.dtype),
                     position_text(value.sizes, *flat));
}

// The first operation on the way to `result` that makes such a value when it runs by itself.
std::optional<std::string> find_origin(const Graph& graph, std::span<const Tensor> inputs, NodeId result,
                                       const std::vector<Excused>& excuses) {
  std::vector<bool> leads_there(graph.size());
  leads_there[result] = true;
  for (NodeId id = result; id >= 0; --id) {
    for (NodeId operand : graph[id].operands) leads_there[operand] = leads_there[operand] || leads_there[id];
  }
  std::optional<std::string> origin;
  interpret(graph, inputs, [&](const Node& node, std::span<const Tensor> operands) {
    const auto id = static_cast<NodeId>(&node - &graph[0]);
    if (origin || !leads_there[id]) return Tensor();
    Tensor value = Tensor::allocate(node.type.dtype, hints_of(node.type.shape));
    evaluate_node(graph, node, operands, value);
    origin = describe(node, value, excuses[id]);
    return value;
  });
  return origin;
}

}  // namespace

std::optional<std::string> find_non_finite(const Graph& graph, std::span<const Tensor> inputs,
                                           const Evaluation& actual) {
  std::optional<std::vector<Excused>> excuses;
  for (const auto& [id, tensor] : results_of(graph, actual)) {
    if (!first_unexcused(tensor, {})) continue;
    if (!excuses) excuses = find_excuses(graph, inputs);
    if (const auto found = describe(graph[id], tensor, (*excuses)[id]))
      return find_origin(graph, inputs, id, *excuses).value_or(*found);
  }
  return std::nullopt;
}

}  // namespace fuser
