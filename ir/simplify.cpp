#include "ir/simplify.h"

#include <absl/container/flat_hash_map.h>

#include <limits>

#include "ir/inference.h"
#include "ir/text.h"

namespace fuser {
namespace {

class Simplifier {
 public:
  explicit Simplifier(const Graph& graph)
      : old_(graph), new_(graph.symbols()), mapped_(graph.size(), kNoNode), exposed_(graph.size()) {}

  Graph run() {
    const std::vector<bool> live = find_live();
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (live[id]) mapped_[id] = rewrite(id);
    }
    for (NodeId id : old_.outputs()) new_.add_output(unshared(mapped_[id]));
    return std::move(new_);
  }

 private:
  std::vector<bool> find_live() {
    std::vector<bool> live(old_.size());
    for (NodeId id : old_.outputs()) live[id] = exposed_[old_.base(id)] = true;
    for (NodeId id = old_.size(); id-- > 0;) {
      const Node& node = old_[id];
      if (node.op == Op::kInput || node.op == Op::kExtern) live[id] = true;
      if (node.op == Op::kStore) live[id] = node.type.elements() != 0;
      if (!live[id] || constant_value(id)) continue;
      for (NodeId operand : node.operands) {
        live[operand] = true;
        if (node.op == Op::kExtern) exposed_[old_.base(operand)] = true;
      }
    }
    return live;
  }

  // The value of every element, where a node makes or reads none.
  std::optional<Number> constant_value(NodeId id) const {
    const Node& node = old_[id];
    if (node.operands.empty() || node.kind() == OpKind::kLibrary || old_.is_view(id)) return std::nullopt;
    if (node.type.elements() == 0) return Extent(0);
    if (node.op == Op::kCat || old_[node.operands[0]].type.elements() != 0) return std::nullopt;
    if (node.op == Op::kMean || node.op == Op::kVar) return std::numeric_limits<double>::quiet_NaN();
    return node.attributes.number(Key::kValue, Extent(node.op == Op::kProd || node.op == Op::kAll ? 1 : 0));
  }

  // Whether a node only hands on its operand.
  bool is_idle(NodeId id, const Node& node) const {
    const bool identity = node.op == Op::kCopy || node.op == Op::kCast || node.op == Op::kTo;
    if (!identity || exposed_[id]) return false;
    const Node& operand = new_[node.operands[0]];
    // A cast to a narrow float rounds a value that is still held in f32.
    if (node.op == Op::kCast && is_narrow_float(operand.type.dtype)) return false;
    return operand.type.dtype == old_[id].type.dtype && operand.device == old_[id].device &&
           operand.layout.strides == old_[id].layout.strides;
  }

  // A copy of `id` if a store could overwrite it.
  NodeId unshared(NodeId id) {
    const Node& base = new_[new_.base(id)];
    if (base.op != Op::kInput || old_.store_into(*old_.find(base.name)) == kNoNode) return id;
    std::string name = new_[id].name + "_before";
    while (old_.find(name) || new_.find(name) || old_.find_dim(name)) name += '_';
    return new_.add({.op = Op::kCopy, .operands = {id}, .name = name, .location = new_[id].location});
  }

  NodeId rewrite(NodeId id) {
    const Node& old = old_[id];
    Node node{old.op, {}, old.attributes, old.name, old.location};
    if (const auto value = constant_value(id)) {
      node.op = Op::kFull;
      node.attributes = {{Key::kType, old.type},
                         {Key::kDevice, old.device},
                         {Key::kValue, *value},
                         {Key::kStrides, to_numbers(old.layout.strides)}};
      return new_.add(std::move(node));
    }
    for (NodeId operand : old.operands) node.operands.push_back(mapped_[operand]);
    if (node.op == Op::kStore) node.operands[1] = unshared(node.operands[1]);
    if (is_idle(id, node)) return node.operands[0];
    const bool pure = old.op != Op::kInput && old.op != Op::kStore && old.kind() != OpKind::kLibrary;
    if (!pure || old.op == Op::kLiteral) return new_.add(std::move(node));
    // What the user or a library sees needs memory of its own, so it may stand for its twins but not the reverse.
    const auto [twin, first] = seen_.try_emplace(operation_text(new_, node), kNoNode);
    if (!first && !exposed_[id]) return twin->second;
    return twin->second = new_.add(std::move(node));
  }

  const Graph& old_;
  Graph new_;
  std::vector<NodeId> mapped_;
  std::vector<bool> exposed_;  // an output or an operand of a library call lies in this node's memory
  absl::flat_hash_map<std::string, NodeId> seen_;
};

}  // namespace

Graph simplify(const Graph& graph) { return Simplifier(graph).run(); }

}  // namespace fuser
