#include "scheduler/places.h"

#include <algorithm>

namespace fuser {
namespace {

// A mask that holds at this share of the points saves little traffic, and keeps its loads out of shared memory.
constexpr double kMostlyTrue = 0.8;

}  // namespace

Place Places::at(Position position, ValueId mask) {
  return &places_.try_emplace(std::pair(std::move(position), mask)).first->first;
}

bool Places::stays_within(const Index& index, Extent extent) const {
  const auto [low, high] = body_.algebra.range(index);
  return assume_at_most(0, low) && assume_at_most(high + 1, extent);
}

ValueId Places::restrict(ValueId mask, const Index& index) {
  const auto [entry, is_new] = masks_.try_emplace(std::pair(mask, index));
  if (is_new) entry->second = body_.restrict(mask, index);
  return entry->second;
}

double Places::share_of(ValueId mask) const { return mask == kNoValue ? 1 : shares_.at(mask); }

std::optional<ValueId> Places::within(ValueId mask, const Index& index, Extent extent) {
  auto is_outside = [&](const Index& form) {
    const auto [low, high] = body_.algebra.range(form);
    return assume_at_most(high, -1) || assume_at_most(extent, low);
  };
  if (extent == 0 || is_outside(index)) return std::nullopt;
  const Index real = resolved(index);
  if (real != index && is_outside(real)) return std::nullopt;
  const ValueId inside = restrict(restrict(mask, real), real * -1 + (extent - 1));
  const auto [low, high] = body_.algebra.range(real);
  const int64_t kept = std::min(high.hint() + 1, extent.hint()) - std::max<int64_t>(low.hint(), 0);
  const double share = share_of(mask) * static_cast<double>(kept) / static_cast<double>(high.hint() - low.hint() + 1);
  shares_.try_emplace(inside, share);
  return inside;
}

Index Places::stand_in(const Index& index, Extent extent) {
  if (stays_within(index, extent)) return index;
  const Index real = resolved(index);
  const auto [entry, is_new] = stand_ins_.try_emplace(std::pair(real, extent));
  if (is_new) {
    entry->second = body_.algebra.variable(kMaxAxes, extent);
    meanings_.emplace(entry->second.terms[0].atom, real);
  }
  return entry->second;
}

Index Places::resolved(const Index& index) {
  if (body_.algebra.variables(index) >> kMaxAxes == 0) return index;
  Index sum{index.constant};
  for (const auto& [id, coefficient] : index.terms) {
    const Atom atom = body_.algebra[id];
    const Index part = atom.variables >> kMaxAxes == 0 ? Index{0, {{id, 1}}}
                       : atom.kind == Atom::Kind::kQuotient
                           ? body_.algebra.divide(resolved(atom.numerator), atom.divisor)
                           : meanings_.at(id);
    sum = sum + part * coefficient;
  }
  return sum;
}

Place Places::resolved(Place where) {
  if (meanings_.empty()) return where;
  Position position = where->first;
  for (Index& index : position) index = resolved(index);
  return at(std::move(position), where->second);
}

Place Places::inside(Place where, const Extents& shape) {
  Position position = resolved(where)->first;
  std::optional<ValueId> mask = kNoValue;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (!(mask = within(*mask, position[dim], shape[dim]))) return nullptr;
    position[dim] = stand_in(position[dim], shape[dim]);
  }
  return at(std::move(position), *mask);
}

bool Places::needs_mask(Place where, const Extents& shape, AxisSet all) const {
  const auto& [position, mask] = *where;
  uint32_t variables = 0;
  for (const Index& index : position) variables |= body_.algebra.variables(index);
  const uint32_t tested = body_.values[mask].variables;
  // The second is a part of a stack.
  const bool saves_traffic = (variables & tested) != 0 || (variables != 0 && (variables | tested) == all);
  if (saves_traffic && share_of(mask) < kMostlyTrue) return true;
  for (size_t dim = 0; dim < position.size(); ++dim) {
    if (!stays_within(position[dim], shape[dim])) return true;
  }
  return false;
}

}  // namespace fuser
