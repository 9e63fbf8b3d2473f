#include "scheduler/groups.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/in_place.h"

namespace fuser {
namespace {

// Between neighbours in the order, so that groups can move in without renumbering the rest.
constexpr int64_t kOrderGap = int64_t{1} << 36;

Traits traits_of(const Graph& graph, NodeId id, bool in_kernel) {
  const Node& node = graph[id];
  const bool anchored = node.kind() == OpKind::kReduction || node.kind() == OpKind::kScan ||
                        node.kind() == OpKind::kScatter || node.op == Op::kBarrier || node.operands.size() > kFewParts;
  // The copy of a read could come after the store that the original precedes.
  auto is_overwritten = [&](NodeId operand) {
    return graph[graph.base(operand)].op == Op::kInput && graph.store_into(graph.base(operand)) != kNoNode;
  };
  return {.elements = node.type.elements().hint(),
          .element_bytes = static_cast<uint8_t>(node.device.is_host() ? 0 : size_of(node.type.dtype)),
          .in_kernel = in_kernel,
          .recomputable = in_kernel && !anchored && std::ranges::none_of(node.operands, is_overwritten)};
}

}  // namespace

Groups::Groups(const Graph& graph, const Gpu& gpu)
    : graph_(graph),
      gpu_(gpu),
      idle_us_(idle_us(gpu)),
      first_owners_(graph.size(), kNoGroup),
      readers_(graph.size()),
      traits_(graph.size()) {
  auto keep = [&](NodeId result) {
    ++readers_[graph.base(result)];
    traits_[graph.base(result)].exposed = true;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto kind = step_kind(graph, id);
    traits_[id] = traits_of(graph, id, kind == Step::Kind::kKernel);
    if (graph[id].op == Op::kResult) {
      first_owners_[id] = first_owners_[graph[id].operands[0]];
      groups_[first_owners_[id]]->members.push_back(id);
    } else if (is_idle_store(graph, id)) {
      keep(graph[id].operands[1]);
    } else if (kind) {
      first_owners_[id] = alive_++;
      groups_.push_back(std::make_unique<Group>(
          Group{.summary = summarize(graph, id, gpu), .members = {id}, .order = (id + 1) * kOrderGap}));
      for (const Read& read : groups_.back()->summary.reads) {
        ++readers_[read.node];
        if (kind != Step::Kind::kKernel) traits_[read.node].exposed = true;
      }
    }
  }
  std::ranges::for_each(graph.outputs(), keep);
  parents_.resize(groups_.size());
  std::iota(parents_.begin(), parents_.end(), 0);
  visits_.resize(groups_.size());
  order_effects();
}

void Groups::order_effects() {
  NodeId last_library = kNoNode;
  for (GroupId id = 0; id < size(); ++id) {
    Group& group = *groups_[id];
    const NodeId node = group.members.front();
    if (group.summary.kind == Step::Kind::kLibrary) {
      if (last_library != kNoNode) group.follows.push_back({last_library, node, Edge::Kind::kOrder});
      last_library = node;
    }
    for (const Read& read : group.summary.reads) {
      const NodeId store = graph_[read.node].op == Op::kInput ? graph_.store_into(read.node) : kNoNode;
      if (store == kNoNode) continue;
      Group& writer = *groups_[first_owners_[store]];
      writer.follows.push_back({node, store, Edge::Kind::kOrder});
      writer.order = std::max(writer.order, group.order + kOrderGap / 2);
    }
  }
}

GroupId Groups::find(GroupId id) const {
  while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
  return id;
}

GroupId Groups::owner(NodeId node) const {
  if (first_owners_[node] == kNoGroup) return kNoGroup;
  const GroupId id = find(first_owners_[node]);
  return is_alive(id) ? id : kNoGroup;
}

std::vector<GroupId> Groups::in_order() const {
  std::vector<std::pair<int64_t, GroupId>> keyed;
  for (GroupId id = 0; id < size(); ++id) {
    if (is_alive(id)) keyed.emplace_back(groups_[id]->order, id);
  }
  std::ranges::sort(keyed);
  std::vector<GroupId> ids;
  ids.reserve(keyed.size());
  for (const auto& [order, id] : keyed) ids.push_back(id);
  return ids;
}

std::vector<NodeId> Groups::sorted_members(GroupId id) const {
  std::vector<NodeId> members = groups_[id]->members;
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  return members;
}

void Groups::index_spine(std::span<const GroupId> order) {
  struct Path {
    int64_t length = 0;
    GroupId previous = kNoGroup;
    int position = -1;  // on the spine
  };
  std::vector<Path> paths(groups_.size());
  std::vector<std::pair<GroupId, GroupId>> edges;  // in the order of their second groups
  GroupId last = kNoGroup;
  for (GroupId id : order) {
    Path& path = paths[id];
    for_each_predecessor(id, [&](GroupId other, Edge) {
      edges.emplace_back(other, id);
      if (paths[other].length > path.length) path = {paths[other].length, other};
    });
    path.length += groups_[id]->summary.kind == Step::Kind::kLibrary ? size() : 1;
    if (last == kNoGroup || path.length > paths[last].length) last = id;
  }
  spine_.clear();
  for (GroupId id = last; id != kNoGroup; id = paths[id].previous) spine_.push_back(name_node(id));
  std::ranges::reverse(spine_);
  auto position = static_cast<int>(spine_.size());
  for (GroupId id = last; id != kNoGroup; id = paths[id].previous) paths[id].position = --position;

  reaches_.assign(groups_.size(), {-1, std::numeric_limits<int>::max()});
  for (const auto& [from, to] : edges)
    reaches_[to].last_before = std::max({reaches_[to].last_before, reaches_[from].last_before, paths[from].position});
  for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
    const auto [from, to] = *edge;
    const int after = paths[to].position < 0 ? reaches_[to].first_after : paths[to].position;
    reaches_[from].first_after = std::min(reaches_[from].first_after, after);
  }
}

// Since the spine was indexed, `first` may have taken in the start of that stretch of it, and `second` its end.
std::optional<NodeId> Groups::spine_between(GroupId first, GroupId second) const {
  const int start = reaches_[first].first_after;
  const int stop = reaches_[second].last_before + 1;
  if (start >= stop) return std::nullopt;
  auto group_of = [&](NodeId node) { return find(first_owners_[node]); };
  auto link = spine_.begin() + start;
  if (group_of(*link) == first)
    link = std::partition_point(link, spine_.begin() + stop, [&](NodeId node) { return group_of(node) == first; });
  if (link == spine_.begin() + stop || group_of(*link) == second) return std::nullopt;
  return *link;
}

std::optional<NodeId> Groups::between(GroupId first, GroupId second) {
  if (const auto third = spine_between(first, second)) return third;
  ++search_;
  ancestors_.clear();
  std::optional<NodeId> found;
  auto search_from = [&](GroupId id) {
    for_each_predecessor(id, [&](GroupId other, Edge edge) {
      if (other == first && id != second && !found) found = edge.consumer;
      if (groups_[other]->order <= groups_[first]->order || visits_[other] == search_) return;
      visits_[other] = search_;
      ancestors_.push_back(other);
    });
  };
  search_from(second);
  for (size_t next = 0; next < ancestors_.size() && !found; ++next) search_from(ancestors_[next]);
  return found;
}

// The merged group takes the place of `first`, so what else it waits for moves ahead of that, if there is room.
bool Groups::try_move_before(GroupId first, GroupId second) {
  const int64_t high = groups_[first]->order;
  int64_t low = high - kOrderGap;
  auto raise_low = [&](GroupId other, Edge) {
    if (other != first && visits_[other] != search_) low = std::max(low, groups_[other]->order);
  };
  for_each_predecessor(second, raise_low);
  for (GroupId id : ancestors_) for_each_predecessor(id, raise_low);
  const int64_t gap = (high - low) / (std::ssize(ancestors_) + 1);
  if (gap == 0) return false;
  std::ranges::sort(ancestors_, {}, [&](GroupId id) { return std::pair(groups_[id]->order, id); });
  for (size_t place = 0; place < ancestors_.size(); ++place)
    groups_[ancestors_[place]]->order = low + gap * (static_cast<int64_t>(place) + 1);
  return true;
}

void Groups::merge(GroupId first, GroupId second, Summary merged) {
  Group& kept = *groups_[first];
  Group& gone = *groups_[second];
  if (!try_move_before(first, second)) {
    int64_t order = 0;
    for (GroupId id : in_order()) groups_[id]->order = order += kOrderGap;
    between(first, second);
    expect(try_move_before(first, second), "a renumbered order has room");
  }
  for (const Summary* summary : {&kept.summary, &gone.summary}) {
    for (const Read& read : summary->reads) --readers_[read.node];
  }
  for (const Read& read : merged.reads) ++readers_[read.node];
  auto absorb = [](auto& into, auto& from) {
    if (into.size() < from.size()) std::swap(into, from);
    into.insert(into.end(), from.begin(), from.end());
  };
  absorb(kept.members, gone.members);
  absorb(kept.follows, gone.follows);
  kept.summary = std::move(merged);
  reaches_[first] = {std::max(reaches_[first].last_before, reaches_[second].last_before),
                     std::min(reaches_[first].first_after, reaches_[second].first_after)};
  groups_[second].reset();
  parents_[second] = first;
  --alive_;
}

// Nothing may compute it any more, if it is read only under a mask that never holds.
void Groups::write_reduction(NodeId node) {
  if (graph_[node].kind() != OpKind::kReduction || owner(node) == kNoGroup) return;
  Summary& summary = groups_[owner(node)]->summary;
  if (summary.find_write(node) != nullptr || !summary.can_write(node)) return;
  summary.write_reduction(graph_, node);
  summary.predicted_us = predict_us(graph_, summary, gpu_);
}

void Groups::replace(GroupId id, std::vector<NodeId> members, Summary summary) {
  std::vector<NodeId> unread;
  auto install = [&](GroupId target, std::vector<NodeId> new_members, Summary new_summary) {
    Group& group = *groups_[target];
    for (const Read& read : new_summary.reads) ++readers_[read.node];
    for (const Read& read : group.summary.reads) {
      if (--readers_[read.node] == 0) unread.push_back(read.node);
    }
    group.members = std::move(new_members);
    group.summary = std::move(new_summary);
    if (!group.members.empty()) return;
    groups_[target].reset();
    --alive_;
  };
  install(id, std::move(members), std::move(summary));
  for (const Read& read : groups_[id]->summary.reads) write_reduction(read.node);
  while (!unread.empty()) {
    const NodeId node = unread.back();
    unread.pop_back();
    const GroupId producer = owner(node);
    if (producer == kNoGroup || readers_[node] > 0 || groups_[producer]->summary.kind != Step::Kind::kKernel) continue;
    if (groups_[producer]->summary.find_write(node) == nullptr) continue;
    Summary rest = groups_[producer]->summary;
    auto& writes = rest.space.writes;
    auto is_unread = [&](const Anchor& write) {
      return readers_[write.node] == 0 && graph_[write.node].op != Op::kStore;
    };
    writes.erase(std::remove_if(writes.begin(), writes.end(), is_unread), writes.end());
    std::vector<NodeId> rest_members = sorted_members(producer);
    resummarize(graph_, rest_members, gpu_, rest);
    install(producer, std::move(rest_members), std::move(rest));
  }
}

}  // namespace fuser
