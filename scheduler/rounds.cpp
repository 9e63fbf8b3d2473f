#include "scheduler/rounds.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <tuple>

#include "logging/log.h"
#include "scheduler/cost.h"
#include "scheduler/recompute.h"

namespace fuser {
namespace {

constexpr int kMaxRounds = 10;
// A reader of a tensor is paired with this many of the readers before it, so that a wide fan-out costs no more.
constexpr int kSiblings = 2;

struct Pair {
  GroupId first;
  GroupId second;
  Edge names;
  double saving_us = 0;
};

class Rounds {
 public:
  Rounds(Groups& groups, const ScheduleOptions& options) : groups_(groups), graph_(groups.graph()), options_(options) {}

  FusionResult run() {
    if (options_.fuse) recompute_misplaced_reads();
    result_.nodes = count_ = groups_.alive();
    if (!options_.fuse) {
      make_plans();
      for (GroupId id : groups_.in_order()) result_.packs.push_back({id});
      return std::move(result_);
    }
    while (run_round()) {
    }
    FUSER_LOG(kFusion, kNormal, "", fmt::format("===== fusion complete ({} iterations) =====", result_.rounds.size()));
    return std::move(result_);
  }

 private:
  const std::string& name(NodeId node) const { return graph_[node].name; }
  NodeId name_node(GroupId id) const { return groups_[id].summary.space.writes.front().node; }
  int64_t round() const { return std::ssize(result_.rounds) + 1; }

  // Returns whether another round follows.
  bool run_round() {
    const int before = count_;
    FUSER_LOG(kFusion, kNormal, "round_start",
              fmt::format("===== attempting fusion ({}/{}): {} nodes =====", round(), kMaxRounds, before),
              {{"round", round()}, {"nodes", int64_t{before}}});
    groups_.index_library_calls();
    const bool last = !pack_of_.empty() || before == 0;
    const bool must_pack = round() == kMaxRounds - 1;
    std::vector<Pair> candidates = evaluate_pairs(last || must_pack);
    bool more = true;
    if (last) {
      list({});
      more = false;
    } else if (!candidates.empty()) {
      merge(candidates);
    } else if (must_pack || !recompute()) {
      more = pack();
    }
    FUSER_LOG(kFusion, kNormal, "round_end",
              fmt::format("completed fusion round ({}/{}): fused {} nodes into {} nodes", round(), kMaxRounds, before,
                          count_),
              {{"round", round()}, {"before", int64_t{before}}, {"after", int64_t{count_}}});
    result_.rounds.push_back({before, count_});
    return more;
  }

  // Producers with their consumers, then readers of one tensor.
  std::vector<Pair> list_pairs() const {
    std::vector<Pair> pairs;
    absl::flat_hash_set<std::pair<GroupId, GroupId>> seen;
    auto add = [&](GroupId first, GroupId second, Edge names) {
      const bool together = !pack_of_.empty() && pack_of_[first] == pack_of_[second];
      if (!together && seen.emplace(first, second).second) pairs.push_back({first, second, names});
    };
    std::vector<std::tuple<NodeId, size_t, NodeId>> reads;
    const std::vector<GroupId> order = groups_.in_order();
    seen.reserve(2 * order.size());
    for (size_t place = 0; place < order.size(); ++place) {
      const Summary& summary = groups_[order[place]].summary;
      groups_.for_each_predecessor(order[place], [&](GroupId other, Edge edge) {
        const bool both_libraries = summary.kind == Step::Kind::kLibrary && groups_[other].summary.kind == summary.kind;
        if (!both_libraries) add(other, order[place], edge);
      });
      for (const Read& read : summary.reads) {
        const bool whole =
            read.aligned && set_of(read.axes) == summary.space.all() && !graph_[read.node].device.is_host();
        if (whole) reads.emplace_back(read.node, place, read.reader);
      }
    }
    std::ranges::sort(reads);
    for (size_t later = 0; later < reads.size(); ++later) {
      const auto& [node, place, reader] = reads[later];
      for (size_t back = 1; back <= std::min<size_t>(kSiblings, later); ++back) {
        const auto& [other_node, other_place, other_reader] = reads[later - back];
        if (other_node == node) add(order[other_place], order[place], {other_reader, reader});
      }
    }
    return pairs;
  }

  std::variant<Fusion, Rejection> evaluate(GroupId first, GroupId second) {
    if (auto rejection = check_kinds(graph_, groups_[first].summary, groups_[second].summary)) return *rejection;
    if (const auto third = groups_.between(first, second)) return Rejection{Reason::kCycle, {Rejection::Named{*third}}};
    return can_fuse(groups_.context(), groups_[first].summary, groups_[second].summary);
  }

  void log_rejection(Edge names, const Rejection& rejection) const {
    if (!log::enabled(log::Channel::kFusion)) return;
    const std::string message = rejection.message(graph_);
    const std::string_view code = info(rejection.reason).code;
    FUSER_LOG(
        kFusion, kNormal, "rejected",
        fmt::format("cannot fuse ({}): {} for {} -> {}", code, message, name(names.producer), name(names.consumer)),
        {{"round", round()},
         {"producer", name(names.producer)},
         {"consumer", name(names.consumer)},
         {"reason", std::string(code)},
         {"message", message}});
  }

  // Returns the pairs that can merge, the best first. Each of the rest is a boundary, unless a later round says more.
  std::vector<Pair> evaluate_pairs(bool out_of_rounds) {
    std::vector<Pair> candidates;
    rejections_.clear();
    for (Pair& pair : list_pairs()) {
      auto outcome = evaluate(pair.first, pair.second);
      if (out_of_rounds && std::holds_alternative<Fusion>(outcome))
        outcome = Rejection{Reason::kRoundLimit, {int64_t{kMaxRounds}}};
      if (const auto* fusion = std::get_if<Fusion>(&outcome)) {
        pair.saving_us = fusion->saving_us;
        candidates.push_back(pair);
      } else {
        log_rejection(pair.names, std::get<Rejection>(outcome));
        if (candidates.empty()) rejections_.emplace(std::pair(pair.first, pair.second), std::get<Rejection>(outcome));
      }
    }
    std::ranges::stable_sort(candidates, std::greater(), &Pair::saving_us);
    return candidates;
  }

  void list(const std::vector<Pair>& candidates) const {
    if (!log::enabled(log::Channel::kFusion)) return;
    FUSER_LOG(kFusion, kNormal, "", fmt::format("{} possible fusions:", candidates.size()));
    for (const auto& [first, second, names, saving] : candidates) {
      FUSER_LOG(kFusion, kNormal, "candidate",
                fmt::format("({}, {}) saves {:.1f} us", name(names.producer), name(names.consumer), saving),
                {{"round", round()},
                 {"producer", name(names.producer)},
                 {"consumer", name(names.consumer)},
                 {"saving_us", saving}});
    }
  }

  void log_fused(std::string_view how, Edge names, double saving) const {
    FUSER_LOG(kFusion, kDetail, "fused",
              fmt::format("{} {} with {}, saving {:.1f} us", how, name(names.producer), name(names.consumer), saving),
              {{"round", round()},
               {"how", std::string(how)},
               {"producer", name(names.producer)},
               {"consumer", name(names.consumer)},
               {"saving_us", saving}});
  }

  // Each pair is checked again, as what has become of its two sides.
  void merge(const std::vector<Pair>& candidates) {
    list(candidates);
    for (const Pair& pair : candidates) {
      GroupId first = groups_.find(pair.first);
      GroupId second = groups_.find(pair.second);
      if (first == second) continue;
      if (groups_.precedes(second, first)) std::swap(first, second);
      auto outcome = evaluate(first, second);
      if (auto* fusion = std::get_if<Fusion>(&outcome)) {
        log_fused("merged", pair.names, fusion->saving_us);
        groups_.merge(first, second, std::move(fusion->merged));
      } else {
        log_rejection(pair.names, std::get<Rejection>(outcome));
      }
    }
    count_ = groups_.alive();
  }

  bool try_recomputing(GroupId id, Edge names, bool settled) {
    auto recomputation = groups_[id].alive ? plan_recomputation(groups_, id, names.producer, settled) : std::nullopt;
    if (!recomputation) return false;
    log_fused("recomputed", names, recomputation->saving_us);
    groups_.replace(id, std::move(recomputation->members), std::move(recomputation->summary));
    return true;
  }

  // A value that is read through a slice, a pad or a gather can never stay in a register, but what it is made of may.
  void recompute_misplaced_reads() {
    for (GroupId id = groups_.size(); id-- > 0;) {
      std::vector<Edge> misplaced;
      for (const Read& read : groups_[id].summary.reads) {
        if (!read.aligned) misplaced.push_back({read.node, read.reader});
      }
      for (auto edge = misplaced.rbegin(); edge != misplaced.rend(); ++edge) try_recomputing(id, *edge, false);
    }
  }

  bool recompute() {
    std::vector<Pair> candidates;
    for (GroupId id : groups_.in_order()) {
      for (const Read& read : groups_[id].summary.reads) {
        const auto recomputation = plan_recomputation(groups_, id, read.node, true);
        if (recomputation) candidates.push_back({id, id, {read.node, read.reader}, recomputation->saving_us});
      }
    }
    if (candidates.empty()) return false;
    std::ranges::stable_sort(candidates, std::greater(), &Pair::saving_us);
    list(candidates);
    for (const Pair& pair : candidates) try_recomputing(pair.second, pair.names, true);
    count_ = groups_.alive();
    return true;
  }

  void make_plans() {
    std::vector<bool> in_memory(graph_.size());
    const std::vector<GroupId> order = groups_.in_order();
    for (GroupId id : order) {
      for (const Anchor& write : groups_[id].summary.space.writes) in_memory[write.node] = true;
    }
    const std::vector<Numerics> numerics = decide_numerics(graph_, in_memory);
    std::vector<NodeId> misaligned;
    for (int position : options_.misaligned_inputs) misaligned.push_back(graph_.inputs()[position]);
    const PlanContext context{graph_, groups_.context().gpu, numerics, misaligned};
    result_.plans.resize(groups_.size());
    for (GroupId id : order) {
      if (groups_[id].summary.kind != Step::Kind::kKernel) continue;
      result_.plans[id] =
          std::make_shared<Plan>(make_plan(context, groups_.sorted_members(id), groups_[id].summary.space));
    }
  }

  // Returns whether anything was packed.
  bool pack() {
    make_plans();
    Packing packing = pack_groups(groups_, result_.plans);
    for (const auto& [first, second, rejection] : packing.refusals)
      log_rejection({name_node(first), name_node(second)}, rejection);
    std::vector<Pair> packed;
    pack_of_.resize(groups_.size());
    for (const Pack& pack : packing.packs) {
      const double saving = groups_[pack[0]].summary.kind == Step::Kind::kHost ? kHostOperationUs : kLaunchUs;
      for (GroupId id : pack) {
        pack_of_[id] = pack[0];
        if (id != pack[0]) packed.push_back({pack[0], id, {name_node(pack[0]), name_node(id)}, saving});
      }
    }
    list(packed);
    for (const Pair& pair : packed) log_fused("packed", pair.names, pair.saving_us);
    count_ = static_cast<int>(packing.packs.size());
    result_.packs = std::move(packing.packs);
    find_boundaries();
    return !packed.empty();
  }

  double boundary_us(GroupId producer, GroupId consumer, NodeId value) const {
    const Summary& from = groups_[producer].summary;
    const Summary& to = groups_[consumer].summary;
    if (from.kind == Step::Kind::kHost && to.kind != Step::Kind::kTransfer) return kHostOperationUs;
    if (from.device != to.device) return kTransferUs;
    const Read* read = to.find_read(value);
    if (read == nullptr) return kLaunchUs;
    const FusionContext context = groups_.context();
    const double written = static_cast<double>(graph_[value].type.bytes()) / context.readers[value];
    return kLaunchUs + memory_us(static_cast<double>(read->bytes) + written, context.gpu);
  }

  void find_boundaries() {
    for (GroupId id : groups_.in_order()) {
      absl::flat_hash_set<GroupId> bounded;
      groups_.for_each_predecessor(id, [&](GroupId other, Edge edge) {
        const auto rejection = rejections_.find(std::pair(other, id));
        // An order counts only where no value crosses.
        const bool is_first = bounded.insert(other).second;
        if (rejection == rejections_.end() || (edge.is_order && !is_first)) return;
        result_.boundaries.push_back(
            {edge.producer, edge.consumer, rejection->second, boundary_us(other, id, edge.producer)});
      });
    }
  }

  Groups& groups_;
  const Graph& graph_;
  const ScheduleOptions& options_;
  FusionResult result_{};
  int count_ = 0;
  absl::flat_hash_map<std::pair<GroupId, GroupId>, Rejection> rejections_;  // of the latest round
  std::vector<GroupId> pack_of_;  // once packed: the first group of each one's pack
};

}  // namespace

FusionResult run_rounds(Groups& groups, const ScheduleOptions& options) { return Rounds(groups, options).run(); }

}  // namespace fuser
