#include "scheduler/ordering.h"

#include <algorithm>

namespace fuser {
namespace {

// A kernel that nothing waits for, and that would free less than this, may wait to share a launch with its like.
constexpr int64_t kSmallGain = int64_t{1} << 18;

class Sequencer {
 public:
  Sequencer(const Groups& groups, Liveness liveness)
      : groups_(groups),
        graph_(groups.graph()),
        liveness_(std::move(liveness)),
        waiting_(groups.size()),
        room_(memory_allowance(graph_) / 2) {}

  std::vector<GroupId> run(std::span<const GroupId> order) {
    // Where the graph has each one's last result.
    std::vector<std::pair<NodeId, GroupId>> places;
    for (GroupId id : order)
      places.emplace_back(std::ranges::max_element(groups_[id].summary.space.writes, {}, &Anchor::node)->node, id);
    std::ranges::sort(places);
    // Host work on the inputs alone comes first, so that it holds no kernel back from its neighbours.
    for (const auto& [place, id] : places) {
      if (kind(id) == Step::Kind::kHost && liveness_.is_ready(id)) demand(id);
    }
    for (const auto& [place, id] : places) {
      if (liveness_.has_run(id)) continue;
      if (kind(id) != Step::Kind::kKernel || is_urgent(id, liveness_.shared_bytes(id) + input_bytes(id))) demand(id);
    }
    for (const auto& [place, id] : places) demand(id);
    return std::move(sequence_);
  }

 private:
  Step::Kind kind(GroupId id) const { return groups_[id].summary.kind; }

  // A caller may hand over an input, as autograd does with what it saved. Then a kernel that waits keeps it alive.
  int64_t input_bytes(GroupId id) const {
    if (liveness_.has_waiters(id)) return 0;
    int64_t bytes = 0;
    for (const Read& read : groups_[id].summary.reads) {
      if (graph_[read.node].op == Op::kInput && graph_.store_into(read.node) == kNoNode)
        bytes += device_bytes(graph_, read.node) / groups_.context().readers[read.node];
    }
    return bytes;
  }

  bool is_urgent(GroupId id, int64_t freed) {
    const int64_t gain = freed - liveness_.taken_bytes(id);
    if (gain <= 0) return false;
    if (liveness_.has_waiters(id) || gain > kSmallGain) return true;
    if (!waiting_[id] && gain > room_) return true;
    if (!waiting_[id]) room_ -= gain;
    waiting_[id] = true;
    return false;
  }

  // Runs a group after all that it waits for.
  void demand(GroupId goal) {
    stack_.push_back(goal);
    while (!stack_.empty()) {
      const GroupId id = stack_.back();
      if (liveness_.is_ready(id)) start(id);
      if (liveness_.has_run(id)) {
        stack_.pop_back();
        continue;
      }
      const auto size = std::ssize(stack_);
      groups_.for_each_predecessor(id, [&](GroupId other, Edge) {
        if (!liveness_.has_run(other)) stack_.push_back(other);
      });
      std::reverse(stack_.begin() + size, stack_.end());
    }
  }

  // Runs a ready group, and then the kernels that this makes urgent.
  void start(GroupId first) {
    noticed_.assign({first});
    for (size_t next = 0; next < noticed_.size(); ++next) {
      const GroupId id = noticed_[next];
      if (liveness_.has_run(id)) continue;
      if (id != first && (kind(id) != Step::Kind::kKernel || !is_urgent(id, liveness_.freed_bytes(id)))) continue;
      sequence_.push_back(id);
      liveness_.run({&id, 1}, [&](GroupId other) { noticed_.push_back(other); });
    }
  }

  const Groups& groups_;
  const Graph& graph_;
  Liveness liveness_;
  std::vector<bool> waiting_;  // although it would free a little
  int64_t room_;               // for more of those
  std::vector<GroupId> stack_;
  std::vector<GroupId> noticed_;
  std::vector<GroupId> sequence_;
};

}  // namespace

std::vector<GroupId> order_for_memory(const Groups& groups, std::span<const GroupId> order, Liveness liveness) {
  return Sequencer(groups, std::move(liveness)).run(order);
}

}  // namespace fuser
