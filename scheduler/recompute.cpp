#include "scheduler/recompute.h"

#include <algorithm>
#include <limits>

#include "scheduler/cost.h"

namespace fuser {
namespace {

constexpr int kMaxRecomputed = 24;
constexpr int kMaxMoved = 64;
// Most of the added arithmetic hides behind the kernel's memory traffic.
constexpr double kExposedArithmetic = 0.25;

// Kernel `id` with more members, unless it is then too large.
std::optional<Recomputation> take_in(const Groups& groups, GroupId id, std::vector<NodeId> members) {
  const Group& group = groups[id];
  members.insert(members.end(), group.members.begin(), group.members.end());
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  Summary summary = group.summary;
  resummarize(groups.graph(), members, groups.context().gpu, summary);
  const auto most_reads =
      std::max<int64_t>(kMaxTensors - std::ssize(summary.space.writes), std::ssize(group.summary.reads));
  if (summary.code > kMaxCode || std::ssize(summary.reads) > most_reads) return std::nullopt;
  return Recomputation{std::move(members), std::move(summary)};
}

// A kernel that works only for kernel `id` may pay to move there as a whole, although no one of its values does. The
// parts of a `cat` are such, when they share what they are made of.
std::optional<Recomputation> take_in_producer(const Groups& groups, GroupId id, GroupId producer) {
  const Summary& own = groups[id].summary;
  const auto& [summary, members, follows, order] = groups[producer];
  bool misplaced = false;
  for (const Anchor& write : summary.space.writes) {
    const Read* read = own.find_read(write.node);
    if (read == nullptr || groups.context().readers[write.node] > 1) return std::nullopt;
    misplaced = misplaced || !read->aligned;
  }
  auto is_recomputable = [&](NodeId node) { return groups.traits(node).recomputable; };
  if (!misplaced || summary.operations > kMaxMoved || !std::ranges::all_of(members, is_recomputable))
    return std::nullopt;
  auto moved = take_in(groups, id, members);
  if (moved) moved->saving_us = summary.predicted_us + own.predicted_us - moved->summary.predicted_us;
  return moved && moved->saving_us > 0 ? moved : std::nullopt;
}

class ConeSearch {
 public:
  ConeSearch(const Groups& groups, GroupId id, NodeId value, bool settled)
      : groups_(groups),
        graph_(groups.graph()),
        context_(groups.context()),
        id_(id),
        own_(groups[id].summary),
        read_(*own_.find_read(value)),
        value_(value),
        settled_(settled) {}

  // Grows the recomputed nodes backwards from the value, the latest first, and keeps the best cut.
  std::optional<Recomputation> run() {
    if (!is_recomputable(value_)) return std::nullopt;
    absl::InlinedVector<NodeId, kMaxRecomputed> cone;
    size_t best_size = 0;
    double best_saving = 0;
    const Gain gain = gain_without_value();
    const double instruction_us =
        arithmetic_us(static_cast<double>(own_.space.count(own_.space.all()).hint()), context_.gpu) *
        kExposedArithmetic;
    double left_us = gain.memory_us;
    open_.push_back(value_);
    while (!open_.empty() && std::ssize(cone) < kMaxRecomputed) {
      const Node& node = graph_[cone.emplace_back(open_.back())];
      open_.pop_back();
      left_us -= info(node.op).cost * instruction_us;
      for (NodeId operand : node.operands) left_us -= add_leaf(graph_.base(operand));
      // No larger cone does without the leaves that cannot be recomputed, or with less arithmetic.
      if (left_us + (needs_kernel_ ? 0 : gain.launch_us) <= best_saving) break;
      double saving = left_us + (needs_kernel_ || !open_.empty() ? 0 : gain.launch_us);
      for (NodeId leaf : open_) saving -= reading_us(leaf);
      if (saving > best_saving) {
        best_saving = saving;
        best_size = cone.size();
      }
    }
    if (best_size == 0) return std::nullopt;
    auto recomputation = take_in(groups_, id_, {cone.begin(), cone.begin() + best_size});
    if (recomputation) recomputation->saving_us = best_saving;
    return recomputation;
  }

 private:
  struct Gain {
    double memory_us;
    double launch_us;  // if no kernel is needed for what the value is made of
  };

  bool is_recomputable(NodeId id) const { return groups_.traits(id).recomputable && groups_.owner(id) != id_; }

  Gain gain_without_value() const {
    const Traits& traits = groups_.traits(value_);
    // Before the groups have settled, the value's other readers may yet take it from a register.
    const double sharing = settled_ ? context_.readers[value_] : 1;
    const double written =
        settled_ && traits.exposed ? 0 : static_cast<double>(traits.elements * traits.element_bytes) / sharing;
    const bool only_write = groups_[groups_.owner(value_)].summary.space.writes.size() == 1;
    return {memory_us(static_cast<double>(read_.bytes) + written, context_.gpu),
            only_write && !traits.exposed ? kLaunchUs / sharing : 0};
  }

  // Returns what the leaf costs from now on, if it cannot be recomputed in its turn.
  double add_leaf(NodeId leaf) {
    const bool is_open = is_recomputable(leaf);
    Leaves& leaves = is_open ? open_ : fixed_;
    auto* const place = std::ranges::lower_bound(leaves, leaf);
    if (place != leaves.end() && *place == leaf) return 0;
    leaves.insert(place, leaf);
    if (is_open) return 0;
    needs_kernel_ = needs_kernel_ || groups_.traits(leaf).in_kernel;
    return reading_us(leaf);
  }

  double reading_us(NodeId leaf) const {
    const Traits& traits = groups_.traits(leaf);
    const bool is_in_register = traits.in_kernel && (context_.readers[leaf] == 0 || groups_.owner(leaf) == id_);
    if (is_in_register) return std::numeric_limits<double>::infinity();
    if (settled_ && own_.find_read(leaf) != nullptr) return 0;
    const int64_t read = std::min(traits.elements, read_.bytes / groups_.traits(value_).element_bytes);
    const int64_t written = !settled_ && traits.in_kernel ? traits.elements : 0;
    return memory_us(static_cast<double>((read + written) * traits.element_bytes), context_.gpu);
  }

  const Groups& groups_;
  const Graph& graph_;
  FusionContext context_;
  GroupId id_;
  const Summary& own_;
  const Read& read_;
  NodeId value_;
  bool settled_;
  // What the cone reads, sorted: what it could take in next, and the rest.
  using Leaves = absl::InlinedVector<NodeId, 32>;
  Leaves open_;
  Leaves fixed_;
  bool needs_kernel_ = false;  // for one of the rest
};

}  // namespace

std::optional<Recomputation> plan_recomputation(const Groups& groups, GroupId id, NodeId value, bool settled) {
  const Summary& summary = groups[id].summary;
  if (summary.kind != Step::Kind::kKernel || summary.find_read(value) == nullptr) return std::nullopt;
  const GroupId producer = groups.owner(value);
  if (producer == kNoGroup) return std::nullopt;
  if (settled && value == groups.name_node(producer)) {
    if (auto moved = take_in_producer(groups, id, producer)) return moved;
  }
  return ConeSearch(groups, id, value, settled).run();
}

}  // namespace fuser
