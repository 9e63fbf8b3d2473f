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

// Of floats in any order, as far as they have been added.
class Sum {
 public:
  explicit Sum(DType type) : type_(type) {}

  void add(const Interval& element) {
    auto finite = [](double end) { return std::isfinite(end) ? std::fabs(end) : 0; };
    ++count_;
    low_ += element.low.real;
    high_ += element.high.real;
    reach_ += std::max(finite(element.low.real), finite(element.high.real));
    const double value = element.low.real;
    if (value == 0 || !std::isfinite(value)) return;
    exact_ += value;
    magnitude_ += std::fabs(value);
    running_ = type_ == DType::kF64 ? running_ + value : static_cast<float>(running_ + value);
    if (std::isfinite(running_)) worst_ = std::max(worst_, std::fabs(running_ - exact_) / magnitude_);
  }

  // As a share of the sum of magnitudes: that of a tree, and twice the worst that a plain loop has shown on its way.
  double error() const { return epsilon_of(type_) * std::log2(count_ + 1) + 2 * static_cast<double>(worst_); }

  Interval bound() const {
    return reach_ > largest(type_) ? anything(type_) : between(low_ - error() * reach_, high_ + error() * reach_);
  }

 private:
  DType type_;
  double count_ = 0;
  long double low_ = 0;
  long double high_ = 0;
  long double reach_ = 0;
  // Of a plain loop over the low ends.
  long double exact_ = 0;
  long double magnitude_ = 0;
  long double worst_ = 0;
  double running_ = 0;
};

class Product {
 public:
  explicit Product(DType type) : type_(type) {}

  void add(const Interval& element) {
    const auto [least, most] = std::minmax({std::fabs(element.low.real), std::fabs(element.high.real)});
    if (std::isfinite(most) && most > 1) growth_ += std::log2(most);
    if (least > 0 && least < 1) decay_ -= std::log2(least);
    total_ = bound_pointwise(Op::kMul, DType::kF64, {total_, element});
    ++count_;
  }

  // In some order the large factors come together, or the small ones.
  Interval bound() const {
    if (std::max(growth_, decay_) > std::log2(largest(type_)) - 2) return anything(type_);
    return widened(total_, type_, count_);
  }

 private:
  DType type_;
  double count_ = 0;
  double growth_ = 0;
  double decay_ = 0;
  Interval total_ = between(1, 1);
};

template <class Total>
Total over(Row row, DType type) {
  Total total(type);
  for (const Interval& element : row) total.add(element);
  return total;
}

template <class Total>
void to_prefixes(std::span<Interval> row, DType type) {
  Total total(type);
  for (Interval& element : row) {
    total.add(element);
    element = total.bound();
  }
}

Interval variance(Row row, DType type, double correction) {
  const auto count = static_cast<double>(row.size());
  long double mean = 0;
  for (const Interval& element : row) mean += static_cast<long double>(element.low.real) / count;
  // The root of the sum of squares moves by no more than the row does. The running mean's error counts as such a move.
  const double error = over<Sum>(row, type).error();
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
      return is_float(type) ? over<Sum>(row, type).bound() : fold(Op::kAdd, type, {}, row);
    case Op::kProd:
    case Op::kAll:
      return is_float(type) ? over<Product>(row, type).bound() : fold(Op::kMul, type, one, row);
    case Op::kMean:
      return bound_pointwise(Op::kDiv, type, {over<Sum>(row, type).bound(), between(count, count)});
    case Op::kVar:
      return variance(row, type, to_double(node.attributes.number(Key::kCorrection, Extent(1))));
    case Op::kAmax:
    case Op::kAmin:
      return fold(node.op == Op::kAmax ? Op::kMaximum : Op::kMinimum, type, row.front(), row);
    default:
      return best_position(row, node.op == Op::kArgmax);
  }
}

void bound_scan(const Node& node, std::span<Interval> row) {
  const DType type = arithmetic_type(node.operand_type);
  const bool adds = node.op == Op::kCumsum;
  if (is_float(type)) return adds ? to_prefixes<Sum>(row, type) : to_prefixes<Product>(row, type);
  for (size_t at = 1; at < row.size(); ++at)
    row[at] = bound_pointwise(adds ? Op::kAdd : Op::kMul, type, {row[at - 1], row[at]});
}

}  // namespace fuser
