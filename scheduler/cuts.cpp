#include "scheduler/cuts.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace fuser {
namespace {

constexpr int64_t kMostUnrolled = 64;

// Adds, for each axis, the places along it where a mask changes.
void add_cuts(const Body& body, ValueId mask, std::vector<Cuts>& cuts) {
  const Value& value = body.values[mask];
  for (ValueId operand : value.operands) add_cuts(body, operand, cuts);
  if (value.kind != Value::Kind::kCondition || value.index.terms.size() != 1) return;
  const auto& [atom, coefficient] = value.index.terms[0];
  if (body.algebra[atom].kind != Atom::Kind::kVariable || (coefficient != 1 && coefficient != -1)) return;
  Cuts& own = cuts[body.algebra[atom].source];
  const Extent cut = coefficient == 1 ? -value.index.constant : value.index.constant + 1;
  if (!std::ranges::contains(own, cut.hint(), &Extent::hint)) own.push_back(cut);
}

// By axis, a stretch in the units of that axis, or none for one that stays whole.
using Shortenings = std::vector<std::optional<Stretch>>;

Piece shorten(const Space& space, const Shortenings& shortenings) {
  Piece piece{space};
  for (const Anchor& write : space.writes) {
    Extent step = 1;  // the elements between two neighbours along the axis
    for (int axis : write.axes | std::views::reverse) {
      if (const auto& own = shortenings[axis])
        piece.stretches[write.node].push_back({own->start * step, own->length * step, own->period * step, own->count});
      step = step * space.extents[axis];
    }
  }
  for (const auto [axis, own] : std::views::enumerate(shortenings)) {
    if (own) piece.space.extents[axis] = own->length;
    if (own && own->length == 1) piece.dropped |= AxisSet{1} << axis;
  }
  piece.space.keep(space.all() & ~piece.dropped);
  return piece;
}

}  // namespace

std::vector<Cuts> find_cuts(const Graph& graph, const Body& body, const Space& space) {
  std::vector<Cuts> by_axis(space.extents.size());
  for (const Value& value : body.values) {
    if (value.op == Op::kWhere && graph[value.node].op == Op::kCat) add_cuts(body, value.operands[0], by_axis);
  }
  for (auto [cuts, extent] : std::views::zip(by_axis, space.extents)) {
    std::erase_if(cuts, [&](Extent cut) { return cut.hint() <= 0 || cut.hint() >= extent.hint(); });
    std::ranges::sort(cuts, {}, &Extent::hint);
    cuts.push_back(extent);
  }
  return by_axis;
}

Piece piece_between(const Space& space, int axis, Extent start, Extent end) {
  assume_at_most(start + 1, end);
  Shortenings shortenings(space.extents.size());
  shortenings[axis] = {start, assume_equal(end - start, 1) ? 1 : end - start, space.extents[axis]};
  return shorten(space, shortenings);
}

std::optional<Piece> unroll_parts(const Space& space, std::span<const Cuts> cuts) {
  if (!space.reductions.empty()) return std::nullopt;
  Axes axes = axes_in(space.all());
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return cuts[axis].size(); });
  Shortenings shortenings(space.extents.size());
  int64_t unrolled = 1;
  for (int axis : axes) {
    if (!std::ranges::all_of(cuts[axis], &Extent::is_constant)) continue;
    auto divisor = [](int64_t so_far, Extent cut) { return std::gcd(so_far, cut.hint()); };
    const int64_t length = std::ranges::fold_left(cuts[axis], int64_t{0}, divisor);
    const int64_t count = space.extents[axis].hint() / length;
    if (count == 1 || unrolled * count > kMostUnrolled) continue;
    unrolled *= count;
    shortenings[axis] = {0, length, space.extents[axis], static_cast<int>(count)};
  }
  return unrolled == 1 ? std::nullopt : std::optional(shorten(space, shortenings));
}

}  // namespace fuser
