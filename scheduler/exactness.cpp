#include "scheduler/exactness.h"

#include <span>
#include <utility>

#include "ir/tensor.h"

namespace fuser {
namespace {

uint32_t bit(DType type) { return 1U << std::to_underlying(type); }

// The operands that an operation chooses its result from, apart from the sign and zero.
std::span<const ValueId> choices(const Value& value) {
  switch (value.op) {
    case Op::kWhere:
      return std::span(value.operands).subspan(1);
    case Op::kCopy:
    case Op::kNeg:
    case Op::kAbs:
    case Op::kRelu:
    case Op::kMaximum:
    case Op::kMinimum:
      return value.operands;
    default:
      return {};
  }
}

uint32_t exact_types(const Value& value, std::span<const uint32_t> earlier) {
  using Kind = Value::Kind;
  if (!is_float(value.type)) return 0;
  if (value.kind == Kind::kLoad || (value.kind == Kind::kConvert && is_narrow_float(value.type)))
    return bit(value.type);
  if (value.kind == Kind::kConvert) return earlier[value.operands[0]];
  if (value.kind == Kind::kConstant) {
    const Element held = convert(value.constant, value.type);
    uint32_t types = 0;
    for (DType narrow : {DType::kBF16, DType::kF16})
      types |= convert(held, value.type, narrow).real == held.real ? bit(narrow) : 0;
    return types;
  }
  if (value.kind != Kind::kOperation || choices(value).empty()) return 0;
  uint32_t types = ~0U;
  for (ValueId operand : choices(value)) types &= earlier[operand];
  return types;
}

}  // namespace

bool Exactness::is_exact(const Body& body, ValueId id, DType narrow) {
  while (std::ssize(types_) <= id) types_.push_back(exact_types(body.values[types_.size()], types_));
  return (types_[id] & bit(narrow)) != 0;
}

}  // namespace fuser
