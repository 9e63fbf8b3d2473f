#include "runtime/size_table.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/scalar_math.h"

namespace fuser {

int SizeTable::append(int64_t value) {
  initial_.push_back(value);
  return static_cast<int>(initial_.size()) - 1;
}

int SizeTable::add(std::span<const Extent> extents) {
  const auto first = static_cast<int>(initial_.size());
  for (Extent extent : extents) {
    const int position = append(extent.hint());
    if (!extent.is_constant()) wanted_.emplace_back(position, extent);
  }
  return first;
}

int SizeTable::operate(Operation::Kind kind, int left, int right) {
  operations_.push_back({kind, append(0), left, right});
  return operations_.back().target;
}

int SizeTable::position_of_factor(const Symbols& symbols, int number) {
  const Symbols::Factor& factor = symbols.factors()[number];
  if (factor.dim >= 0) return first_dim_ + factor.dim;
  if (const auto known = factors_.find(number); known != factors_.end()) return known->second;
  const int numerator = position_of(factor.numerator);
  const int position = operate(Operation::Kind::kDivide, numerator, position_of(factor.divisor));
  return factors_[number] = position;
}

int SizeTable::position_of(Extent extent) {
  if (const auto known = positions_.find(extent); known != positions_.end()) return known->second;
  if (extent.is_constant()) return positions_[extent] = append(extent.hint());
  int sum = -1;
  for (const auto& [monomial, coefficient] : extent.formula()->terms) {
    int term = coefficient == 1 && !monomial.empty() ? -1 : position_of(coefficient);
    for (int factor : monomial) {
      const int value = position_of_factor(*extent.formula()->symbols, factor);
      term = term < 0 ? value : operate(Operation::Kind::kMultiply, term, value);
    }
    sum = sum < 0 ? term : operate(Operation::Kind::kAdd, sum, term);
  }
  return positions_[extent] = sum;
}

void SizeTable::finish(const Symbols& symbols) {
  dims_ = symbols.dims();
  first_dim_ = static_cast<int>(initial_.size());
  for (const Symbols::Dim& dim : dims_) {
    append(dim.extent.hint());
    is_constant_ = is_constant_ && dim.extent.is_constant();
  }
  for (const Guard& guard : symbols.guards()) {
    const int position = position_of(guard.extent);
    checks_.push_back({operations_.size(), position, guard});
  }
  for (const auto& [position, extent] : wanted_) copies_.emplace_back(position, position_of(extent));
  wanted_ = {};
  positions_ = {};
  factors_ = {};
}

bool SizeTable::compute(size_t first, size_t end, std::vector<int64_t>& array) const {
  bool overflows = false;
  for (const auto& [kind, target, left, right] : std::span(operations_).subspan(first, end - first)) {
    if (kind == Operation::Kind::kDivide) {
      array[target] = math::floor_divide(array[left], array[right]);
    } else if (kind == Operation::Kind::kAdd) {
      overflows |= __builtin_add_overflow(array[left], array[right], &array[target]);
    } else {
      overflows |= __builtin_mul_overflow(array[left], array[right], &array[target]);
    }
  }
  return !overflows;
}

size_t SizeTable::check(std::span<const int64_t> dims, std::vector<int64_t>& array) const {
  array.assign(initial_.begin(), initial_.end());
  std::ranges::copy(dims, array.begin() + first_dim_);
  size_t held = 0;
  size_t done = 0;
  for (const auto& [operations, position, guard] : checks_) {
    if (!compute(std::exchange(done, operations), operations, array) || !guard.holds(array[position])) break;
    ++held;
  }
  return held;
}

std::span<const int64_t> SizeTable::evaluate(std::span<const int64_t> dims, std::vector<int64_t>& storage) const {
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    if (dims_[dim].extent.is_constant() && dims_[dim].extent != dims[dim]) return {};
  }
  if (is_constant_) return initial_;
  if (check(dims, storage) < checks_.size()) return {};
  if (!compute(checks_.empty() ? 0 : checks_.back().operations, operations_.size(), storage)) return {};
  for (const auto& [to, from] : copies_) storage[to] = storage[from];
  return storage;
}

std::string SizeTable::failed_guard(std::span<const int64_t> dims) const {
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const auto& [name, extent] = dims_[dim];
    if (extent.is_constant() && extent != dims[dim]) return fmt::format("{} == {}", name, extent.hint());
  }
  std::vector<int64_t> array;
  const size_t held = check(dims, array);
  return held == checks_.size() ? "" : checks_[held].guard.text();
}

}  // namespace fuser
