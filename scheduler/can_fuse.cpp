#include "scheduler/can_fuse.h"

#include <algorithm>

#include "ir/inference.h"
#include "scheduler/cost.h"
#include "scheduler/matrix.h"
#include "scheduler/unifier.h"

namespace fuser {
namespace {

using Named = Rejection::Named;

constexpr int kMaxEstimatedPasses = 3;
// The planner has ways with several passes that an estimate does not see, and can still give each pass a launch.
constexpr double kPassesDoubt = 1.1;
// An estimate misses some of a plan's instructions, and so sees room that is not there. What a merge repeats at each
// point is charged beyond this many.
constexpr double kFreeInstructions = 12;

class Merger {
 public:
  Merger(const FusionContext& context, const Summary& first, const Summary& second)
      : context_(context),
        graph_(context.graph),
        first_(first),
        second_(second),
        unifier_(first.space.extents, second.space.extents) {}

  std::variant<Fusion, Rejection> run() {
    if (const auto rejection = match_axes()) return *rejection;
    Fusion fusion{{.kind = first_.kind,
                   .device = first_.device,
                   .space = {unifier_.extents()},
                   .operations = first_.operations + second_.operations,
                   .code = first_.code + second_.code,
                   .cat_parts = first_.cat_parts + second_.cat_parts,
                   .updates = first_.updates || second_.updates,
                   .masks = first_.masks || second_.masks,
                   .written_bytes = first_.written_bytes + second_.written_bytes}};
    Summary& merged = fusion.merged;
    add_reads(merged);
    if (const auto rejection = check_size(merged)) return *rejection;
    merged.space.writes.reserve(write_count());
    add_anchors(first_, Unifier::kFirst, merged);
    add_anchors(second_, Unifier::kSecond, merged);
    merged.unrolled = translated(first_.unrolled, Unifier::kFirst) | translated(second_.unrolled, Unifier::kSecond);
    add_instructions(first_, Unifier::kFirst, merged);
    add_instructions(second_, Unifier::kSecond, merged);
    std::ranges::sort(merged.space.reductions, {}, &Anchor::node);
    merged.passes = passes(merged);
    for (auto check : {&Merger::check_scatter, &Merger::check_stores, &Merger::check_reductions}) {
      if (const auto rejection = (this->*check)(merged)) return *rejection;
    }
    merged.predicted_us = predict_us(graph_, merged, context_.gpu);
    const double apart_us = first_.predicted_us + second_.predicted_us;
    if (merged.passes > 1 && merged.predicted_us < kPassesDoubt * apart_us)
      merged.predicted_us = std::min(merged.predicted_us, apart_us);
    const double repeated = merged.least_instructions() - first_.least_instructions() - second_.least_instructions();
    const double costly = std::max(repeated - kFreeInstructions * static_cast<double>(points(merged)), 0.0);
    fusion.saving_us = apart_us - merged.predicted_us - added_arithmetic_us(costly, context_.gpu);
    return fusion;
  }

 private:
  bool is_kernel() const { return first_.kind == Step::Kind::kKernel; }
  bool is_scatter(const Anchor& write) const { return is_kernel() && graph_[write.node].kind() == OpKind::kScatter; }
  static int64_t points(const Summary& summary) { return summary.space.count(summary.space.all()).hint(); }

  std::optional<Rejection> match_axes() {
    for (const Anchor& write : first_.space.writes) {
      const Read* read = second_.find_read(write.node);
      if (read == nullptr) continue;
      if (graph_[write.node].op == Op::kBarrier) return Rejection{Reason::kBarrier, {Named{write.node}}};
      if (is_scatter(write)) return Rejection{Reason::kScatter, {Named{write.node}}};
      // A mask could make a floating reduction's row differ from point to point.
      const bool stays = read->aligned && !(second_.masks && first_.space.floats());
      if (is_kernel() && (!stays || !unifier_.match(write.axes, read->axes)))
        return Rejection{Reason::kIndexMismatch, {Named{write.node}}};
      broadcasts_ |= set_of(read->axes) != second_.space.all();
    }
    if (!is_kernel()) return std::nullopt;
    for (const Anchor& write : second_.space.writes) {
      const NodeId target = second_.updates ? store_target(write) : kNoNode;
      const Read* read = target == kNoNode ? nullptr : first_.find_read(target);
      if (read != nullptr && (!read->aligned || !unifier_.match(read->axes, write.axes))) {
        return Rejection{Reason::kInPlaceHazard, {Named{target}}};
      }
    }
    match_shared_read();
    if (!unifier_.close()) return Rejection{Reason::kShapeMismatch, {points(first_), points(second_)}};
    return std::nullopt;
  }

  // The largest tensor that both read is then loaded once.
  void match_shared_read() {
    if (!unifier_.has_leftovers(Unifier::kFirst) || !unifier_.has_leftovers(Unifier::kSecond)) return;
    const Read* largest = nullptr;
    for (const Read& read : second_.reads) {
      const Read* twin = first_.find_read(read.node);
      if (twin != nullptr && twin->aligned && read.aligned && (largest == nullptr || read.bytes > largest->bytes))
        largest = &read;
    }
    Unifier trial = unifier_;
    if (largest != nullptr && trial.match(first_.find_read(largest->node)->axes, largest->axes)) unifier_ = trial;
  }

  NodeId store_target(const Anchor& write) const {
    return graph_[write.node].op == Op::kStore ? graph_[write.node].operands[0] : kNoNode;
  }

  void add_reads(Summary& merged) {
    merged.reads = first_.reads;
    for (Read& read : merged.reads) read.axes = unifier_.translate(read.axes, Unifier::kFirst);
    for (Read read : second_.reads) {
      if (first_.find_write(read.node) == nullptr) {
        read.axes = unifier_.translate(read.axes, Unifier::kSecond);
        merged.add_read(graph_, std::move(read));
      } else if (context_.is_only(read)) {
        unwritten_.push_back(read.node);
        merged.written_bytes -= graph_[read.node].type.bytes();
      }
    }
  }

  int64_t write_count() const {
    return std::ssize(first_.space.writes) + std::ssize(second_.space.writes) - std::ssize(unwritten_);
  }

  void add_anchors(const Summary& own, Unifier::Side side, Summary& merged) const {
    for (const Anchor& write : own.space.writes) {
      if (!std::ranges::binary_search(unwritten_, write.node))
        merged.space.writes.push_back({write.node, unifier_.translate(write.axes, side)});
    }
    for (const Anchor& reduction : own.space.reductions) {
      merged.space.reductions.push_back({reduction.node, unifier_.translate(reduction.axes, side),
                                         unifier_.translate(reduction.reduced, side), reduction.fit});
    }
  }

  AxisSet translated(AxisSet axes, Unifier::Side side) const {
    return axes == 0 ? 0 : set_of(unifier_.translate(axes_in(axes), side));
  }

  void add_instructions(const Summary& own, Unifier::Side side, Summary& merged) const {
    const AxisSet axes = points(own) == points(merged) ? merged.space.all() : translated(own.space.all(), side);
    const double times = axes == merged.space.all() ? 1 : repeats(own, axes, merged);
    const auto shared = static_cast<double>(merged.space.count(merged.unrolled & ~axes).hint());
    merged.instructions += own.instructions * times;
    merged.unrolled_instructions += own.unrolled_instructions * std::max(times / shared, 1.0);
  }

  // How many times as often a side's operations, which change along `axes`, run in the merged space.
  double repeats(const Summary& own, AxisSet axes, const Summary& merged) const {
    auto is_for_each_result = [&](const Anchor& reduction) { return set_of(reduction.axes) == axes; };
    if (std::ranges::any_of(merged.space.reductions, is_for_each_result)) return 1;
    return times_computed(graph_, merged.space, axes) / static_cast<double>(points(own));
  }

  int passes(const Summary& merged) const {
    if (merged.space.reductions.empty()) return 0;
    const int after_first = broadcasts_ && first_.passes > 0 ? 1 + std::max(second_.passes, 1) : 0;
    return std::min(std::max({first_.passes, second_.passes, after_first}), kMaxEstimatedPasses);
  }

  // Before the merged group has its anchors.
  std::optional<Rejection> check_size(const Summary& merged) const {
    const int64_t reductions = std::ssize(first_.space.reductions) + std::ssize(second_.space.reductions);
    const bool fits = merged.code <= kMaxCode && reductions <= kMaxReductions;
    if (fits && std::ssize(merged.reads) + write_count() <= kMaxTensors) return std::nullopt;
    auto read_tensors = [&](const Summary& summary) {
      return std::ranges::count_if(summary.reads,
                                   [&](const Read& read) { return graph_[read.node].device == merged.device; });
    };
    const int64_t tensors = read_tensors(merged) + write_count();
    // One operation may be over the limit by itself, and can still take in what adds no tensor.
    const int64_t most = std::max<int64_t>({kMaxTensors, read_tensors(first_) + std::ssize(first_.space.writes),
                                            read_tensors(second_) + std::ssize(second_.space.writes)});
    if (fits && tensors <= most) return std::nullopt;
    return Rejection{Reason::kTooLarge, {int64_t{merged.code}, tensors, reductions}};
  }

  std::optional<Rejection> check_scatter(const Summary& merged) const {
    if (!merged.updates) return std::nullopt;
    const Space& space = merged.space;
    int filled = 0;
    for (const Anchor& write : space.writes) {
      if (!is_scatter(write)) continue;
      // One that adds has no vectors, and one that keeps its order has a mapping of its own.
      const Node& node = graph_[write.node];
      const bool shares = node.op == Op::kScatter && has_any_order(node);
      const bool is_alone = space.writes.size() == 1 && space.reductions.empty() && write.domain() == space.all();
      if (!(shares || is_alone) || (needs_filling(graph_, write) && ++filled > 1))
        return Rejection{Reason::kScatter, {Named{write.node}}};
    }
    return std::nullopt;
  }

  // An input is updated in place only if each of its elements is read by the one thread that overwrites it.
  std::optional<Rejection> check_stores(const Summary& merged) const {
    if (!merged.updates) return std::nullopt;
    for (const Anchor& write : merged.space.writes) {
      const NodeId target = is_kernel() ? store_target(write) : kNoNode;
      const Read* read = target == kNoNode ? nullptr : merged.find_read(target);
      if (read != nullptr && (!read->aligned || read->axes != write.axes || write.domain() != merged.space.all())) {
        return Rejection{Reason::kInPlaceHazard, {Named{target}}};
      }
    }
    return std::nullopt;
  }

  std::optional<Rejection> check_reductions(const Summary& merged) const {
    const Anchor* misfit = merged.space.reductions.empty() ? nullptr : find_misfit(graph_, merged.space);
    if (misfit == nullptr) return std::nullopt;
    return Rejection{Reason::kReductionAxes, {Named{misfit->node}}};
  }

  const FusionContext& context_;
  const Graph& graph_;
  const Summary& first_;
  const Summary& second_;
  Unifier unifier_;
  absl::InlinedVector<NodeId, 8> unwritten_;  // what the first writes only for the second; sorted
  bool broadcasts_ = false;                   // the second reads a value of the first at several points
};

bool waits_for(const Graph& graph, const Summary& second, const Summary& first) {
  auto is_read = [&](const Anchor& write) { return second.find_read(write.node) != nullptr; };
  auto overwrites = [&](const Anchor& write) {
    return graph[write.node].op == Op::kStore && first.find_read(graph[write.node].operands[0]) != nullptr;
  };
  return std::ranges::any_of(first.space.writes, is_read) ||
         (second.updates && std::ranges::any_of(second.space.writes, overwrites));
}

}  // namespace

double idle_us(const Gpu& gpu) {
  const Work nothing;
  return launch_us(nothing, choose_mapping(nothing, gpu), gpu);
}

double packed_us(const FusionContext& context, double one_us, double other_us) {
  return std::max({one_us, other_us, one_us + other_us - context.idle_us});
}

std::optional<Rejection> check_kinds(const Graph& graph, const Summary& first, const Summary& second) {
  for (const Summary* summary : {&first, &second}) {
    if (summary->kind != Step::Kind::kLibrary) continue;
    const NodeId call = summary->space.writes[0].node;
    return Rejection{Reason::kExtern, {Named{call}, Rejection::Target{call}}};
  }
  if (first.device != second.device) return Rejection{Reason::kDeviceMismatch, {first.device, second.device}};
  for (const Summary* summary : {&first, &second}) {
    if (summary->kind != Step::Kind::kTransfer) continue;
    const NodeId copy = summary->space.writes[0].node;
    return Rejection{Reason::kTransfer, {Named{copy}, graph[graph[copy].operands[0]].device, summary->device}};
  }
  return std::nullopt;
}

std::variant<Fusion, Rejection> can_fuse(const FusionContext& context, const Summary& first, const Summary& second) {
  if (const auto rejection = check_kinds(context.graph, first, second)) return *rejection;
  auto outcome = merge_summaries(context, first, second);
  const auto* fusion = std::get_if<Fusion>(&outcome);
  if (fusion == nullptr) return outcome;
  const double apart_us = first.predicted_us + second.predicted_us;
  const double fused_us = apart_us - fusion->saving_us;
  if (fusion->saving_us < 0) return Rejection{Reason::kUnprofitable, {fused_us, apart_us}};
  // Independent kernels can share a launch without fusing, so they are not fused at the price of another launch.
  if (first.kind == Step::Kind::kKernel && !waits_for(context.graph, second, first)) {
    const double packed = packed_us(context, first.predicted_us, second.predicted_us);
    if (fused_us > packed + kLaunchUs / 2) return Rejection{Reason::kUnprofitable, {fused_us, packed}};
  }
  return outcome;
}

std::variant<Fusion, Rejection> merge_summaries(const FusionContext& context, const Summary& first,
                                                const Summary& second) {
  return Merger(context, first, second).run();
}

}  // namespace fuser
