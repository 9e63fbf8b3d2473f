#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/attributes.h"
#include "ir/error.h"

namespace fuser {

using NodeId = int32_t;
using Operands = absl::InlinedVector<NodeId, 4>;
constexpr NodeId kNoNode = -1;

constexpr int kMaxRank = 16;
constexpr int kMaxNodes = 4'000'000;
constexpr int64_t kMaxTensorBytes = int64_t{1} << 48;

// Where a value's elements lie if it is kept in memory. A view lies in the memory of another node, its base.
struct Layout {
  NodeId base = kNoNode;
  Extents strides;
  Extent offset;
};

struct Node {
  Op op = Op::kInput;
  Operands operands;
  Attributes attributes;
  std::string name;
  Location location;

  // Graph::add works out the rest.
  TensorType type;
  Device device;
  DType operand_type = DType::kF32;  // what the operands of a pointwise operation or a reduction are converted to
  Layout layout;

  OpKind kind() const { return info(op).kind; }
};

// Operations in an order in which each follows its operands. Every node is verified as it is added.
class Graph {
 public:
  Graph() : symbols_(std::make_shared<Symbols>()) {}
  // A graph over the same dims as another.
  explicit Graph(std::shared_ptr<Symbols> symbols) : symbols_(std::move(symbols)) {}

  // These throw InputError, without a position, and then leave the graph as it was.
  Extent add_dim(std::string name, int64_t value, bool symbolic = true);
  // A node without a name is given one.
  NodeId add(Node node);
  NodeId add(Op op, Operands operands, Attributes attributes = {}, std::string name = {});
  NodeId add_input(std::string name, TensorType type, Device device);
  NodeId add_literal(Number value);
  void add_output(NodeId node);
  // A node of another graph over the same dims, on operands with the types, devices and strides of those it had there.
  NodeId add_copy(const Node& node, Operands operands);
  void reserve(NodeId nodes);

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const std::vector<NodeId>& inputs() const { return inputs_; }
  const std::vector<NodeId>& outputs() const { return outputs_; }
  const std::shared_ptr<Symbols>& symbols() const { return symbols_; }
  std::optional<NodeId> find(std::string_view name) const;
  std::optional<Extent> find_dim(std::string_view name) const;

  NodeId base(NodeId id) const { return nodes_[id].layout.base; }
  bool is_view(NodeId id) const { return base(id) != id; }
  // The store that overwrites an input, or kNoNode.
  NodeId store_into(NodeId input) const;

 private:
  void require_new_name(const std::string& name) const;
  void index_last_node();

  std::shared_ptr<Symbols> symbols_;
  std::vector<Node> nodes_;
  std::vector<NodeId> inputs_;
  std::vector<NodeId> outputs_;
  absl::flat_hash_map<std::string, NodeId> by_name_;
  absl::flat_hash_map<NodeId, NodeId> stores_;
};

}  // namespace fuser
