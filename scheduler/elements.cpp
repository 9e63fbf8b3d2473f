#include "scheduler/elements.h"

#include <algorithm>
#include <cmath>

#include "ir/inference.h"
#include "ir/tensor.h"

namespace fuser {
namespace {

using Kind = Value::Kind;

// Of a constant that is a power of two, far from the ends of any type's range.
std::optional<double> exact_reciprocal(const Value& value) {
  constexpr int kMostExponent = 100;
  if (value.kind != Kind::kConstant) return std::nullopt;
  const double divisor = convert(value.constant, value.type).real;
  int exponent = 0;
  const bool exact = std::abs(std::frexp(divisor, &exponent)) == 0.5 && std::abs(exponent) < kMostExponent;
  return exact ? std::optional(1 / divisor) : std::nullopt;
}

}  // namespace

bool Elements::is_member(NodeId id) const {
  return std::ranges::binary_search(rules_.members, id) && !rules_.written.contains(id);
}

Index Elements::address(NodeId id, const Position& position) const {
  const Node& node = graph_[id];
  return dot(position, rules_.numerics.empty() ? contiguous_strides(node.type.shape) : node.layout.strides);
}

Buffer Elements::memory_of(NodeId id) const {
  const Node& node = graph_[id];
  return {.node = id, .dtype = node.type.dtype, .span = span_of(node.type.shape, node.layout.strides)};
}

int Elements::buffer_number(const Buffer& buffer) {
  const auto [entry, is_new] = buffers_.try_emplace(std::pair(buffer.node, buffer.scratch), body_.buffers.size());
  if (is_new) body_.buffers.push_back(buffer);
  return entry->second;
}

ValueId Elements::load(const Buffer& buffer, const Index& index, ValueId mask, NodeId reader) {
  const int number = buffer_number(buffer);
  body_.buffers[number].read = true;
  const auto [entry, is_new] = loads_.try_emplace(std::tuple(number, index, mask));
  if (!is_new) return entry->second;
  return entry->second = body_.add({.kind = Kind::kLoad,
                                    .type = buffer.dtype,
                                    .node = reader,
                                    .mask = mask,
                                    .index = index,
                                    .buffer = number});
}

// The element that `where` names, behind views, with no more of a mask than it needs to stay inside that node.
std::pair<NodeId, Place> Elements::behind_views(NodeId id, Place where, bool passes_slices) {
  while (graph_[id].kind() == OpKind::kView && (graph_.is_view(id) || is_member(id)) &&
         (passes_slices || graph_[id].op != Op::kSlice)) {
    where = places_.at(body_.algebra.through_view(graph_, graph_[id], where->first), where->second);
    id = graph_[id].operands[0];
  }
  if (where->second == kNoValue) return {id, where};
  const Place real = places_.resolved(where);
  return {id, places_.needs_mask(real, graph_[id].type.shape, all_) ? where : places_.at(real->first, kNoValue)};
}

ValueId Elements::at(NodeId id, Place where, NodeId reader) {
  if (body_.values.size() >= rules_.most_values) return constant(Extent(0), graph_[id].type.dtype);
  if (graph_[id].device.is_host()) {
    const auto [entry, is_new] = values_.try_emplace(std::pair(id, nullptr));
    if (is_new) entry->second = body_.add({.kind = Kind::kHostScalar, .type = graph_[id].type.dtype, .node = id});
    return entry->second;
  }
  std::tie(id, where) = behind_views(id, where);
  if (const auto known = values_.find(std::pair(id, where)); known != values_.end()) return known->second;
  const Place real = is_member(id) ? nullptr : places_.resolved(where);
  const ValueId value = real == nullptr ? rounded(id, compute(id, where))
                                        : load(memory_of(id), address(id, real->first), real->second, reader);
  values_.emplace(std::pair(id, where), value);
  return value;
}

ValueId Elements::rounded(NodeId id, ValueId value) {
  const DType type = graph_[id].type.dtype;
  const Kind kind = body_.values[value].kind;
  const bool is_computed =
      kind == Kind::kOperation || kind == Kind::kReduce || kind == Kind::kScan || kind == Kind::kSegment;
  if (!numerics(id).rounded || (body_.values[value].type == type && !is_computed)) return value;
  return add_conversion(value, type, id);
}

ValueId Elements::convert(ValueId value, DType type, NodeId node) {
  return body_.values[value].type == type ? value : add_conversion(value, type, node);
}

ValueId Elements::add_conversion(ValueId value, DType type, NodeId node) {
  const bool only_renames = is_narrow_float(type) && arithmetic_type(body_.values[value].type) == DType::kF32 &&
                            exactness_.is_exact(body_, value, type);
  if (only_renames) return body_.values[value].type == type ? value : operation(node, Op::kCopy, type, {value});
  return body_.add({.kind = Kind::kConvert, .type = type, .node = node, .operands = {value}});
}

ValueId Elements::constant(const Number& number, DType type) {
  const auto* extent = std::get_if<Extent>(&number);
  if (extent == nullptr || extent->is_constant())
    return body_.add({.kind = Kind::kConstant, .type = type, .constant = number});
  return convert(body_.add({.kind = Kind::kIndex, .type = DType::kI64, .index = {*extent}}), type);
}

ValueId Elements::operation(NodeId id, Op op, DType type, absl::InlinedVector<ValueId, 3> operands) {
  return body_.add({.kind = Kind::kOperation,
                    .type = type,
                    .op = op,
                    .approximate = id != kNoNode && numerics(id).approximate,
                    .node = id,
                    .operands = std::move(operands)});
}

ValueId Elements::compute(NodeId id, Place where) {
  const Node& node = graph_[id];
  switch (node.op) {
    case Op::kFull:
      return constant(node.attributes.get<Number>(Key::kValue), node.type.dtype);
    case Op::kArange:
      return convert(
          body_.add(
              {.kind = Kind::kIndex, .type = DType::kI64, .node = id, .index = places_.resolved(where->first[0])}),
          node.type.dtype);
    case Op::kTo:
      return at(node.operands[0], where, id);
    case Op::kPad:
      return pad(id, where);
    case Op::kCat:
      return cat(id, where);
    case Op::kGather:
      return at(node.operands[0], places_.at(follow_index(id, where), where->second), id);
    default:
      break;
  }
  if (node.kind() == OpKind::kPointwise) return pointwise(id, where);
  const auto finished = rules_.finished.find(id);
  if (finished == rules_.finished.end()) return reducer_(id, where);
  where = places_.resolved(where);
  const ValueId value =
      load(finished->second, dot(where->first, contiguous_strides(node.type.shape)), where->second, id);
  return is_narrow_float(node.type.dtype) ? operation(id, Op::kCopy, node.type.dtype, {value})
                                          : convert(value, node.type.dtype);
}

Place Elements::operand_place(const Node& node, NodeId operand, Place where) {
  const Extents& shape = graph_[operand].type.shape;
  return shape == node.type.shape ? where : places_.at(broadcast_position(where->first, shape), where->second);
}

ValueId Elements::operand_at(NodeId id, int position, Place where) {
  const Node& node = graph_[id];
  const NodeId operand = node.operands[position];
  const DType type = entry_type(graph_, node, position);
  if (graph_[operand].op == Op::kLiteral) return constant(graph_[operand].attributes.get<Number>(Key::kValue), type);
  return convert(at(operand, operand_place(node, operand, where), id), type, node.op == Op::kCast ? id : kNoNode);
}

ValueId Elements::pointwise(NodeId id, Place where) {
  const Node& node = graph_[id];
  for (int side = 0; side < 2 && (node.op == Op::kAdd || node.op == Op::kSub); ++side) {
    const NodeId product = node.operands[side];
    if (!numerics(product).contracted || !is_member(product) || graph_[product].device != node.device) continue;
    const Place inner = operand_place(node, product, where);
    absl::InlinedVector<ValueId, 3> terms = {operand_at(product, 0, inner), operand_at(product, 1, inner),
                                             operand_at(id, 1 - side, where)};
    ValueId& negated = terms[side == 0 ? 2 : 0];
    if (node.op == Op::kSub) negated = operation(kNoNode, Op::kNeg, body_.values[negated].type, {negated});
    return operation(id, Op::kFma, node.type.dtype, terms);
  }
  absl::InlinedVector<ValueId, 3> operands;
  for (int position = 0; position < std::ssize(node.operands); ++position) {
    operands.push_back(operand_at(id, position, where));
  }
  if (node.op == Op::kCopy || node.op == Op::kCast || node.op == Op::kBarrier) return operands[0];
  if (const auto factor = node.op == Op::kDiv ? exact_reciprocal(body_.values[operands[1]]) : std::nullopt)
    return operation(id, Op::kMul, node.type.dtype, {operands[0], constant(*factor, arithmetic_type(node.type.dtype))});
  return operation(id, node.op, node.type.dtype, operands);
}

ValueId Elements::select(NodeId id, ValueId condition, ValueId taken, ValueId otherwise) {
  if (condition == kNoValue || otherwise == kNoValue) return taken;
  return operation(id, Op::kWhere, graph_[id].type.dtype, {condition, taken, otherwise});
}

ValueId Elements::pad(NodeId id, Place where) {
  const Node& node = graph_[id];
  const Extents& shape = graph_[node.operands[0]].type.shape;
  const Extents low = node.attributes.extents(Key::kLow);
  const ValueId filler = constant(node.attributes.number(Key::kValue, Extent(0)), node.type.dtype);
  auto [position, mask] = *where;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (low[dim] == 0 && shape[dim] == node.type.shape[dim]) continue;
    position[dim] = position[dim] + -low[dim];
    const auto inside = places_.within(mask, position[dim], shape[dim]);
    if (!inside) return filler;
    mask = *inside;
    position[dim] = places_.stand_in(position[dim], shape[dim]);
  }
  return select(id, mask, at(node.operands[0], places_.at(broadcast_position(position, shape), mask), id), filler);
}

ValueId Elements::cat(NodeId id, Place where) {
  const Node& node = graph_[id];
  const int dim = dim_of(node, node.type.rank());
  ValueId result = kNoValue;
  Position position = where->first;
  for (NodeId part : node.operands) {
    const Extents& shape = graph_[part].type.shape;
    if (const auto mask = places_.within(where->second, position[dim], shape[dim])) {
      Position inside = position;
      inside[dim] = places_.stand_in(position[dim], shape[dim]);
      const ValueId value = at(part, places_.at(broadcast_position(inside, shape), *mask), id);
      result = select(id, *mask, convert(value, node.type.dtype), result);
    }
    position[dim] = position[dim] + -shape[dim];
  }
  return result == kNoValue ? constant(Extent(0), node.type.dtype) : result;
}

Position Elements::follow_index(NodeId id, Place where) {
  const Node& node = graph_[id];
  const int dim = dim_of(node, node.type.rank());
  const Extent extent = graph_[node.operands[0]].type.shape[dim];
  const ValueId index = at(node.operands[1], where, id);
  // What a slice leaves out may be safe to load, and yet no valid index.
  const ValueId mask = behind_views(node.operands[1], where, /*passes_slices=*/false).second->second;
  const auto [entry, is_new] = checked_.try_emplace(std::tuple(index, mask, extent));
  if (is_new) {
    const ValueId checked = body_.add({.kind = Kind::kChecked,
                                       .type = DType::kI64,
                                       .node = id,
                                       .operands = {index},
                                       .mask = mask,
                                       .index = {extent}});
    entry->second = body_.algebra.data(checked, extent, body_.values[checked].variables);
  }
  Position position = where->first;
  position[dim] = entry->second;
  return position;
}

}  // namespace fuser
