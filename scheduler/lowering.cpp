#include "scheduler/lowering.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "ir/inference.h"
#include "scheduler/elements.h"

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
  Index flat(const Axes& axes) const {
    Index index;
    for (int axis : axes) index = index * space_.extents[axis] + axes_[axis];
    return index;
  }

  void add_store(const Buffer& buffer, const Index& index, ValueId value, const Axes& axes) {
    // A store rounds by itself.
    const Value& stored = body_.values[value];
    const bool rounds = stored.kind == Kind::kConvert && is_narrow_float(buffer.dtype) && stored.type == buffer.dtype;
    if (rounds && arithmetic_type(body_.values[stored.operands[0]].type) == DType::kF32) value = stored.operands[0];
    const int number = elements_.buffer_number(buffer);
    body_.buffers[number].written = true;
    Store* const last = body_.stores.empty() ? nullptr : &body_.stores.back();
    if (last != nullptr && last->buffer == number && last->index + std::ssize(last->values) == index) {
      last->values.push_back(value);
    } else {
      body_.stores.push_back({number, index, {value}, kNoValue, set_of(axes)});
    }
  }

  absl::InlinedVector<Index, 1> written_elements(const Anchor& anchor) {
    absl::InlinedVector<Index, 1> elements = {flat(anchor.axes)};
    if (!rules_.stretches.contains(anchor.node)) return elements;
    for (const auto& [start, length, period, count] : rules_.stretches.at(anchor.node)) {
      const auto inner = std::exchange(elements, {});
      for (int number = 0; number < count; ++number) {
        for (const Index& own : inner)
          elements.push_back(own + body_.algebra.divide(own, length) * (period - length) + (start + length * number));
      }
    }
    return elements;
  }

  void write(const Anchor& anchor) {
    const Node& node = graph_[anchor.node];
    const bool scatters = node.kind() == OpKind::kScatter;
    if (scatters && !rules_.fills) return scatter(anchor);
    const bool is_store = node.op == Op::kStore;
    const NodeId target = is_store ? node.operands[0] : anchor.node;
    const NodeId source = is_store || scatters ? node.operands[is_store ? 1 : 0] : anchor.node;
    for (const Index& element : written_elements(anchor)) {
      const Place where = place(body_.algebra.unflatten(element, node.type.shape), kNoValue);
      const ValueId value = elements_.at(source, where, anchor.node);
      add_store(elements_.memory_of(target), elements_.address(target, where->first), value, anchor.axes);
    }
  }

  void scatter(const Anchor& anchor) {
    const NodeId id = anchor.node;
    const Node& node = graph_[id];
    const Place from = place(body_.algebra.unflatten(flat(anchor.axes), graph_[node.operands[1]].type.shape), kNoValue);
    const Position to = elements_.follow_index(id, from);
    const bool any_order = has_any_order(node);
    ValueId value = elements_.at(node.operands[2], from, id);
    if (!any_order) {
      const int dim = dim_of(node, node.type.rank());
      body_.destination = elements_.at(node.operands[1], from, id);
      body_.ordered_axes = body_.algebra.variables(to[dim]) | body_.algebra.variables(from->first[dim]);
    }
    if (!any_order && node.op == Op::kScatterAdd)
      value = elements_.operation(
          id, Op::kAdd, node.type.dtype,
          {elements_.load(elements_.memory_of(id), elements_.address(id, to), kNoValue, id), value});
    add_store(elements_.memory_of(id), elements_.address(id, to), value, anchor.axes);
    body_.stores.back().adds = any_order && node.op == Op::kScatterAdd;
  }

  ValueId reduce_for_reader(NodeId id, Place where) {
    // Unless a reduction floats, the scheduler fuses it only with readers that ask for the element at its anchor.
    if (const auto anchored = anchored_.find(id); anchored != anchored_.end()) return anchored->second;
    const Node& node = graph_[id];
    const Place inside = places_.inside(where, node.type.shape);
    if (inside == nullptr) return elements_.constant(Extent(0), node.type.dtype);
    if (inside != where) return elements_.at(id, inside, id);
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
                .approximate = node.op == Op::kVar && elements_.numerics(anchor.node).approximate,
                .node = anchor.node,
                .index = flat(anchor.axes),
                .state = {node.op, node.operand_type},
                .reduced = set_of(anchor.reduced)};
    value.state.long_positions =
        finds_position(node) && !assume_at_most(reduced_count(graph_, node), std::numeric_limits<int32_t>::max());
    if (const auto partial = rules_.partial.find(anchor.node); partial != rules_.partial.end()) {
      value.state = partial->second.state;
      const Index index = flat(anchor.reduced) * space_.count(set_of(anchor.axes)) + value.index;
      value.operands = {elements_.load(partial->second, index, kNoValue, anchor.node)};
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
    const NodeId operand = source_of(anchor);
    const Place where = element_of(node, row, number);
    if (reduction.state.op == node.op && elements_.numerics(operand).contracted && elements_.is_member(operand)) {
      for (int factor = 0; factor < 2; ++factor)
        reduction.operands.push_back(elements_.operand_at(operand, factor, where));
    } else {
      reduction.operands.push_back(elements_.convert(elements_.at(operand, where, anchor.node), node.operand_type));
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

  NodeId source_of(const Anchor& reduction) const {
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
      return own(other) == wider && source_of(other) == source_of(reduction) && other.axes == reduction.axes &&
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
    const ValueId element =
        elements_.at(node.operands[0], element_of(node, own_row(anchor), flat(anchor.reduced)), anchor.node);
    body_.scanned = anchor.reduced;
    return body_.add({.kind = Kind::kScan,
                      .type = node.type.dtype,
                      .op = node.op,
                      .node = anchor.node,
                      .operands = {elements_.convert(element, node.operand_type)},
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
  Elements elements_{graph_, rules_, space_.all(), body_, places_, std::bind_front(&Lowering::reduce_for_reader, this)};
  std::vector<Index> axes_;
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
