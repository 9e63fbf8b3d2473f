#include "scheduler/recompute.h"

#include <absl/container/btree_set.h>

#include <algorithm>

#include "scheduler/cost.h"

namespace fuser {
namespace {

constexpr int kMaxRecomputed = 24;
// Most of the added arithmetic hides behind the kernel's memory traffic.
constexpr double kExposedArithmetic = 0.25;

class ConeSearch {
 public:
  ConeSearch(const Groups& groups, GroupId id, NodeId value, bool settled)
      : groups_(groups),
        graph_(groups.graph()),
        context_(groups.context()),
        id_(id),
        own_(groups[id].summary),
        value_(value),
        settled_(settled) {}

  // Grows the recomputed nodes backwards from the value, the latest first, and keeps the best cut.
  std::optional<Recomputation> run() {
    std::vector<NodeId> cone;
    size_t best_size = 0;
    double best_saving = 0;
    double instructions = 0;
    leaves_.insert(value_);
    while (std::ssize(cone) < kMaxRecomputed) {
      const auto next = std::find_if(leaves_.rbegin(), leaves_.rend(), [&](NodeId id) { return is_recomputable(id); });
      if (next == leaves_.rend()) break;
      const NodeId id = *next;
      leaves_.erase(id);
      cone.push_back(id);
      instructions += info(graph_[id].op).cost;
      for (NodeId operand : graph_[id].operands) {
        if (graph_[operand].op != Op::kLiteral) leaves_.insert(graph_.base(operand));
      }
      const auto saving = saving_us(instructions);
      if (saving && *saving > best_saving) {
        best_saving = *saving;
        best_size = cone.size();
      }
    }
    if (best_size == 0) return std::nullopt;
    cone.resize(best_size);
    return apply(std::move(cone), best_saving);
  }

 private:
  bool is_recomputable(NodeId id) const {
    const Node& node = graph_[id];
    if (step_kind(graph_, id) != Step::Kind::kKernel || node.kind() == OpKind::kReduction ||
        node.kind() == OpKind::kScatter || node.op == Op::kBarrier)
      return false;
    // The copy of a read could come after the store that the original precedes.
    return groups_.owner(id) != id_ && std::ranges::none_of(node.operands, [&](NodeId operand) {
             return graph_.store_into(graph_.base(operand)) != kNoNode;
           });
  }

  bool is_computed(NodeId id) const { return step_kind(graph_, id) == Step::Kind::kKernel; }

  std::optional<double> saving_us(double instructions) const {
    const Read& read = *own_.find_read(value_);
    const int64_t elements = read.bytes / size_of(graph_[value_].type.dtype);
    // Before the groups have settled, the value's other readers may yet take it from a register.
    const int sharing = settled_ ? context_.readers[value_] : 1;
    auto bytes = static_cast<double>(read.bytes) + static_cast<double>(graph_[value_].type.bytes()) / sharing;
    if (settled_ && stays_in_memory()) bytes = static_cast<double>(read.bytes);
    bool needs_kernel = false;
    for (NodeId leaf : leaves_) {
      const TensorType& type = graph_[leaf].type;
      if (is_computed(leaf) && (context_.readers[leaf] == 0 || groups_.owner(leaf) == id_)) return std::nullopt;
      needs_kernel = needs_kernel || is_computed(leaf);
      if (graph_[leaf].device.is_host() || (settled_ && own_.find_read(leaf) != nullptr)) continue;
      bytes -= static_cast<double>(std::min(type.elements().hint(), elements) * size_of(type.dtype));
      if (!settled_ && is_computed(leaf)) bytes -= static_cast<double>(type.bytes());
    }
    const bool only_write = groups_[groups_.owner(value_)].summary.space.writes.size() == 1;
    const bool saves_launch = only_write && !needs_kernel && !stays_in_memory();
    const auto points = static_cast<double>(own_.space.count(own_.space.all()).hint());
    return memory_us(bytes, context_.gpu) + (saves_launch ? kLaunchUs / sharing : 0) -
           arithmetic_us(instructions * points, context_.gpu) * kExposedArithmetic;
  }

  bool stays_in_memory() const { return groups_.is_exposed(value_); }

  std::optional<Recomputation> apply(std::vector<NodeId> members, double saving) const {
    const std::vector<NodeId>& old = groups_[id_].members;
    members.insert(members.end(), old.begin(), old.end());
    std::ranges::sort(members);
    members.erase(std::unique(members.begin(), members.end()), members.end());
    Summary summary = own_;
    resummarize(graph_, members, context_.gpu, summary);
    const auto most_reads = std::max<int64_t>(kMaxTensors - std::ssize(summary.space.writes), std::ssize(own_.reads));
    if (summary.operations > kMaxOperations || std::ssize(summary.reads) > most_reads) return std::nullopt;
    return Recomputation{std::move(members), std::move(summary), saving};
  }

  const Groups& groups_;
  const Graph& graph_;
  FusionContext context_;
  GroupId id_;
  const Summary& own_;
  NodeId value_;
  bool settled_;
  absl::btree_set<NodeId> leaves_;
};

}  // namespace

std::optional<Recomputation> plan_recomputation(const Groups& groups, GroupId id, NodeId value, bool settled) {
  const Summary& summary = groups[id].summary;
  if (summary.kind != Step::Kind::kKernel || summary.find_read(value) == nullptr) return std::nullopt;
  if (groups.owner(value) == kNoGroup) return std::nullopt;
  return ConeSearch(groups, id, value, settled).run();
}

}  // namespace fuser
