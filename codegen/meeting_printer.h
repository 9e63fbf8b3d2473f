#pragma once

#include <span>

#include "codegen/value_printer.h"

namespace fuser {

// Prints the merging of the states that several threads have of the same reductions. All of them get the result.
class MeetingPrinter {
 public:
  // It takes shared memory from `shared_bytes` on, and adds to that.
  MeetingPrinter(const Stage& stage, Draft& draft, ValuePrinter& values, int& shared_bytes);

  // The threads of a row, in all the blocks of a cluster.
  void meet_along(std::span<const ValueId> reductions);
  // A block's threads of a column, for one step. Returns whether that took shared memory.
  bool meet_across(std::span<const ValueId> reductions, const std::string& step);
  // All of a block's threads.
  void meet_all(std::span<const ValueId> reductions);
  // The threads of a row turn the elements of a scan's turn into its results.
  void meet_in_order(ValueId scan);
  // No block may write to another's memory before this.
  void await_cluster_start();

 private:
  // `count` threads, `stride` apart, in each of `blocks` blocks. Each has `states` states of a reduction.
  struct Meeting {
    int count;
    int stride;
    int states;
    int blocks = 1;
    bool repeats = false;  // in the loop over the rows
    std::string subscript;
  };

  bool meet(std::span<const ValueId> reductions, const Meeting& meeting);
  std::string shared_buffer(ValueId reduction, int states, bool repeats);

  const Stage& stage_;
  const Mapping& mapping_;
  Draft& draft_;
  ValuePrinter& values_;
  int& shared_bytes_;
  bool cluster_has_started_ = false;
};

}  // namespace fuser
