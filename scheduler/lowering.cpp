#include "scheduler/lowering.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "ir/inference.h"
#include "ir/tensor.h"
#include "scheduler/exactness.h"
#include "scheduler/places.h"

namespace fuser {
namespace {

using Kind = Value::Kind;

class Lowering {
 public:
  Lowering(const Graph& graph, const Space& space, const LoweringRules& rules)
      : graph_(graph), space_(space), rules_(rules) {
    for (int axis = 0; axis < std::ssize(space.extents); ++axis) {
      axes_.push_back(body_.algebra.variable(axis, space.extents[axis]));
    }
  }

  Body run() {
    for (const Anchor& anchor : space_.reductions) {
      if (anchor.fit == Anchor::Fit::kFloating) continue;
      const ValueId value =
          graph_[anchor.node].kind() == OpKind::kScan ? scan(anchor) : reduce(anchor, own_row(anchor));
      anchored_[anchor.node] = value;
    }
    for (const Anchor& anchor : space_.writes) write(anchor);
    return std::move(body_);
  }

 private:
  Place place(Position position, ValueId mask) { return places_.at(std::move(position), mask); }
  Numerics numerics(NodeId id) const { return rules_.numerics.empty() ? Numerics() : rules_.numerics[id]; }
  bool is_member(NodeId id) const {
    return std::ranges::binary_search(rules_.members, id) && !rules_.written.contains(id);
  }

  Index flat(const Axes& axes) const {
    Index index;
    for (int axis : axes) index = index * space_.extents[axis] + axes_[axis];
    return index;
  }

  Index address(NodeId id, const Position& position) const {
    const Node& node = graph_[id];
    return dot(position, rules_.numerics.empty() ? contiguous_strides(node.type.shape) : node.layout.strides);
  }

  Buffer memory_of(NodeId id) const {
    const Node& node = graph_[id];
    return {.node = id, .dtype = node.type.dtype, .span = span_of(node.type.shape, node.layout.strides)};
  }

  int buffer_number(const Buffer& buffer) {
    const auto [entry, is_new] = buffers_.try_emplace(std::pair(buffer.node, buffer.scratch), body_.buffers.size());
    if (is_new) body_.buffers.push_back(buffer);
    return entry->second;
  }

  void add_store(const Buffer& buffer, const Index& index, ValueId value, const Axes& axes) {
    // A store rounds by itself.
    const Value& stored = body_.values[value];
    const bool rounds = stored.kind == Kind::kConvert && is_narrow_float(buffer.dtype) && stored.type == buffer.dtype;
    if (rounds && arithmetic_type(body_.values[stored.operands[0]].type) == DType::kF32) value = stored.operands[0];
    const int number = buffer_number(buffer);
    body_.buffers[number].written = true;
    body_.stores.push_back({number, index, value, kNoValue, set_of(axes)});
  }

  Index written_element(const Anchor& anchor) {
    Index own = flat(anchor.axes);
    if (rules_.stretches.empty()) return own;
    const auto& [start, length, period] = rules_.stretches.at(anchor.node);
    return own + body_.algebra.divide(own, length) * (period - length) + start;
  }

  void write(const Anchor& anchor) {
    const Node& node = graph_[anchor.node];
    const bool scatters = node.kind() == OpKind::kScatter;
    if (scatters && !rules_.fills) return scatter(anchor);
    const Place where = place(body_.algebra.unflatten(written_element(anchor), node.type.shape), kNoValue);
    const bool is_store = node.op == Op::kStore;
    const NodeId target = is_store ? node.operands[0] : anchor.node;
    const ValueId value = at(is_store || scatters ? node.operands[is_store ? 1 : 0] : anchor.node, where, anchor.node);
    add_store(memory_of(target), address(target, where->first), value, anchor.axes);
  }

  void scatter(const Anchor& anchor) {
    const NodeId id = anchor.node;
    const Node& node = graph_[id];
    const Place from = place(body_.algebra.unflatten(flat(anchor.axes), graph_[node.operands[1]].type.shape), kNoValue);
    const Position to = follow_index(id, from);
    const bool any_order = std::get<bool>(node.attributes.number(Key::kAnyOrder, false));
    ValueId value = at(node.operands[2], from, id);
    if (!any_order) {
      const int dim = dim_of(node, node.type.rank());
      body_.destination = at(node.operands[1], from, id);
      body_.ordered_axes = body_.algebra.variables(to[dim]) | body_.algebra.variables(from->first[dim]);
    }
    if (!any_order && node.op == Op::kScatterAdd)
      value = operation(id, Op::kAdd, node.type.dtype, {load(memory_of(id), address(id, to), kNoValue, id), value});
    add_store(memory_of(id), address(id, to), value, anchor.axes);
    body_.stores.back().adds = any_order && node.op == Op::kScatterAdd;
  }

  ValueId load(const Buffer& buffer, const Index& index, ValueId mask, NodeId reader) {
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
  std::pair<NodeId, Place> behind_views(NodeId id, Place where, bool passes_slices = true) {
    while (graph_[id].kind() == OpKind::kView && (graph_.is_view(id) || is_member(id)) &&
           (passes_slices || graph_[id].op != Op::kSlice)) {
      where = place(body_.algebra.through_view(graph_, graph_[id], where->first), where->second);
      id = graph_[id].operands[0];
    }
    if (where->second == kNoValue) return {id, where};
    const Place real = places_.resolved(where);
    return {id, places_.needs_mask(real, graph_[id].type.shape, space_.all()) ? where : place(real->first, kNoValue)};
  }

  ValueId at(NodeId id, Place where, NodeId reader) {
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

  ValueId rounded(NodeId id, ValueId value) {
    const DType type = graph_[id].type.dtype;
    const Kind kind = body_.values[value].kind;
    const bool is_computed =
        kind == Kind::kOperation || kind == Kind::kReduce || kind == Kind::kScan || kind == Kind::kSegment;
    if (!numerics(id).rounded || (body_.values[value].type == type && !is_computed)) return value;
    return add_conversion(value, type, id);
  }

  ValueId convert(ValueId value, DType type, NodeId node = kNoNode) {
    return body_.values[value].type == type ? value : add_conversion(value, type, node);
  }

  ValueId add_conversion(ValueId value, DType type, NodeId node) {
    const bool only_renames = is_narrow_float(type) && arithmetic_type(body_.values[value].type) == DType::kF32 &&
                              exactness_.is_exact(body_, value, type);
    if (only_renames) return body_.values[value].type == type ? value : operation(node, Op::kCopy, type, {value});
    return body_.add({.kind = Kind::kConvert, .type = type, .node = node, .operands = {value}});
  }

  ValueId constant(const Number& number, DType type) {
    const auto* extent = std::get_if<Extent>(&number);
    if (extent == nullptr || extent->is_constant())
      return body_.add({.kind = Kind::kConstant, .type = type, .constant = number});
    return convert(body_.add({.kind = Kind::kIndex, .type = DType::kI64, .index = {*extent}}), type);
  }

  ValueId operation(NodeId id, Op op, DType type, absl::InlinedVector<ValueId, 3> operands) {
    return body_.add({.kind = Kind::kOperation,
                      .type = type,
                      .op = op,
                      .approximate = id != kNoNode && numerics(id).approximate,
                      .node = id,
                      .operands = std::move(operands)});
  }

  ValueId compute(NodeId id, Place where) {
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
        return at(node.operands[0], place(follow_index(id, where), where->second), id);
      default:
        break;
    }
    if (node.kind() == OpKind::kPointwise) return pointwise(id, where);
    const auto finished = rules_.finished.find(id);
    if (finished == rules_.finished.end()) {
      // Unless a reduction floats, the scheduler fuses it only with readers that ask for the element at its anchor.
      const auto anchored = anchored_.find(id);
      return anchored != anchored_.end() ? anchored->second : reduce_for_reader(id, where);
    }
    where = places_.resolved(where);
    const ValueId value =
        load(finished->second, dot(where->first, contiguous_strides(node.type.shape)), where->second, id);
    return is_narrow_float(node.type.dtype) ? operation(id, Op::kCopy, node.type.dtype, {value})
                                            : convert(value, node.type.dtype);
  }

  Place operand_place(const Node& node, NodeId operand, Place where) {
    const Extents& shape = graph_[operand].type.shape;
    return shape == node.type.shape ? where : place(broadcast_position(where->first, shape), where->second);
  }

  ValueId operand_at(NodeId id, int position, Place where) {
    const Node& node = graph_[id];
    const NodeId operand = node.operands[position];
    const DType type = entry_type(graph_, node, position);
    if (graph_[operand].op == Op::kLiteral) return constant(graph_[operand].attributes.get<Number>(Key::kValue), type);
    return convert(at(operand, operand_place(node, operand, where), id), type, node.op == Op::kCast ? id : kNoNode);
  }

  ValueId pointwise(NodeId id, Place where) {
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
      return operation(id, Op::kMul, node.type.dtype,
                       {operands[0], constant(*factor, arithmetic_type(node.type.dtype))});
    return operation(id, node.op, node.type.dtype, operands);
  }

  // Of a constant that is a power of two, far from the ends of any type's range.
  static std::optional<double> exact_reciprocal(const Value& value) {
    constexpr int kMostExponent = 100;
    if (value.kind != Kind::kConstant) return std::nullopt;
    const double divisor = fuser::convert(value.constant, value.type).real;
    int exponent = 0;
    const bool exact = std::abs(std::frexp(divisor, &exponent)) == 0.5 && std::abs(exponent) < kMostExponent;
    return exact ? std::optional(1 / divisor) : std::nullopt;
  }

  ValueId select(NodeId id, ValueId condition, ValueId taken, ValueId otherwise) {
    if (condition == kNoValue || otherwise == kNoValue) return taken;
    return operation(id, Op::kWhere, graph_[id].type.dtype, {condition, taken, otherwise});
  }

  ValueId pad(NodeId id, Place where) {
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
    return select(id, mask, at(node.operands[0], place(broadcast_position(position, shape), mask), id), filler);
  }

  ValueId cat(NodeId id, Place where) {
    const Node& node = graph_[id];
    const int dim = dim_of(node, node.type.rank());
    ValueId result = kNoValue;
    Position position = where->first;
    for (NodeId part : node.operands) {
      const Extents& shape = graph_[part].type.shape;
      if (const auto mask = places_.within(where->second, position[dim], shape[dim])) {
        Position inside = position;
        inside[dim] = places_.stand_in(position[dim], shape[dim]);
        const ValueId value = at(part, place(broadcast_position(inside, shape), *mask), id);
        result = select(id, *mask, convert(value, node.type.dtype), result);
      }
      position[dim] = position[dim] + -shape[dim];
    }
    return result == kNoValue ? constant(Extent(0), node.type.dtype) : result;
  }

  // The position that the index of a gather or a scatter points to.
  Position follow_index(NodeId id, Place where) {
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

  ValueId reduce_for_reader(NodeId id, Place where) {
    const Node& node = graph_[id];
    const Place inside = places_.inside(where, node.type.shape);
    if (inside == nullptr) return constant(Extent(0), node.type.dtype);
    if (inside != where) return at(id, inside, id);
    auto [row, mask] = *where;
    const int rank = graph_[node.operands[0]].type.rank();
    Dims dropped = node.type.rank() < rank ? dims_of(node, rank) : Dims();
    std::ranges::sort(dropped);
    for (int dim : dropped) row.insert(row.begin() + dim, Index());
    return reduce(*std::ranges::find(space_.reductions, id, &Anchor::node), place(std::move(row), mask));
  }

  ValueId reduce(const Anchor& anchor, Place row) {
    const Node& node = graph_[anchor.node];
    // Its index ties it to the axes that it keeps, even where its operand does not depend on them.
    Value value{.kind = rules_.segmented.contains(anchor.node) ? Kind::kSegment : Kind::kReduce,
                .type = node.type.dtype,
                .op = node.op,
                .approximate = node.op == Op::kVar && numerics(anchor.node).approximate,
                .node = anchor.node,
                .index = flat(anchor.axes),
                .state = {node.op, node.operand_type},
                .reduced = set_of(anchor.reduced)};
    value.state.long_positions =
        finds_position(node) && !assume_at_most(reduced_count(graph_, node), std::numeric_limits<int32_t>::max());
    if (const auto partial = rules_.partial.find(anchor.node); partial != rules_.partial.end()) {
      value.state = partial->second.state;
      const Index index = flat(anchor.reduced) * space_.count(set_of(anchor.axes)) + value.index;
      value.operands = {load(partial->second, index, kNoValue, anchor.node)};
    } else {
      if (value.kind == Kind::kReduce) value.state.op = state_of(anchor);
      anchor.fit == Anchor::Fit::kExact ? add_term(anchor, row, flat(anchor.reduced), value)
                                        : add_stretched_terms(anchor, row, value);
    }
    value.keeper = keeper_of(value);
    return reductions_.emplace_back(body_.add(std::move(value)));
  }

  static bool finds_position(const Node& node) { return node.op == Op::kArgmax || node.op == Op::kArgmin; }

  // The operands for the element number `number` of a row.
  void add_term(const Anchor& anchor, Place row, const Index& number, Value& reduction) {
    const Node& node = graph_[anchor.node];
    const NodeId operand = elements_of(anchor);
    const Place where = element_of(node, row, number);
    if (reduction.state.op == node.op && numerics(operand).contracted && is_member(operand)) {
      for (int factor = 0; factor < 2; ++factor) reduction.operands.push_back(operand_at(operand, factor, where));
    } else {
      reduction.operands.push_back(convert(at(operand, where, anchor.node), node.operand_type));
    }
    if (finds_position(node))
      reduction.operands.push_back(
          body_.add({.kind = Kind::kIndex, .type = DType::kI64, .index = places_.resolved(number)}));
  }

  // The elements go round the row's points as often as it takes.
  void add_stretched_terms(const Anchor& anchor, Place row, Value& reduction) {
    const Extent elements = reduced_count(graph_, graph_[anchor.node]);
    const Extent points = space_.count(reduction.reduced);
    reduction.terms = static_cast<int>(ceil_div(elements.hint(), points.hint()).hint());
    assume_at_most(points * (reduction.terms - 1) + 1, elements);
    assume_at_most(elements, points * reduction.terms);
    auto mask_for = [&](ValueId mask, const Index& number) {
      const auto inside = places_.within(mask, number, elements);
      expect(inside.has_value(), "each term has some elements");
      return inside.value_or(kNoValue);
    };
    Index number;
    for (int term = 0; term < reduction.terms; ++term) {
      number = flat(anchor.reduced) + points * term;
      add_term(anchor, place(row->first, mask_for(row->second, number)), places_.stand_in(number, elements), reduction);
    }
    reduction.mask = mask_for(kNoValue, number);
  }

  NodeId elements_of(const Anchor& reduction) const {
    const auto online = rules_.online.find(reduction.node);
    return online != rules_.online.end() ? online->second : graph_[reduction.node].operands[0];
  }

  // A variance finds the mean on its way, and a sum of exponentials the largest element.
  Op state_of(const Anchor& reduction) const {
    auto own = [&](const Anchor& anchor) {
      return rules_.online.contains(anchor.node) ? Op::kExp : graph_[anchor.node].op;
    };
    const Op op = own(reduction);
    const Op wider = op == Op::kMean ? Op::kVar : op == Op::kAmax ? Op::kExp : op;
    const bool found = std::ranges::any_of(space_.reductions, [&](const Anchor& other) {
      return own(other) == wider && elements_of(other) == elements_of(reduction) && other.axes == reduction.axes &&
             other.reduced == reduction.reduced;
    });
    return found ? wider : op;
  }

  ValueId keeper_of(const Value& reduction) const {
    for (ValueId id : reductions_) {
      const Value& other = body_.values[id];
      if (other.keeps_state() && other.state.takes_batches() && other.state.op == reduction.state.op &&
          other.operands == reduction.operands && other.reduced == reduction.reduced && other.index == reduction.index)
        return id;
    }
    return kNoValue;
  }

  ValueId scan(const Anchor& anchor) {
    const Node& node = graph_[anchor.node];
    const ValueId element = at(node.operands[0], element_of(node, own_row(anchor), flat(anchor.reduced)), anchor.node);
    body_.scanned = anchor.reduced;
    return body_.add({.kind = Kind::kScan,
                      .type = node.type.dtype,
                      .op = node.op,
                      .node = anchor.node,
                      .operands = {convert(element, node.operand_type)},
                      .index = flat(axes_in(space_.all())),
                      .state = {node.op == Op::kCumsum ? Op::kSum : Op::kProd, node.operand_type}});
  }

  // The shape of a reduction's or a scan's operand in the dims that it keeps, or in the others. The rest are 1.
  Extents part_of_shape(const Node& node, bool kept) const {
    Extents rest = graph_[node.operands[0]].type.shape;
    Extents reduced(rest.size(), 1);
    for (int dim : dims_of(node, static_cast<int>(rest.size()))) std::swap(rest[dim], reduced[dim]);
    return kept ? rest : reduced;
  }

  // Where the row at an anchor starts in the operand.
  Place own_row(const Anchor& anchor) {
    return place(body_.algebra.unflatten(flat(anchor.axes), part_of_shape(graph_[anchor.node], true)), kNoValue);
  }

  Place element_of(const Node& node, Place row, const Index& number) {
    Position position = body_.algebra.unflatten(number, part_of_shape(node, false));
    for (size_t dim = 0; dim < position.size(); ++dim) position[dim] = position[dim] + row->first[dim];
    return place(std::move(position), row->second);
  }

  const Graph& graph_;
  const Space& space_;
  const LoweringRules& rules_;
  Body body_;
  Places places_{body_};
  Exactness exactness_;
  std::vector<Index> axes_;
  absl::flat_hash_map<std::pair<NodeId, Place>, ValueId> values_;
  absl::flat_hash_map<std::tuple<int, Index, ValueId>, ValueId> loads_;
  absl::flat_hash_map<std::tuple<ValueId, ValueId, Extent>, Index> checked_;
  absl::flat_hash_map<std::pair<NodeId, int>, int> buffers_;
  absl::flat_hash_map<NodeId, ValueId> anchored_;
  std::vector<ValueId> reductions_;
};

// Splits each axis that an index divides evenly, once. Returns whether it split any.
bool split_divided_axes(const Body& body, Space& space) {
  AxisSet done = 0;
  auto visit = [&](const Index& index, auto& again) -> void {
    for (const Index::Term& term : index.terms) {
      const Atom& atom = body.algebra[term.atom];
      if (atom.kind != Atom::Kind::kQuotient) continue;
      again(atom.numerator, again);
      // With a whole number of divisors on the axis, a split takes the axis out of the quotient but for its inner part.
      for (const auto& [id, coefficient] : atom.numerator.terms) {
        const Atom& part = body.algebra[id];
        if (part.kind != Atom::Kind::kVariable || (done & part.variables) != 0) continue;
        const auto inner = exact_div(atom.divisor, less(coefficient, 0) ? -coefficient : coefficient);
        const auto outer = inner ? exact_div(space.extents[part.source], *inner) : std::nullopt;
        if (!outer || outer->hint() < 2 || inner->hint() < 2 || std::ssize(space.extents) >= kMaxAxes) continue;
        space.split(part.source, *inner);
        done |= part.variables;
      }
    }
  };
  for (const Value& value : body.values) visit(value.index, visit);
  for (const Store& store : body.stores) visit(store.index, visit);
  return done != 0;
}

}  // namespace

Body lower(const Graph& graph, Space& space, const LoweringRules& rules) {
  while (true) {
    Body body = Lowering(graph, space, rules).run();
    if (!split_divided_axes(body, space)) return body;
  }
}

}  // namespace fuser
