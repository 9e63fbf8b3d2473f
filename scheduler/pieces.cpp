#include "scheduler/pieces.h"

#include <algorithm>

#include "ir/inference.h"

namespace fuser {
namespace {

// A kernel with fewer points and few parts takes no longer than its launch.
constexpr int64_t kLeastPoints = 1 << 16;
// Each piece writes runs of adjacent bytes. Short ones waste memory traffic, which only many parts outweigh: a run's
// bytes times the square of the pieces must reach this.
constexpr int64_t kLeastWeightedRun = 1024;
// Of a few pieces that read the same tensors. What they write in shorter vectors counts twice.
constexpr double kMostAddedTraffic = 1.05;
// The time to plan pieces whose lengths vary apart grows with the cube of their number.
constexpr size_t kMostVaryingPieces = 32;

using Cuts = std::vector<Extent>;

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

size_t count_varying_lengths(const Cuts& ends) {
  absl::flat_hash_set<Extent> lengths;
  Extent start = 0;
  for (Extent end : ends) {
    if (const Extent length = end - std::exchange(start, end); !length.is_constant()) lengths.insert(length);
  }
  return lengths.size();
}

// The elements of a write that lie between two neighbours along an axis.
Extent step_along(const Space& space, const Anchor& write, int axis) {
  return space.count(set_of(Axes(std::ranges::find(write.axes, axis) + 1, write.axes.end())));
}

// Lets a piece's reductions float, or drops them if it needs none. Returns false if its rows are too short for them.
bool fit_reductions(const Graph& graph, std::span<const NodeId> members, const Stretches& stretches, Space& piece) {
  if (piece.reductions.empty()) return true;
  LoweringRules rules{.members = members, .stretches = stretches};
  for (Anchor& reduction : piece.reductions) {
    rules.written.insert(reduction.node);
    reduction.fit = Anchor::Fit::kFloating;
  }
  Space without{piece.extents, piece.writes};
  const Body body = lower(graph, without, rules);
  bool needed = false;
  for (const Anchor& reduction : piece.reductions) {
    if (!std::ranges::contains(body.buffers, reduction.node, &Buffer::node)) continue;
    needed = true;
    const int64_t most = kMostTerms * piece.count(set_of(reduction.reduced)).hint();
    if (reduction.axes.empty() || reduction.reduced.empty() ||
        reduced_count(graph, graph[reduction.node]).hint() > most)
      return false;
  }
  if (!needed) piece.reductions.clear();
  return true;
}

bool is_faster(const Plan& pieces, const Plan& whole) {
  if (std::ssize(pieces.stages) > kFewParts) return true;
  const Work& all = whole.stages[0].work;
  double narrower_bytes = 0;
  for (const Stage& stage : pieces.stages) {
    const Work& work = stage.work;
    if (work.row_lanes * work.column_lanes < all.row_lanes * all.column_lanes) narrower_bytes += work.written_bytes;
  }
  return static_cast<double>(pieces.bytes) + narrower_bytes <= kMostAddedTraffic * static_cast<double>(whole.bytes);
}

}  // namespace

Plan in_pieces_if_faster(const PlanContext& context, std::span<const NodeId> members, const Space& given, Plan whole,
                         PiecePlanner plan_piece) {
  const Graph& graph = context.graph;
  const bool is_large = given.count(given.all()).hint() >= kLeastPoints || context.gpu.whim > 0;
  auto invites = [&](NodeId id) {
    return graph[id].op == Op::kCat && (is_large || graph[id].operands.size() > kFewParts);
  };
  auto is_whole = [&](const Anchor& write) { return write.domain() == given.all(); };
  auto may_float = [&](const Anchor& reduction) {
    return reduction.fit != Anchor::Fit::kExact && reduction.reduced == given.reductions[0].reduced;
  };
  if (!std::ranges::all_of(given.reductions, may_float) || std::ranges::none_of(members, invites) ||
      !std::ranges::all_of(given.writes, is_whole))
    return whole;

  Space space = given;
  const Body body = lower(graph, space, {.members = members, .numerics = context.numerics});
  std::vector<Cuts> by_axis(space.extents.size());
  for (const Value& value : body.values) {
    if (value.op == Op::kWhere && graph[value.node].op == Op::kCat) add_cuts(body, value.operands[0], by_axis);
  }
  const auto most = std::ranges::max_element(by_axis, {}, &Cuts::size);
  if (most == by_axis.end() || most->empty()) return whole;
  const auto axis = static_cast<int>(most - by_axis.begin());
  const Extent extent = space.extents[axis];
  Cuts& ends = *most;
  std::erase_if(ends, [&](Extent cut) { return cut.hint() <= 0 || cut.hint() >= extent.hint(); });
  std::ranges::sort(ends, {}, &Extent::hint);
  ends.push_back(extent);
  // The mean bytes between two cuts, in the memory of the first result.
  const Store& store = body.stores[0];
  const int64_t run = std::abs(store.index.coefficient(axis).hint()) * size_of(body.buffers[store.buffer].dtype) *
                      extent.hint() / std::ssize(ends);
  if (ends.size() < 2 || run * std::ssize(ends) * std::ssize(ends) < kLeastWeightedRun) return whole;

  if (ends.size() > kMostVaryingPieces && count_varying_lengths(ends) > kMostVaryingPieces) return whole;

  Plan pieces{.in_pieces = true};
  Extent start = 0;
  for (Extent end : ends) {
    Space piece = space;
    assume_at_most(start + 1, end);
    const Extent length = piece.extents[axis] = assume_equal(end - start, 1) ? 1 : end - start;
    if (length == 1) piece.keep(space.all() & ~(AxisSet{1} << axis));
    Stretches stretches;
    for (const Anchor& write : space.writes) {
      const Extent step = step_along(space, write, axis);
      stretches[write.node] = {start * step, length * step, extent * step};
    }
    if (!fit_reductions(graph, members, stretches, piece)) return whole;
    Plan plan = plan_piece(piece, stretches);
    if (!plan.scratch_bytes.empty()) return whole;
    pieces.in_pieces = pieces.in_pieces && plan.stages[0].mapping.shares_launches();
    pieces.bytes += plan.bytes;
    pieces.stages.push_back(std::move(plan.stages[0]));
    start = end;
  }
  const bool wins =
      space.reductions.empty() ? is_faster(pieces, whole) : pieces.us(context.gpu) < whole.us(context.gpu);
  return wins && pieces.argument_words() <= kMaxArgumentWords ? std::move(pieces) : std::move(whole);
}

}  // namespace fuser
