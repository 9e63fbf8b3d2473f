#include "ir/graph.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "ir/inference.h"
#include "ir/layout.h"

namespace fuser {
namespace {

bool is_name(std::string_view name) {
  auto is_letter = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  return !name.empty() && !absl::ascii_isdigit(name.front()) && std::ranges::all_of(name, is_letter);
}

}  // namespace

void Graph::require_new_name(const std::string& name) const {
  if (!is_name(name)) refuse("a name has only letters, digits and '_', and does not start with a digit");
  if (by_name_.contains(name) || find_dim(name)) refuse("'{}' is already defined", name);
}

Extent Graph::add_dim(std::string name, int64_t value, bool symbolic) {
  require_new_name(name);
  return symbols_->declare(std::move(name), value, symbolic);
}

NodeId Graph::add(Node node) {
  const NodeId id = size();
  if (id >= kMaxNodes) refuse("a graph has at most {} nodes", kMaxNodes);
  for (NodeId operand : node.operands) {
    if (operand < 0 || operand >= id) refuse("an operand is not a node of this graph");
  }
  node.attributes.verify(node.op);
  infer_type(*this, node);
  node.layout = infer_layout(*this, node, id);
  if (node.op != Op::kLiteral) {
    if (node.name.empty()) {
      node.name = node.op == Op::kStore ? "store_" + nodes_[node.operands[0]].name
                                        : fmt::format("{}_{}", info(node.op).name, id);
      while (by_name_.contains(node.name) || find_dim(node.name)) node.name += '_';
    }
    require_new_name(node.name);
  }
  nodes_.push_back(std::move(node));
  index_last_node();
  return id;
}

NodeId Graph::add_copy(const Node& node, Operands operands) {
  const NodeId id = size();
  Node& copy = nodes_.emplace_back(node);
  copy.operands = std::move(operands);
  copy.layout.base = id;
  if (copy.kind() == OpKind::kView) copy.layout = infer_layout(*this, copy, id);
  index_last_node();
  return id;
}

void Graph::index_last_node() {
  const NodeId id = size() - 1;
  const Node& node = nodes_.back();
  if (node.op != Op::kLiteral) expect(by_name_.try_emplace(node.name, id).second, "a name is defined once");
  if (node.op == Op::kInput) inputs_.push_back(id);
  if (node.op == Op::kStore) stores_.emplace(node.operands[0], id);
}

void Graph::reserve(NodeId nodes) {
  nodes_.reserve(nodes);
  by_name_.reserve(nodes);
}

NodeId Graph::add(Op op, Operands operands, Attributes attributes, std::string name) {
  return add({.op = op, .operands = std::move(operands), .attributes = std::move(attributes), .name = std::move(name)});
}

NodeId Graph::add_input(std::string name, TensorType type, Device device) {
  return add(Op::kInput, {}, {{Key::kType, std::move(type)}, {Key::kDevice, device}}, std::move(name));
}

NodeId Graph::add_literal(Number value) { return add(Op::kLiteral, {}, {{Key::kValue, value}}); }

void Graph::add_output(NodeId node) {
  if (node < 0 || node >= size() || nodes_[node].op == Op::kLiteral || !has_value(nodes_[node])) {
    refuse("an output must be a tensor");
  }
  outputs_.push_back(node);
}

std::optional<NodeId> Graph::find(std::string_view name) const {
  const auto found = by_name_.find(absl::string_view(name.data(), name.size()));
  if (found == by_name_.end()) return std::nullopt;
  return found->second;
}

std::optional<Extent> Graph::find_dim(std::string_view name) const {
  const auto found = std::ranges::find(symbols_->dims(), name, &Symbols::Dim::name);
  if (found == symbols_->dims().end()) return std::nullopt;
  return found->extent;
}

NodeId Graph::store_into(NodeId input) const {
  const auto found = stores_.find(input);
  return found == stores_.end() ? kNoNode : found->second;
}

}  // namespace fuser
