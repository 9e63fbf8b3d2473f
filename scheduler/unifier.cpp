#include "scheduler/unifier.h"

#include <algorithm>

namespace fuser {

Unifier::Unifier(const Extents& first, const Extents& second)
    : first_count_(static_cast<int>(first.size())), second_count_(static_cast<int>(second.size())) {
  for (Extent extent : first) axes_.push_back({extent, kFirst});
  for (Extent extent : second) axes_.push_back({extent, kSecond});
}

void Unifier::append_leaves(int axis, Leaves& leaves) const {
  if (axes_[axis].outer < 0) return leaves.push_back(axis);
  append_leaves(axes_[axis].outer, leaves);
  if (axes_[axis].inner >= 0) append_leaves(axes_[axis].inner, leaves);
}

Unifier::Leaves Unifier::leaves_of(const Axes& axes, Side side) const {
  Leaves leaves;
  for (int axis : axes) append_leaves(side == kFirst ? axis : first_count_ + axis, leaves);
  return leaves;
}

Unifier::Leaves Unifier::leftovers(Side side) const {
  Leaves all;
  const int start = side == kFirst ? 0 : first_count_;
  for (int axis = start; axis < start + (side == kFirst ? first_count_ : second_count_); ++axis)
    append_leaves(axis, all);
  all.erase(std::remove_if(all.begin(), all.end(), [&](int axis) { return axes_[axis].side == kBoth; }), all.end());
  return all;
}

bool Unifier::match(const Axes& first, const Axes& second) {
  return match_leaves(leaves_of(first, kFirst), leaves_of(second, kSecond));
}

bool Unifier::match_leaves(Leaves first, Leaves second) {
  while (!first.empty() && !second.empty()) {
    const int left = first.back();
    const int right = second.back();
    if (left != right) {
      if (axes_[left].side == kBoth || axes_[right].side == kBoth) return false;
      if (!assume_equal(axes_[left].extent, axes_[right].extent)) {
        const bool left_longer = axes_[left].extent.hint() > axes_[right].extent.hint();
        Leaves& longer = left_longer ? first : second;
        const Axis whole = axes_[longer.back()];
        const Extent inner = axes_[left_longer ? right : left].extent;
        const auto outer = exact_div(whole.extent, inner);
        if (!outer) return false;
        const auto added = static_cast<int>(axes_.size());
        axes_[longer.back()].outer = added;
        axes_[longer.back()].inner = added + 1;
        axes_.push_back({*outer, whole.side});
        axes_.push_back({inner, whole.side});
        longer.back() = added;
        longer.push_back(added + 1);
        continue;
      }
      axes_[right].outer = left;
      axes_[left].side = kBoth;
    }
    first.pop_back();
    second.pop_back();
  }
  return first.empty() && second.empty();
}

bool Unifier::close() {
  const Leaves first = leftovers(kFirst);
  const Leaves second = leftovers(kSecond);
  if (!first.empty() && !second.empty() && !match_leaves(first, second)) return false;
  Leaves all;
  const bool first_covers = !has_leftovers(kSecond);
  const int start = first_covers ? 0 : first_count_;
  for (int axis = start; axis < start + (first_covers ? first_count_ : second_count_); ++axis) append_leaves(axis, all);
  for (int axis : all) {
    axes_[axis].number = static_cast<int>(extents_.size());
    extents_.push_back(axes_[axis].extent);
  }
  for (int axis = 0; axis < first_count_ + second_count_; ++axis) {
    const Axis* same = &axes_[axis];
    if (same->outer >= 0 && same->inner < 0) same = &axes_[same->outer];
    const bool is_first = axis < first_count_;
    if (same->outer >= 0 || same->number != (is_first ? axis : axis - first_count_))
      renumbered_ |= is_first ? kFirst : kSecond;
  }
  return std::ssize(extents_) <= kMaxAxes;
}

Axes Unifier::translate(const Axes& axes, Side side) const {
  if ((renumbered_ & side) == 0) return axes;
  Axes translated;
  for (int axis : leaves_of(axes, side)) translated.push_back(axes_[axis].number);
  return translated;
}

}  // namespace fuser
