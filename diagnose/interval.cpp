#include "diagnose/interval.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/reference.h"

namespace fuser {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// CUDA's least exact functions are within 6 units in the last place, and the host's have an error of their own.
constexpr double kFunctionUnits = 8;
// Operations that cost less are one correctly rounded instruction, or need no rounding.
constexpr int kCheapestFunction = 4;

// Orders -0 before 0, since some operations tell them apart.
bool before(Element a, Element b) {
  if (a.real != b.real) return a.real < b.real;
  return a.integer != b.integer ? a.integer < b.integer : std::signbit(a.real) && !std::signbit(b.real);
}

Interval point(Element element) { return {element, element}; }
bool is_nan(const Interval& interval) { return std::isnan(interval.low.real); }
double width(const Interval& interval) { return interval.is_point() ? 0 : interval.high.real - interval.low.real; }
bool may_be_zero(const Interval& interval) { return !interval.is_point() && interval.contains({}); }

// Where an operation that is monotonic on each side of zero takes its extremes.
absl::InlinedVector<Element, 4> probes(const Interval& interval) {
  if (interval.is_point()) return {interval.low};
  absl::InlinedVector<Element, 4> elements = {interval.low, interval.high};
  if (before(interval.low, {}) && before({}, interval.high)) elements.emplace_back();
  if (is_anything(interval, DType::kF64)) elements.push_back({.real = kNan});
  return elements;
}

// Whether an operation on floats may jump between the probes of its operands.
bool may_jump(Op op, const Interval& a, const Interval& b) {
  switch (op) {
    case Op::kReciprocal:
    case Op::kRsqrt:
      return may_be_zero(a);
    case Op::kDiv:
    case Op::kTruncDivide:
    case Op::kFloorDivide:
      return may_be_zero(b);
    case Op::kFmod:
    case Op::kRemainder:
      return may_be_zero(a) ||
             !bound_pointwise(Op::kFloor, DType::kF64, {bound_pointwise(Op::kDiv, DType::kF64, {a, b})}).is_point();
    case Op::kPow:
      return may_be_zero(a) || (std::signbit(a.low.real) && !b.is_point());
    case Op::kAtan2:
      return may_be_zero(a);
    case Op::kTan:
      return width(a) > 1 || std::cos(a.low.real) * std::cos(a.high.real) <= 0;
    case Op::kLgamma:
      return a.low.real <= 0;
    default:
      return false;
  }
}

// Whether the probes of operands that are not all points can miss some of an operation's results.
bool escapes_probes(Op op, DType type, const Interval& a, const Interval& b) {
  if (op == Op::kEq || op == Op::kNe) return a.contains(b.low) || b.contains(a.low);
  if (is_float(type)) return may_jump(op, a, b);
  // Integer arithmetic wraps.
  return type != DType::kBool && info(op).rule != TypeRule::kCompare && op > Op::kWhere;
}

bool has_short_form(Op op) {
  constexpr std::array kOps = {Op::kExp,   Op::kExp2, Op::kExpm1,   Op::kLog,  Op::kLog2, Op::kLog10,
                               Op::kLog1p, Op::kPow,  Op::kSigmoid, Op::kTanh, Op::kErf,  Op::kErfc};
  return std::ranges::contains(kOps, op);
}

Interval with_function_error(Interval result, Op op, DType type, DType precision, const Interval& operand) {
  if (op == Op::kSin || op == Op::kCos || op == Op::kLgamma) {
    // These turn between the probes, and lgamma's error near its roots is absolute.
    const double slack =
        width(operand) * width(operand) + (op == Op::kLgamma ? kFunctionUnits * epsilon_of(arithmetic_type(type)) : 0);
    if (slack > 0) result = hull(point({.real = result.low.real - slack}), point({.real = result.high.real + slack}));
  }
  if (is_narrow_float(precision) && has_short_form(op)) return widened(result, precision, 1);
  if (info(op).cost >= kCheapestFunction) return widened(result, type, is_narrow_float(type) ? 1 : kFunctionUnits);
  // An FMA skips the rounding of a product, and f64 has no wider type to show that in.
  return op == Op::kMul && type == DType::kF64 ? widened(result, type, 1) : result;
}

}  // namespace

bool Interval::is_point() const { return !before(low, high); }

bool Interval::contains(Element element) const {
  if (std::isnan(element.real)) return is_nan(*this) || is_anything(*this, DType::kF64);
  return low.real <= element.real && element.real <= high.real && low.integer <= element.integer &&
         element.integer <= high.integer;
}

Interval anything(DType type) {
  if (is_float(type)) return {{.real = -kInfinity}, {.real = kInfinity}};
  if (type == DType::kBool || type == DType::kU8) return {{}, {.integer = type == DType::kBool ? 1 : 255}};
  const int64_t largest = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(type));
  return {{.integer = -largest - 1}, {.integer = largest}};
}

bool is_anything(const Interval& interval, DType type) {
  const Interval whole = anything(type);
  return !is_nan(interval) && !before(whole.low, interval.low) && !before(interval.high, whole.high);
}

Interval hull(const Interval& a, const Interval& b) {
  if (is_nan(a) != is_nan(b)) return anything(DType::kF64);
  return {std::min(a.low, b.low, before), std::max(a.high, b.high, before)};
}

Interval widened(const Interval& interval, DType type, double units) {
  // The error is relative, so no end crosses zero.
  const double least = type == DType::kF64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  auto moved = [&](double end, double direction) -> Element {
    if (end == 0 || !std::isfinite(end)) return {.real = end};
    const double result = end + direction * units * epsilon_of(type) * std::max(std::fabs(end), least);
    return {.real = std::signbit(result) == std::signbit(end) ? result : std::copysign(0.0, end)};
  };
  return {moved(interval.low.real, -1), moved(interval.high.real, 1)};
}

Interval with_rounding(const Interval& interval, DType type) {
  return is_float(type) ? hull(interval, converted(interval, DType::kF64, type)) : interval;
}

Interval converted(const Interval& interval, DType from, DType to) {
  if (is_float(from)) from = DType::kF64;
  if (from == to) return interval;
  if (interval.is_point()) return point(convert(interval.low, from, to));
  if (is_anything(interval, DType::kF64)) return anything(to);
  if (!is_float(to) && to != DType::kBool) {
    const bool may_wrap =
        is_float(from) ? std::trunc(interval.low.real) != std::trunc(interval.high.real) : promote(from, to) != to;
    if (may_wrap) return anything(to);
  }
  Interval result = point(convert(interval.low, from, to));
  for (Element probe : probes(interval)) result = hull(result, point(convert(probe, from, to)));
  return result;
}

// The bits are in the floats' order, or its reverse, on each side of zero. Those of a NaN are open.
Interval reinterpreted(const Interval& interval, Op op) {
  const Interval result = hull(point(reinterpret(op, interval.low)), point(reinterpret(op, interval.high)));
  const bool crosses_zero = before(interval.low, {}) != before(interval.high, {});
  return crosses_zero || is_nan(interval) ? anything(op == Op::kToBits ? DType::kI32 : DType::kF32) : result;
}

Interval bound_pointwise(Op op, DType type, const std::array<Interval, 3>& operands, DType precision) {
  const DType arithmetic = arithmetic_type(type);
  if (!std::ranges::all_of(operands, &Interval::is_point) && escapes_probes(op, type, operands[0], operands[1])) {
    return info(op).rule == TypeRule::kCompare ? converted(anything(DType::kBool), DType::kBool, arithmetic)
                                               : anything(arithmetic);
  }
  std::optional<Interval> result;
  auto include = [&](Element element) { result = result ? hull(*result, point(element)) : point(element); };
  const auto seconds = probes(operands[1]);
  const auto thirds = probes(operands[2]);
  for (Element first : probes(operands[0])) {
    for (Element second : seconds) {
      for (Element third : thirds) {
        include(apply_pointwise(op, arithmetic, {first, second, third}));
        if (arithmetic == DType::kF32) include(apply_pointwise(op, DType::kF64, {first, second, third}));
      }
    }
  }
  return is_float(type) ? with_function_error(*result, op, type, precision, operands[0]) : *result;
}

}  // namespace fuser
