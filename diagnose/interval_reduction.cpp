#include <algorithm>
#include <cmath>
#include <limits>

#include "diagnose/interval.h"

namespace fuser {
namespace {

using Row = std::span<const Interval>;

Interval between(long double low, long double high) {
  const Element first{.real = static_cast<double>(low)};
  const Element last{.real = static_cast<double>(high)};
  return hull({first, first}, {last, last});
}

Interval fold(Op op, DType type, Interval total, Row row) {
  for (const Interval& element : row) total = bound_pointwise(op, type, {total, element});
  return total;
}

double largest(DType type) {
  return type == DType::kF64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
}

// The error of summing in `type`, in any order, as a share of the sum of magnitudes: that of a tree, and twice the
// worst that a plain loop shows on its way through this row.
double summation_error(Row row, DType type) {
  long double exact = 0;
  long double magnitude = 0;
  long double worst = 0;
  double running = 0;
  for (const Interval& element : row) {
    const double value = element.low.real;
    if (value == 0 || !std::isfinite(value)) continue;
    exact += value;
    magnitude += std::fabs(value);
    running = type == DType::kF64 ? running + value : static_cast<float>(running + value);
    if (std::isfinite(running)) worst = std::max(worst, std::fabs(running - exact) / magnitude);
  }
  return epsilon_of(type) * std::log2(static_cast<double>(row.size()) + 1) + 2 * static_cast<double>(worst);
}

Interval sum(Row row, DType type) {
  long double low = 0;
  long double high = 0;
  long double magnitude = 0;
  for (const Interval& element : row) {
    low += element.low.real;
    high += element.high.real;
    auto finite = [](double end) { return std::isfinite(end) ? std::fabs(end) : 0; };
    magnitude += std::max(finite(element.low.real), finite(element.high.real));
  }
  if (magnitude > largest(type)) return anything(type);
  const long double slack = summation_error(row, type) * magnitude;
  return between(low - slack, high + slack);
}

Interval product(Row row, DType type) {
  // In some order the large factors come together, or the small ones.
  double growth = 0;
  double decay = 0;
  for (const Interval& element : row) {
    const auto [least, most] = std::minmax({std::fabs(element.low.real), std::fabs(element.high.real)});
    if (std::isfinite(most) && most > 1) growth += std::log2(most);
    if (least > 0 && least < 1) decay -= std::log2(least);
  }
  if (std::max(growth, decay) > std::log2(largest(type)) - 2) return anything(type);
  return widened(fold(Op::kMul, DType::kF64, between(1, 1), row), type, static_cast<double>(row.size()));
}

Interval variance(Row row, DType type, double correction) {
  const auto count = static_cast<double>(row.size());
  long double mean = 0;
  for (const Interval& element : row) mean += static_cast<long double>(element.low.real) / count;
  // The root of the sum of squares moves by no more than the row does. The running mean's error counts as such a move.
  const double error = summation_error(row, type);
  long double squares = 0;
  long double moved = 0;
  for (const auto& [low, high] : row) {
    squares += (low.real - mean) * (low.real - mean);
    const long double move = high.real - low.real + error * std::fabs(mean);
    moved += move * move;
  }
  if (row.empty() || (std::isnan(squares) && std::ranges::all_of(row, &Interval::is_point))) return between(NAN, NAN);
  const long double least = std::max(std::sqrt(squares) - std::sqrt(moved), 0.0L);
  const long double most = std::sqrt(squares) + std::sqrt(moved);
  if (!(most * most < largest(type))) return anything(type);
  const double divisor = std::max(count - correction, 0.0);
  const double units = 4 + error / epsilon_of(type) + std::sqrt(count);
  return widened(between(least * least / divisor, most * most / divisor), type, units);
}

// The first NaN, or else the first of the best, unless another element could take its place.
Interval best_position(Row row, bool largest_wins) {
  auto beats = [&](Element a, Element b) {
    if (std::isnan(a.real) || std::isnan(b.real)) return !std::isnan(b.real);
    if (!largest_wins) std::swap(a, b);
    return a.real > b.real || a.integer > b.integer;
  };
  auto at_worst = [&](size_t index) { return largest_wins ? row[index].low : row[index].high; };
  auto at_best = [&](size_t index) { return largest_wins ? row[index].high : row[index].low; };
  size_t best = 0;
  for (size_t index = 1; index < row.size(); ++index) best = beats(at_worst(index), at_worst(best)) ? index : best;
  for (size_t index = 0; index < row.size(); ++index) {
    const bool rival = index < best ? !beats(at_worst(best), at_best(index)) : beats(at_best(index), at_worst(best));
    if (index != best && (rival || is_anything(row[index], DType::kF64))) return {{}, {.integer = std::ssize(row) - 1}};
  }
  const Element position{.integer = static_cast<int64_t>(best)};
  return {position, position};
}

}  // namespace

Interval bound_reduction(const Node& node, std::span<const Interval> row) {
  const DType type = arithmetic_type(node.operand_type);
  const Interval one = {{.integer = 1}, {.integer = 1}};
  const auto count = static_cast<double>(row.size());
  switch (node.op) {
    case Op::kSum:
    case Op::kAny:
      return is_float(type) ? sum(row, type) : fold(Op::kAdd, type, {}, row);
    case Op::kProd:
    case Op::kAll:
      return is_float(type) ? product(row, type) : fold(Op::kMul, type, one, row);
    case Op::kMean:
      return bound_pointwise(Op::kDiv, type, {sum(row, type), between(count, count)});
    case Op::kVar:
      return variance(row, type, to_double(node.attributes.number(Key::kCorrection, Extent(1))));
    case Op::kAmax:
    case Op::kAmin:
      return fold(node.op == Op::kAmax ? Op::kMaximum : Op::kMinimum, type, row.front(), row);
    default:
      return best_position(row, node.op == Op::kArgmax);
  }
}

}  // namespace fuser
