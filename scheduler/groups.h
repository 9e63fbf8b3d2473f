#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "scheduler/can_fuse.h"

namespace fuser {

using GroupId = int32_t;
constexpr GroupId kNoGroup = -1;

// The two nodes that make two groups neighbours.
struct Edge {
  enum class Kind : uint8_t {
    kValue,    // `consumer` reads `producer`
    kOrder,    // it must follow it
    kSibling,  // neither waits for the other
  };

  NodeId producer;
  NodeId consumer;
  Kind kind = Kind::kValue;
};

// Two groups that might share a kernel.
struct Pair {
  GroupId first;
  GroupId second;
  Edge names;
  double saving_us = 0;
};

struct Refusal {
  Pair pair;
  Rejection rejection;
};

struct Group {
  Summary summary;
  std::vector<NodeId> members;  // in any order, and perhaps repeated
  std::vector<Edge> follows;    // a store follows the readers of its target, and a library call the one before it
  int64_t order = 0;            // grows along every edge
};

// What recomputation asks about a node, again and again.
struct Traits {
  int64_t elements = 0;
  uint8_t element_bytes = 0;  // on a GPU
  bool in_kernel = false;
  bool recomputable = false;
  bool exposed = false;  // it is in memory whatever the kernels do, for an output or for a step of another kind
};

// The graph's operations, as groups that merge. It starts with one group for each, and stays free of cycles.
class Groups {
 public:
  Groups(const Graph& graph, const Gpu& gpu);

  const Graph& graph() const { return graph_; }
  FusionContext context() const { return {graph_, gpu_, readers_, idle_us_}; }
  // A group lives until it merges into another, or until nothing needs it.
  bool is_alive(GroupId id) const { return groups_[id] != nullptr; }
  const Group& operator[](GroupId id) const { return *groups_[id]; }
  GroupId size() const { return static_cast<GroupId>(groups_.size()); }
  int alive() const { return alive_; }
  // The living groups, each after those that it waits for.
  std::vector<GroupId> in_order() const;
  bool precedes(GroupId a, GroupId b) const {
    return std::pair(groups_[a]->order, a) < std::pair(groups_[b]->order, b);
  }
  std::vector<NodeId> sorted_members(GroupId id) const;

  // The group that `id` has become part of.
  GroupId find(GroupId id) const;
  // The group whose own operation a node is; kNoGroup if it has none, or is only recomputed.
  GroupId owner(NodeId node) const;

  // One of a living group's own operations, to stand for it.
  NodeId name_node(GroupId id) const { return groups_[id]->summary.space.writes.front().node; }
  Edge sibling_edge(GroupId first, GroupId second) const {
    return {name_node(first), name_node(second), Edge::Kind::kSibling};
  }
  // Whether an edge only keeps two library calls in their order.
  bool is_library_order(Edge edge) const {
    return edge.kind == Edge::Kind::kOrder && graph_[edge.consumer].op == Op::kExtern;
  }

  const Traits& traits(NodeId node) const { return traits_[node]; }

  template <class Visit>
  void for_each_predecessor(GroupId id, Visit visit) const {
    auto follow = [&](Edge edge) {
      const GroupId other = owner(edge.producer);
      if (other != kNoGroup && other != id) visit(other, edge);
    };
    for (const Read& read : groups_[id]->summary.reads) follow({read.node, read.reader});
    for (const Edge& edge : groups_[id]->follows) follow(edge);
  }

  // Lets `between` answer without a search where a part of the spine lies between two groups. The spine is the longest
  // path through all the library calls. Merges keep what this learns true, and `replace` does not.
  void index_spine(std::span<const GroupId> order);
  // A node of a third group on a path from `first` to `second`, which comes later in the order.
  std::optional<NodeId> between(GroupId first, GroupId second);
  // Right after `between` has found nothing for the same pair.
  void merge(GroupId first, GroupId second, Summary merged);
  // Gives a kernel other members. A reduction that is then read is written, and what is no longer read is no longer
  // written, or computed.
  void replace(GroupId id, std::vector<NodeId> members, Summary summary);

 private:
  void order_effects();
  std::optional<NodeId> spine_between(GroupId first, GroupId second) const;
  bool try_move_before(GroupId first, GroupId second);
  void write_reduction(NodeId node);

  const Graph& graph_;
  const Gpu& gpu_;
  double idle_us_;
  std::vector<std::unique_ptr<Group>> groups_;  // the plans take the memory of those that are gone
  mutable std::vector<GroupId> parents_;
  std::vector<GroupId> first_owners_;
  std::vector<int> readers_;
  std::vector<Traits> traits_;
  int alive_ = 0;

  // Positions on the spine: the last that a group waits for, and the first that waits for it.
  struct Reach {
    int last_before;
    int first_after;
  };
  std::vector<NodeId> spine_;  // a node of each of its groups
  std::vector<Reach> reaches_;
  std::vector<int> visits_;
  int search_ = 0;
  std::vector<GroupId> ancestors_;  // of the last search's `second`, that come after its `first`
};

}  // namespace fuser
