#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>

#include "ir/text.h"

namespace fuser {
namespace {

struct AttributeText {
  std::string operator()(const Number& number) const { return number_text(number); }
  std::string operator()(const Numbers& numbers) const {
    auto append = [](std::string* text, const Number& number) { *text += number_text(number); };
    return "[" + absl::StrJoin(numbers, ", ", append) + "]";
  }
  std::string operator()(DType type) const { return std::string(name_of(type)); }
  std::string operator()(Device device) const { return device.text(); }
  std::string operator()(const TensorType& type) const { return type.text(); }
  std::string operator()(const std::string& text) const { return '"' + absl::Utf8SafeCEscape(text) + '"'; }
};

}  // namespace

std::string operation_text(const Graph& graph, const Node& node) {
  std::vector<std::string> arguments;
  for (NodeId id : node.operands) {
    const Node& operand = graph[id];
    arguments.push_back(operand.op == Op::kLiteral ? number_text(operand.attributes.get<Number>(Key::kValue))
                                                   : operand.name);
  }
  for (const auto& [key, value] : node.attributes.entries()) {
    std::string text = std::visit(AttributeText(), value);
    // A bare word could be taken for a value of that name.
    if (key > Key::kDevice || graph.find(text) || graph.find_dim(text)) text = fmt::format("{}={}", name_of(key), text);
    arguments.insert(key == Key::kTarget ? arguments.begin() : arguments.end(), std::move(text));
  }
  return fmt::format("{}({})", info(node.op).name, absl::StrJoin(arguments, ", "));
}

std::string graph_text(const Graph& graph) {
  std::string text;
  for (const auto& [name, extent] : graph.symbols()->dims()) text += fmt::format("dim {} = {}\n", name, extent.hint());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::kLiteral) continue;
    const bool unnamed = node.op == Op::kStore && node.name == "store_" + graph[node.operands[0]].name;
    text += fmt::format("{}{}\n", unnamed ? "" : node.name + " = ", operation_text(graph, node));
  }
  if (graph.outputs().empty()) return text;
  auto append = [&](std::string* list, NodeId id) { *list += graph[id].name; };
  return text + fmt::format("output({})\n", absl::StrJoin(graph.outputs(), ", ", append));
}

}  // namespace fuser
