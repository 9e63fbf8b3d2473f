#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "scheduler/can_fuse.h"

namespace fuser {

using GroupId = int32_t;
constexpr GroupId kNoGroup = -1;

// What makes one group wait for another: `consumer` reads `producer`, or must follow it.
struct Edge {
  NodeId producer;
  NodeId consumer;
  bool is_order = false;
};

struct Group {
  Summary summary;
  std::vector<NodeId> members;  // in any order, and perhaps repeated
  std::vector<Edge> follows;    // a store follows the readers of its target, and a library call the one before it
  int64_t order = 0;            // grows along every edge
  bool alive = true;
};

// The graph's operations, as groups that merge. It starts with one group for each, and stays free of cycles.
class Groups {
 public:
  Groups(const Graph& graph, const Gpu& gpu);

  const Graph& graph() const { return graph_; }
  FusionContext context() const { return {graph_, gpu_, readers_}; }
  const Group& operator[](GroupId id) const { return groups_[id]; }
  GroupId size() const { return static_cast<GroupId>(groups_.size()); }
  int alive() const { return alive_; }
  // The living groups, each after those that it waits for.
  std::vector<GroupId> in_order() const;
  bool precedes(GroupId a, GroupId b) const { return std::pair(groups_[a].order, a) < std::pair(groups_[b].order, b); }
  std::vector<NodeId> sorted_members(GroupId id) const;

  // The group that `id` has become part of.
  GroupId find(GroupId id) const;
  // The group whose own operation a node is; kNoGroup if it has none, or is only recomputed.
  GroupId owner(NodeId node) const;

  // Whether a value is in memory whatever the kernels do, for an output or for a step of another kind.
  bool is_exposed(NodeId node) const { return exposed_[node]; }

  template <class Visit>
  void for_each_predecessor(GroupId id, Visit visit) const {
    auto follow = [&](Edge edge) {
      const GroupId other = owner(edge.producer);
      if (other != kNoGroup && other != id) visit(other, edge);
    };
    for (const Read& read : groups_[id].summary.reads) follow({read.node, read.reader});
    for (const Edge& edge : groups_[id].follows) follow(edge);
  }

  // Lets `between` answer at once where library calls lie between two groups. Merges keep what it learns true.
  void index_library_calls();
  // A node of a third group on a path from `first` to `second`, which comes later in the order.
  std::optional<NodeId> between(GroupId first, GroupId second);
  // Right after `between` has found nothing for the same pair.
  void merge(GroupId first, GroupId second, Summary merged);
  // Gives a kernel other members. What is then no longer read is no longer written, or computed.
  void replace(GroupId id, std::vector<NodeId> members, Summary summary);

 private:
  void order_effects();
  bool try_move_before(GroupId first, GroupId second);

  const Graph& graph_;
  const Gpu& gpu_;
  std::vector<Group> groups_;
  mutable std::vector<GroupId> parents_;
  std::vector<GroupId> first_owners_;
  std::vector<int> readers_;
  std::vector<bool> exposed_;
  int alive_ = 0;

  struct LibraryBounds {
    NodeId last_before;
    NodeId first_after;
  };
  std::vector<LibraryBounds> libraries_;
  std::vector<int> visits_;
  int search_ = 0;
  std::vector<GroupId> ancestors_;  // of the last search's `second`, that come after its `first`
};

}  // namespace fuser
