#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <vector>

#include "scheduler/groups.h"

namespace fuser {

// Follows which groups can run, and the GPU memory of intermediates and outputs, while the groups run one by one.
class Liveness {
 public:
  // `order` has all the living groups.
  Liveness(const Groups& groups, std::span<const GroupId> order);

  bool has_run(GroupId id) const { return waits_[id] < 0; }
  bool is_ready(GroupId id) const { return waits_[id] == 0; }
  bool has_waiters(GroupId id) const { return first_waiters_[id] < first_waiters_[id + 1]; }

  // The memory that a group's results take.
  int64_t taken_bytes(GroupId id) const { return taken_[id]; }
  // Of the intermediates that it reads: all of those that nothing else has yet to read.
  int64_t freed_bytes(GroupId id) const;
  // The same, and an equal share of the others.
  int64_t shared_bytes(GroupId id) const;

  // Runs ready groups as one step. `notice` hears of each group that has become ready, or that is ready and has become
  // a value's last reader.
  void run(std::span<const GroupId> step, absl::FunctionRef<void(GroupId)> notice);
  // The most that has been in use.
  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Use {
    int64_t bytes = 0;  // that are freed after the last read
    int readers = 0;    // that have yet to run
    GroupId mixed = 0;  // their numbers, under exclusive or: so the last one's is left
  };

  void finish(GroupId id, absl::FunctionRef<void(GroupId)> notice);

  const Groups& groups_;
  std::vector<Use> uses_;  // by node
  std::vector<int64_t> taken_;
  std::vector<int> waits_;
  std::vector<int> first_waiters_;
  std::vector<GroupId> waiters_;
  int64_t used_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

// The memory of a value on a GPU; 0 on the host.
int64_t device_bytes(const Graph& graph, NodeId node);

// What sharing launches may add to the memory that is in use: a small part of the graph's inputs and outputs.
int64_t memory_allowance(const Graph& graph);

}  // namespace fuser
