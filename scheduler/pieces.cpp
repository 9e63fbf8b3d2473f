#include "scheduler/pieces.h"

#include <algorithm>
#include <utility>

#include "ir/inference.h"
#include "scheduler/cost.h"
#include "scheduler/cuts.h"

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
// The compiler folds the tests for a part where the lanes of a vector decide them, which the cost model does not see.
constexpr double kMostUnrolledShare = 0.85;
constexpr int kMostUnrolledValues = 2000;

size_t count_varying_lengths(const Cuts& ends) {
  absl::flat_hash_set<Extent> lengths;
  Extent start = 0;
  for (Extent end : ends) {
    if (const Extent length = end - std::exchange(start, end); !length.is_constant()) lengths.insert(length);
  }
  return lengths.size();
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

// `body` is that of the whole space.
std::optional<Plan> plan_pieces(const PlanContext& context, std::span<const NodeId> members, const Space& space,
                                const Body& body, std::span<const Cuts> cuts, PiecePlanner plan_piece) {
  auto is_whole = [&](const Anchor& write) { return write.domain() == space.all(); };
  if (cuts.empty() || !std::ranges::all_of(space.writes, is_whole)) return std::nullopt;
  const auto axis = static_cast<int>(std::ranges::max_element(cuts, {}, &Cuts::size) - cuts.begin());
  const Cuts& ends = cuts[axis];
  // The mean bytes between two cuts, in the memory of the first result.
  const Store& store = body.stores[0];
  const int64_t run = std::abs(store.index.coefficient(axis).hint()) * size_of(body.buffers[store.buffer].dtype) *
                      ends.back().hint() / std::ssize(ends);
  if (ends.size() < 2 || run * std::ssize(ends) * std::ssize(ends) < kLeastWeightedRun) return std::nullopt;
  if (ends.size() > kMostVaryingPieces && count_varying_lengths(ends) > kMostVaryingPieces) return std::nullopt;

  Plan pieces{.in_pieces = true};
  Extent start = 0;
  for (Extent end : ends) {
    Piece piece = piece_between(space, axis, std::exchange(start, end), end);
    if (!fit_reductions(context.graph, members, piece.stretches, piece.space)) return std::nullopt;
    Plan plan = plan_piece(piece);
    if (!plan.scratch_bytes.empty()) return std::nullopt;
    pieces.in_pieces = pieces.in_pieces && plan.stages[0].mapping.shares_launches();
    pieces.bytes += plan.bytes;
    pieces.stages.push_back(std::move(plan.stages[0]));
  }
  return pieces.argument_words() <= kMaxArgumentWords ? std::optional(std::move(pieces)) : std::nullopt;
}

}  // namespace

Plan by_parts_if_faster(const PlanContext& context, std::span<const NodeId> members, const Space& given, Plan whole,
                        PiecePlanner plan_piece) {
  const Graph& graph = context.graph;
  const Gpu& gpu = context.gpu;
  const bool is_large = given.count(given.all()).hint() >= kLeastPoints || gpu.whim > 0;
  auto invites = [&](NodeId id) {
    return graph[id].op == Op::kCat && (is_large || graph[id].operands.size() > kFewParts);
  };
  auto may_float = [&](const Anchor& reduction) {
    return reduction.fit != Anchor::Fit::kExact && reduction.reduced == given.reductions[0].reduced;
  };
  if (!std::ranges::all_of(given.reductions, may_float) || std::ranges::none_of(members, invites)) return whole;

  Space space = given;
  const Body body = lower(graph, space, {.members = members, .numerics = context.numerics});
  const std::vector<Cuts> cuts = find_cuts(graph, body, space);
  Plan best = std::move(whole);
  if (auto pieces = plan_pieces(context, members, space, body, cuts, plan_piece)) {
    if (space.reductions.empty() ? is_faster(*pieces, best) : pieces->us(gpu) < best.us(gpu)) best = *std::move(pieces);
  }
  if (const auto piece = unroll_parts(space, cuts)) {
    Plan unrolled = plan_piece(*piece);
    const double best_us = best.us(gpu) - kLaunchUs * static_cast<double>(std::ssize(best.stages) - best.launches());
    const bool fits = std::ssize(unrolled.stages[0].body.values) <= kMostUnrolledValues &&
                      unrolled.argument_words() <= kMaxArgumentWords;
    if (fits && unrolled.us(gpu) < kMostUnrolledShare * best_us) return unrolled;
  }
  return best;
}

}  // namespace fuser
