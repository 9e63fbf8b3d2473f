#include "scheduler/body.h"

#include <algorithm>

#include "scheduler/mapping.h"

namespace fuser {

uint32_t Body::operand_variables(const Value& value) const {
  uint32_t variables = value.mask == kNoValue ? 0 : values[value.mask].variables;
  for (ValueId operand : value.operands) variables |= values[operand].variables;
  return variables;
}

ValueId Body::add(Value value) {
  value.variables = (algebra.variables(value.index) | operand_variables(value)) & ~value.reduced;
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Body::restrict(ValueId mask, const Index& index) {
  if (assume_at_most(0, algebra.range(index).low)) return mask;
  const ValueId condition = add({.kind = Value::Kind::kCondition, .type = DType::kBool, .index = index});
  if (mask == kNoValue) return condition;
  return add(
      {.kind = Value::Kind::kOperation, .type = DType::kBool, .op = Op::kLogicalAnd, .operands = {mask, condition}});
}

void Body::append_needs(const Index& index, absl::InlinedVector<ValueId, 4>& found) const {
  for (const Index::Term& term : index.terms) {
    const Atom& atom = algebra[term.atom];
    if (atom.kind == Atom::Kind::kData) found.push_back(atom.source);
    if (atom.kind == Atom::Kind::kQuotient) append_needs(atom.numerator, found);
  }
}

absl::InlinedVector<ValueId, 4> Body::needs(const Value& value) const {
  absl::InlinedVector<ValueId, 4> found(value.operands.begin(), value.operands.end());
  if (value.mask != kNoValue) found.push_back(value.mask);
  append_needs(value.index, found);
  return found;
}

absl::InlinedVector<ValueId, 4> Body::needs(const Store& store) const {
  absl::InlinedVector<ValueId, 4> found(store.values.begin(), store.values.end());
  append_needs(store.index, found);
  return found;
}

int Body::bytes_moved(const Index& address, DType type) const {
  const bool alone = std::ranges::any_of(address.terms, [&](const Index::Term& term) {
    return algebra[term.atom].kind == Atom::Kind::kData && algebra[term.atom].variables == algebra.variables(address);
  });
  return alone ? kSectorBytes : size_of(type);
}

int Value::instructions() const {
  int cost = 1;
  if (kind == Kind::kConstant || kind == Kind::kHostScalar || keeper != kNoValue) {
    cost = 0;
  } else if (kind == Kind::kReduce) {
    cost = terms * (state.takes_batches() ? 5 : state.words() > 1 ? 6 : 1);
  } else if (kind == Kind::kScan) {
    cost = 3 * state.words();
  } else if (kind == Kind::kSegment) {
    cost = 2;
  } else if (kind == Kind::kOperation) {
    cost = approximate ? (info(op).cost + 1) / 2 : info(op).cost;
  }
  return type == DType::kF64 ? 3 * cost : cost;
}

int State::words() const {
  const int value = size_of(arithmetic_type(element)) == 8 ? 2 : 1;
  if (op == Op::kArgmax || op == Op::kArgmin) return value == 2 || long_positions ? 4 : 2;
  return op == Op::kVar || op == Op::kExp ? 3 * value : value;
}

}  // namespace fuser
