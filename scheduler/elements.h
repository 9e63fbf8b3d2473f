#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <tuple>

#include "scheduler/exactness.h"
#include "scheduler/lowering.h"
#include "scheduler/places.h"

namespace fuser {

// The value of a node's element at a place. It adds each to the body once, computed for a member and loaded otherwise.
class Elements {
 public:
  // Gives an element of a reduction or a scan that this body computes.
  using Reducer = std::function<ValueId(NodeId, Place)>;

  // `all` are the axes of the body's space.
  Elements(const Graph& graph, const LoweringRules& rules, AxisSet all, Body& body, Places& places, Reducer reducer)
      : graph_(graph), rules_(rules), all_(all), body_(body), places_(places), reducer_(std::move(reducer)) {}

  // A load is named for its first `reader`.
  ValueId at(NodeId id, Place where, NodeId reader);
  // An operand of the pointwise node `id`, in the type in which it enters.
  ValueId operand_at(NodeId id, int position, Place where);
  // The position that the index of a gather or a scatter points to.
  Position follow_index(NodeId id, Place where);

  ValueId load(const Buffer& buffer, const Index& index, ValueId mask, NodeId reader);
  ValueId convert(ValueId value, DType type, NodeId node = kNoNode);
  ValueId constant(const Number& number, DType type);
  ValueId operation(NodeId id, Op op, DType type, absl::InlinedVector<ValueId, 3> operands);

  Numerics numerics(NodeId id) const { return rules_.numerics.empty() ? Numerics() : rules_.numerics[id]; }
  bool is_member(NodeId id) const;
  Buffer memory_of(NodeId id) const;
  Index address(NodeId id, const Position& position) const;
  int buffer_number(const Buffer& buffer);

 private:
  std::pair<NodeId, Place> behind_views(NodeId id, Place where, bool passes_slices = true);
  ValueId rounded(NodeId id, ValueId value);
  ValueId add_conversion(ValueId value, DType type, NodeId node);
  ValueId compute(NodeId id, Place where);
  Place operand_place(const Node& node, NodeId operand, Place where);
  ValueId pointwise(NodeId id, Place where);
  ValueId select(NodeId id, ValueId condition, ValueId taken, ValueId otherwise);
  ValueId pad(NodeId id, Place where);
  ValueId cat(NodeId id, Place where);

  const Graph& graph_;
  const LoweringRules& rules_;
  AxisSet all_;
  Body& body_;
  Places& places_;
  Reducer reducer_;
  Exactness exactness_;
  absl::flat_hash_map<std::pair<NodeId, Place>, ValueId> values_;
  absl::flat_hash_map<std::tuple<int, Index, ValueId>, ValueId> loads_;
  absl::flat_hash_map<std::tuple<ValueId, ValueId, Extent>, Index> checked_;
  absl::flat_hash_map<std::pair<NodeId, int>, int> buffers_;
};

}  // namespace fuser
