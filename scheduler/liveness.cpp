#include "scheduler/liveness.h"

#include <algorithm>
#include <numeric>

#include "ir/in_place.h"
#include "ir/inference.h"

namespace fuser {

Liveness::Liveness(const Groups& groups, std::span<const GroupId> order)
    : groups_(groups),
      uses_(groups.graph().size()),
      taken_(groups.size()),
      waits_(groups.size()),
      first_waiters_(groups.size() + 1) {
  const Graph& graph = groups.graph();
  for (GroupId id : order) {
    const Group& group = groups[id];
    auto take = [&](NodeId node) {
      if (graph[node].op != Op::kStore && updated_input(graph, node) == kNoNode)
        taken_[id] += uses_[node].bytes = device_bytes(graph, node);
    };
    if (group.summary.kind == Step::Kind::kLibrary) {
      std::ranges::for_each(group.members, take);
    } else {
      for (const Anchor& write : group.summary.space.writes) take(write.node);
    }
    for (const Read& read : group.summary.reads) {
      ++uses_[read.node].readers;
      uses_[read.node].mixed ^= id;
    }
    groups.for_each_predecessor(id, [&](GroupId other, Edge) {
      ++waits_[id];
      ++first_waiters_[other];
    });
  }
  for (NodeId output : graph.outputs()) uses_[graph.base(output)].bytes = 0;
  std::partial_sum(first_waiters_.begin(), first_waiters_.end(), first_waiters_.begin());
  waiters_.resize(first_waiters_.back());
  for (auto id = order.rbegin(); id != order.rend(); ++id)
    groups.for_each_predecessor(*id, [&](GroupId other, Edge) { waiters_[--first_waiters_[other]] = *id; });
}

int64_t Liveness::freed_bytes(GroupId id) const {
  int64_t bytes = 0;
  for (const Read& read : groups_[id].summary.reads)
    bytes += uses_[read.node].readers == 1 ? uses_[read.node].bytes : 0;
  return bytes;
}

int64_t Liveness::shared_bytes(GroupId id) const {
  int64_t bytes = 0;
  for (const Read& read : groups_[id].summary.reads) bytes += uses_[read.node].bytes / uses_[read.node].readers;
  return bytes;
}

void Liveness::run(std::span<const GroupId> step, absl::FunctionRef<void(GroupId)> notice) {
  for (GroupId id : step) used_bytes_ += taken_[id];
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  for (GroupId id : step) finish(id, notice);
}

void Liveness::finish(GroupId id, absl::FunctionRef<void(GroupId)> notice) {
  expect(is_ready(id), "a step runs once, after those that it waits for");
  waits_[id] = -1;
  used_bytes_ -= freed_bytes(id);
  if (groups_[id].summary.kind == Step::Kind::kLibrary) {
    for (NodeId result : groups_[id].members) used_bytes_ -= uses_[result].readers == 0 ? uses_[result].bytes : 0;
  }
  for (const Read& read : groups_[id].summary.reads) {
    Use& use = uses_[read.node];
    use.mixed ^= id;
    if (--use.readers == 1 && use.bytes > 0 && is_ready(use.mixed)) notice(use.mixed);
  }
  for (int place = first_waiters_[id]; place < first_waiters_[id + 1]; ++place) {
    if (--waits_[waiters_[place]] == 0) notice(waiters_[place]);
  }
}

int64_t device_bytes(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.device.is_host() || !has_value(node) ? 0 : node.type.bytes();
}

int64_t memory_allowance(const Graph& graph) {
  constexpr int64_t kLeast = int64_t{16} << 20;
  constexpr int64_t kParts = 50;
  int64_t bytes = 0;
  for (const auto* nodes : {&graph.inputs(), &graph.outputs()}) {
    for (NodeId id : *nodes) bytes += device_bytes(graph, graph.base(id)) / kParts;
  }
  return std::max(bytes, kLeast);
}

}  // namespace fuser
