#include "scheduler/recompute.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <limits>

#include "scheduler/cost.h"

namespace fuser {
namespace {

constexpr int kMaxRecomputed = 24;
constexpr int kMaxMoved = 64;

// Kernel `id` with more members, unless it is then too large.
std::optional<Recomputation> take_in(const Groups& groups, GroupId id, std::vector<NodeId> members) {
  const Group& group = groups[id];
  members.insert(members.end(), group.members.begin(), group.members.end());
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  Summary summary = group.summary;
  if (!resummarize_if_small(groups.graph(), members, groups.context().gpu, summary)) return std::nullopt;
  const auto most_reads =
      std::max<int64_t>(kMaxTensors - std::ssize(summary.space.writes), std::ssize(group.summary.reads));
  if (std::ssize(summary.reads) > most_reads) return std::nullopt;
  return Recomputation{std::move(members), std::move(summary)};
}

Pair pair_for(const Groups& groups, GroupId id, const Read& read, double saving_us) {
  return {groups.owner(read.node), id, {read.node, read.reader}, saving_us};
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
  const double saving = moved ? summary.predicted_us + own.predicted_us - moved->summary.predicted_us : 0;
  if (saving <= 0) return std::nullopt;
  moved->pairs = {pair_for(groups, id, *own.find_read(groups.name_node(producer)), saving)};
  return moved;
}

// The nodes to compute again in place of one read.
struct Cone {
  std::vector<NodeId> nodes;
  Pair pair;
};

// The most that a cone takes as a kernel of its own, apart from what it reads.
double apart_us(const Groups& groups, const Cone& cone) {
  const Gpu& gpu = groups.context().gpu;
  const Traits& value = groups.traits(cone.nodes.front());
  double total = kLaunchUs + memory_us(static_cast<double>(value.elements * value.element_bytes), gpu);
  for (NodeId node : cone.nodes)
    total += arithmetic_us(static_cast<double>(groups.traits(node).elements * info(groups.graph()[node].op).cost), gpu);
  return total;
}

// As many of the cones as the kernel seems to have room for.
std::optional<Recomputation> take_in_cones(const Groups& groups, GroupId id, std::span<const Cone> cones) {
  const Group& group = groups[id];
  absl::flat_hash_set<NodeId> known(group.members.begin(), group.members.end());
  std::vector<NodeId> nodes;
  std::vector<Pair> pairs;
  int code = group.summary.code;
  double most_us = group.summary.predicted_us;
  for (const Cone& cone : cones) {
    int added = 0;
    for (NodeId node : cone.nodes) added += known.contains(node) ? 0 : code_of(groups.graph()[node].op);
    if (code + added > kMaxCode) continue;
    code += added;
    most_us += apart_us(groups, cone);
    known.insert(cone.nodes.begin(), cone.nodes.end());
    nodes.insert(nodes.end(), cone.nodes.begin(), cone.nodes.end());
    pairs.push_back(cone.pair);
  }
  auto recomputation = pairs.empty() ? std::nullopt : take_in(groups, id, std::move(nodes));
  if (!recomputation) return std::nullopt;
  // A cone's saving counts on the whole GPU, and on one place for each node. But a scan down a few columns has only a
  // few blocks, and each stage of a butterfly doubles the places.
  most_us += memory_us(static_cast<double>(recomputation->summary.read_bytes()), groups.context().gpu);
  if (recomputation->summary.predicted_us > most_us) return std::nullopt;
  recomputation->pairs = std::move(pairs);
  return recomputation;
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
  std::optional<Cone> run(size_t most_nodes = kMaxRecomputed) {
    if (groups_.owner(value_) == kNoGroup || !is_recomputable(value_)) return std::nullopt;
    absl::InlinedVector<NodeId, kMaxRecomputed> cone;
    size_t best_size = 0;
    double best_saving = 0;
    const Gain gain = gain_without_value();
    const double instruction_us = added_arithmetic_us(computing_points(), context_.gpu);
    double left_us = gain.memory_us;
    open_.push_back(value_);
    while (!open_.empty() && cone.size() < most_nodes) {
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
    return Cone{{cone.begin(), cone.begin() + best_size}, pair_for(groups_, id_, read_, best_saving)};
  }

 private:
  struct Gain {
    double memory_us;
    double launch_us;  // if no kernel is needed for what the value is made of
  };

  bool is_recomputable(NodeId id) const { return groups_.traits(id).recomputable && groups_.owner(id) != id_; }

  // A part of a wide `cat` is computed only in its own piece of the kernel.
  double computing_points() const {
    const auto points = static_cast<double>(own_.space.count(own_.space.all()).hint());
    const Node& reader = graph_[read_.reader];
    if (reader.operands.size() <= kFewParts || !own_.space.reductions.empty()) return points;
    return points * static_cast<double>(groups_.traits(value_).elements) /
           static_cast<double>(reader.type.elements().hint());
  }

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

  bool may_be_written(NodeId leaf) const {
    const GroupId owner = groups_.owner(leaf);
    return graph_[leaf].kind() == OpKind::kReduction && owner != kNoGroup && owner != id_ &&
           groups_[owner].summary.can_write(leaf);
  }

  double reading_us(NodeId leaf) const {
    const Traits& traits = groups_.traits(leaf);
    const bool is_in_register = traits.in_kernel && (context_.readers[leaf] == 0 || groups_.owner(leaf) == id_);
    if (is_in_register && !may_be_written(leaf)) return std::numeric_limits<double>::infinity();
    if (settled_ && own_.find_read(leaf) != nullptr) return 0;
    const int64_t read = std::min(traits.elements, read_.bytes / groups_.traits(value_).element_bytes);
    const int64_t written = is_in_register || (!settled_ && traits.in_kernel) ? traits.elements : 0;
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

std::optional<Recomputation> plan_early_recomputation(const Groups& groups, GroupId id, NodeId value) {
  const Summary& summary = groups[id].summary;
  if (summary.kind != Step::Kind::kKernel || summary.find_read(value) == nullptr) return std::nullopt;
  for (size_t most_nodes = kMaxRecomputed; const auto cone = ConeSearch(groups, id, value, false).run(most_nodes);) {
    if (auto recomputation = take_in_cones(groups, id, {&*cone, 1})) return recomputation;
    most_nodes = cone->nodes.size() / 2;
  }
  return std::nullopt;
}

std::optional<Recomputation> plan_recomputation(const Groups& groups, GroupId id) {
  const Summary& summary = groups[id].summary;
  if (summary.kind != Step::Kind::kKernel) return std::nullopt;
  std::vector<Cone> cones;
  for (const Read& read : summary.reads) {
    const GroupId producer = groups.owner(read.node);
    if (producer == kNoGroup || !groups.traits(read.node).recomputable) continue;
    if (read.node == groups.name_node(producer)) {
      if (auto moved = take_in_producer(groups, id, producer)) return moved;
    }
    if (auto cone = ConeSearch(groups, id, read.node, true).run()) cones.push_back(*std::move(cone));
  }
  if (cones.empty()) return std::nullopt;
  std::ranges::stable_sort(cones, std::greater(), [](const Cone& cone) { return cone.pair.saving_us; });
  auto recomputation = take_in_cones(groups, id, cones);
  for (size_t single = 0; !recomputation && cones.size() > 1 && single < cones.size(); ++single)
    recomputation = take_in_cones(groups, id, {&cones[single], 1});
  return recomputation;
}

}  // namespace fuser
