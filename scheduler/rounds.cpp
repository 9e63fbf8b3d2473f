#include "scheduler/rounds.h"

#include <algorithm>
#include <array>
#include <utility>

#include "scheduler/cost.h"
#include "scheduler/recompute.h"
#include "scheduler/refit.h"

namespace fuser {
namespace {

// A reader of a tensor is paired with this many of the readers before it, so that a wide fan-out costs no more.
constexpr int kSiblings = 2;
// A kernel is short if it takes less than this many times an idle one.
constexpr double kShortFactor = 2;

// Each group with its producers, and with the readers before it of what it reads.
std::vector<Pair> list_pairs(const Groups& groups, std::span<const GroupId> order) {
  struct Reader {
    GroupId group = kNoGroup;
    NodeId node = kNoNode;
  };
  std::vector<std::array<Reader, kSiblings>> latest_readers(groups.graph().size());
  std::vector<GroupId> paired_with(groups.size(), kNoGroup);
  std::vector<Pair> pairs;
  pairs.reserve(2 * order.size());
  for (GroupId id : order) {
    auto add = [&](GroupId first, Edge names) {
      if (std::exchange(paired_with[first], id) != id) pairs.push_back({first, id, names});
    };
    groups.for_each_predecessor(id, [&](GroupId other, Edge edge) {
      if (!groups.is_library_order(edge)) add(other, edge);
    });
    const Summary& summary = groups[id].summary;
    for (const Read& read : summary.reads) {
      if (!pairs_readers(groups.graph(), summary, read)) continue;
      auto& readers = latest_readers[read.node];
      for (const Reader& reader : readers) {
        if (reader.group != kNoGroup) add(reader.group, {reader.node, read.reader, Edge::Kind::kSibling});
      }
      std::shift_right(readers.begin(), readers.end(), 1);
      readers.front() = {id, read.reader};
    }
  }
  return pairs;
}

// Of two that save the same, the one that keeps a value in registers goes first.
void rank(std::vector<Pair>& candidates) {
  std::ranges::stable_sort(candidates, {}, [](const Pair& pair) {
    return std::pair(-pair.saving_us, pair.names.kind == Edge::Kind::kSibling);
  });
}

class Rounds {
 public:
  Rounds(Groups& groups, const ScheduleOptions& options, Observer* observer)
      : groups_(groups), graph_(groups.graph()), options_(options), observer_(observer) {}

  FusionResult run() {
    if (!options_.fuse) return leave_apart();
    if (options_.rounds < 2) refuse("the scheduler needs at least 2 rounds, not {}", options_.rounds);
    recompute_misplaced_reads();
    result_.nodes = count_ = groups_.alive();
    while (result_.packing.packs.empty() && count_ > 0) run_round(&Rounds::fuse);
    if (result_.rounds.empty() || result_.rounds.back().after < result_.rounds.back().before)
      run_round(&Rounds::repeat_refusals);
    tell(&Observer::completed);
    return std::move(result_);
  }

 private:
  template <class Event, class... Args>
  void tell([[maybe_unused]] Event event, [[maybe_unused]] const Args&... args) const {
#ifndef FUSER_WITHOUT_FUSION_LOG  // for measuring what these calls cost
    if (observer_ != nullptr) (observer_->*event)(args...);
#endif
  }

  int round() const { return static_cast<int>(result_.rounds.size()) + 1; }

  FusionResult leave_apart() {
    result_.nodes = groups_.alive();
    order_ = groups_.in_order();
    make_plans();
    result_.packing = pack_nothing(groups_, order_);
    for (const Pair& pair : list_pairs(groups_, order_)) {
      const auto rejection = check_kinds(graph_, groups_[pair.first].summary, groups_[pair.second].summary);
      result_.refusals.push_back({pair, rejection.value_or(Rejection{Reason::kFusionOff})});
    }
    return std::move(result_);
  }

  void run_round(void (Rounds::*work)()) {
    const int before = count_;
    tell(&Observer::round_started, round(), before);
    (this->*work)();
    result_.rounds.push_back({before, count_});
    tell(&Observer::round_ended, result_.rounds.back());
  }

  void fuse() {
    order_ = groups_.in_order();
    groups_.index_spine(order_);
    const bool must_pack = round() == options_.rounds - 1;
    refits_ = false;
    std::vector<Pair> candidates = evaluate_pairs(must_pack);
    // Refitted statistics can join nothing else, so they wait until nothing else is left.
    if (candidates.empty() && !must_pack) candidates = evaluate_refits();
    tell(&Observer::rejected, result_.refusals);
    if (!candidates.empty()) return merge(std::move(candidates));
    if (must_pack || !recompute()) pack();
  }

  void repeat_refusals() {
    tell(&Observer::rejected, result_.refusals);
    tell(&Observer::listed, std::span<const Pair>());
  }

  std::vector<Pair> evaluate_pairs(bool out_of_rounds) {
    std::vector<Pair> candidates;
    std::vector<Pair> pairs = list_pairs(groups_, order_);
    candidates.reserve(pairs.size());
    result_.refusals.clear();
    result_.refusals.reserve(pairs.size());
    for (Pair& pair : pairs) {
      const auto outcome = evaluate(groups_, pair.first, pair.second, options_.force);
      if (const auto* rejection = std::get_if<Rejection>(&outcome)) {
        result_.refusals.push_back({pair, *rejection});
      } else if (out_of_rounds) {
        result_.refusals.push_back({pair, {Reason::kRoundLimit, {int64_t{options_.rounds}}}});
      } else {
        pair.saving_us = std::get<Fusion>(outcome).saving_us;
        candidates.push_back(pair);
      }
    }
    return candidates;
  }

  // In a round of refits, a pair whose spaces do not match has a second chance.
  std::variant<Fusion, Rejection> reconsider(const Pair& pair, const Rejection& rejection) {
    const bool mismatch = rejection.reason == Reason::kIndexMismatch || rejection.reason == Reason::kShapeMismatch;
    if (!refits_ || !mismatch) return rejection;
    const auto refit = refit_statistics(groups_, pair.first, pair.second);
    if (!refit) return rejection;
    auto outcome = (options_.force ? merge_summaries : can_fuse)(groups_.context(), refit->first, refit->second);
    const auto* other = std::get_if<Rejection>(&outcome);
    return other == nullptr || other->reason == Reason::kUnprofitable ? outcome : rejection;
  }

  std::vector<Pair> evaluate_refits() {
    refits_ = true;
    std::vector<Pair> candidates;
    std::vector<Refusal> left;
    for (auto [pair, rejection] : result_.refusals) {
      const auto outcome = reconsider(pair, rejection);
      if (const auto* fusion = std::get_if<Fusion>(&outcome)) {
        pair.saving_us = fusion->saving_us;
        candidates.push_back(pair);
      } else {
        left.push_back({pair, std::get<Rejection>(outcome)});
      }
    }
    result_.refusals = std::move(left);
    return candidates;
  }

  // Such a merge saves little, and may bar a better one. Two short kernels may come to stand between two long ones,
  // and what is reduced to one number can no longer join a kernel that has a row for each of its elements.
  bool waits(const Pair& pair) {
    const Summary& first = groups_[groups_.find(pair.first)].summary;
    const Summary& second = groups_[groups_.find(pair.second)].summary;
    if (std::max(first.predicted_us, second.predicted_us) < kShortFactor * groups_.context().idle_us) return true;
    return first.space.reductions.empty() && !second.space.reductions.empty() &&
           second.space.reductions[0].axes.empty();
  }

  void merge(std::vector<Pair> candidates) {
    rank(candidates);
    tell(&Observer::listed, candidates);
    std::vector<const Pair*> waiting;
    for (const Pair& pair : candidates) waits(pair) ? waiting.push_back(&pair) : try_merging(pair);
    for (const Pair* pair : waiting) try_merging(*pair);
    count_ = groups_.alive();
  }

  // The pair is checked again, as what has become of its two sides.
  void try_merging(const Pair& listed) {
    Pair pair{groups_.find(listed.first), groups_.find(listed.second), listed.names};
    if (pair.first == pair.second) return;
    if (groups_.precedes(pair.second, pair.first)) std::swap(pair.first, pair.second);
    auto outcome = evaluate(groups_, pair.first, pair.second, options_.force);
    if (const auto* rejection = std::get_if<Rejection>(&outcome)) outcome = reconsider(pair, *rejection);
    if (auto* fusion = std::get_if<Fusion>(&outcome)) {
      pair.saving_us = fusion->saving_us;
      groups_.merge(pair.first, pair.second, std::move(fusion->merged));
      tell(&Observer::joined, Joining::kMerged, pair);
    } else {
      tell(&Observer::rejected, std::array{Refusal{pair, std::get<Rejection>(outcome)}});
    }
  }

  void apply(GroupId id, std::optional<Recomputation> recomputation) {
    if (!recomputation) return;
    groups_.replace(id, std::move(recomputation->members), std::move(recomputation->summary));
    for (const Pair& pair : recomputation->pairs) tell(&Observer::joined, Joining::kRecomputed, pair);
  }

  // A value that is read through a slice, a pad or a gather can never stay in a register, but what it is made of may.
  void recompute_misplaced_reads() {
    std::vector<NodeId> misplaced;
    for (GroupId id = groups_.size(); id-- > 0;) {
      if (!groups_.is_alive(id)) continue;
      misplaced.clear();
      for (const Read& read : groups_[id].summary.reads) {
        if (!read.aligned) misplaced.push_back(read.node);
      }
      for (auto value = misplaced.rbegin(); value != misplaced.rend(); ++value)
        apply(id, plan_early_recomputation(groups_, id, *value));
    }
  }

  // A kernel takes all its values at once, when the best of them has its turn.
  bool recompute() {
    std::vector<Pair> candidates;
    for (GroupId id : order_) {
      if (const auto recomputation = plan_recomputation(groups_, id))
        candidates.insert(candidates.end(), recomputation->pairs.begin(), recomputation->pairs.end());
    }
    if (candidates.empty()) return false;
    rank(candidates);
    tell(&Observer::listed, candidates);
    std::vector<bool> done(groups_.size());
    for (const Pair& pair : candidates) {
      if (done[pair.second] || !groups_.is_alive(pair.second)) continue;
      done[pair.second] = true;
      apply(pair.second, plan_recomputation(groups_, pair.second));
    }
    count_ = groups_.alive();
    return true;
  }

  // For each kernel, whether another lies equally deep in the graph, and so is likely to share its launch.
  std::vector<bool> find_peers() const {
    const std::vector<int> depths = depths_of(groups_, order_);
    std::vector<int> kernels(order_.size() + 1);
    for (GroupId id : order_) {
      if (groups_[id].summary.kind == Step::Kind::kKernel) ++kernels[depths[id]];
    }
    std::vector<bool> has_peer(groups_.size());
    for (GroupId id : order_) has_peer[id] = depths[id] >= 0 && kernels[depths[id]] > 1;
    return has_peer;
  }

  void make_plans() {
    std::vector<bool> in_memory(graph_.size());
    for (GroupId id : order_) {
      for (const Anchor& write : groups_[id].summary.space.writes) in_memory[write.node] = true;
    }
    const std::vector<Numerics> numerics = decide_numerics(graph_, in_memory);
    std::vector<NodeId> misaligned;
    for (int position : options_.misaligned_inputs) misaligned.push_back(graph_.inputs()[position]);
    const std::vector<bool> has_peer = find_peers();
    result_.plans.resize(groups_.size());
    for (GroupId id : order_) {
      if (groups_[id].summary.kind != Step::Kind::kKernel) continue;
      const PlanContext context{graph_, groups_.context().gpu, numerics, misaligned, has_peer[id]};
      result_.plans[id] =
          std::make_shared<Plan>(make_plan(context, groups_.sorted_members(id), groups_[id].summary.space));
    }
  }

  void pack() {
    make_plans();
    const Packing& packing = result_.packing = pack_groups(groups_, order_, result_.plans);
    std::vector<Pair> packed;
    std::vector<GroupId> pack_of(groups_.size());
    for (const Pack& pack : packing.packs) {
      const double saving = groups_[pack[0]].summary.kind == Step::Kind::kHost ? kHostOperationUs : kLaunchUs;
      for (GroupId id : pack) {
        pack_of[id] = pack[0];
        if (id != pack[0]) packed.push_back({pack[0], id, groups_.sibling_edge(pack[0], id), saving});
      }
    }
    tell(&Observer::rejected, packing.refusals);
    tell(&Observer::listed, packed);
    for (const Pair& pair : packed) tell(&Observer::joined, Joining::kPacked, pair);
    std::erase_if(result_.refusals,
                  [&](const Refusal& refusal) { return pack_of[refusal.pair.first] == pack_of[refusal.pair.second]; });
    count_ = static_cast<int>(packing.packs.size());
  }

  Groups& groups_;
  const Graph& graph_;
  const ScheduleOptions& options_;
  Observer* observer_;
  FusionResult result_{};
  int count_ = 0;
  bool refits_ = false;         // in this round
  std::vector<GroupId> order_;  // at the start of the round
};

}  // namespace

std::string_view name_of(Joining how) {
  constexpr std::array<std::string_view, 3> kNames = {"merged", "recomputed", "packed"};
  return kNames[std::to_underlying(how)];
}

FusionResult run_rounds(Groups& groups, const ScheduleOptions& options, Observer* observer) {
  return Rounds(groups, options, observer).run();
}

std::variant<Fusion, Rejection> evaluate(Groups& groups, GroupId first, GroupId second, bool force) {
  if (auto rejection = check_kinds(groups.graph(), groups[first].summary, groups[second].summary)) return *rejection;
  if (const auto third = groups.between(first, second)) return Rejection{Reason::kCycle, {Rejection::Named{*third}}};
  return (force ? merge_summaries : can_fuse)(groups.context(), groups[first].summary, groups[second].summary);
}

bool pairs_readers(const Graph& graph, const Summary& summary, const Read& read) {
  return read.aligned && set_of(read.axes) == summary.space.all() && !graph[read.node].device.is_host();
}

}  // namespace fuser
