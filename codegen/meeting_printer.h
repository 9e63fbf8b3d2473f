#pragma once

#include <span>

#include "codegen/value_printer.h"
#include "scheduler/occupancy.h"

namespace fuser {

// Prints the merging of the states that several threads have of the same reductions. All of them get the result.
class MeetingPrinter {
 public:
  // It takes shared memory from `shared_bytes` on, and adds to that.
  MeetingPrinter(const Stage& stage, Draft& draft, ValuePrinter& values, int& shared_bytes);

  // The threads of a row, in all the blocks of a crew.
  void meet_along(std::span<const ValueId> reductions);
  // A block's threads of a column, for one step. Returns whether that took shared memory.
  bool meet_across(std::span<const ValueId> reductions, const std::string& step);
  // All of a block's threads.
  void meet_all(std::span<const ValueId> reductions);
  // The threads of each segment, for all the steps of a turn.
  void meet_in_segment(ValueId reduction);
  // The threads of a row turn the elements of a scan's turn into its results.
  void meet_in_order(ValueId scan);
  // At a block's start, if it has a crew.
  void form_crew();
  // No block may send anything before this.
  void await_crew();

 private:
  // `count` threads, `stride` apart, in each of `blocks` blocks. Each has `states` states of a reduction.
  struct Party {
    int count;
    int stride;
    int states;
    int blocks = 1;
    bool repeats = false;  // in the loop over the rows
    std::string subscript;
  };

  bool meet(std::span<const ValueId> reductions, const Party& party);
  // The place after the `taken` bytes at `base`, which grow by its size.
  std::string buffer(std::string_view base, int& taken, ValueId reduction, int states, bool repeats) const;
  std::string shared_buffer(ValueId reduction, int states, bool repeats);
  int row_stride() const { return stage_.work.rows_fast ? mapping_.rows.threads : 1; }

  const Stage& stage_;
  const Mapping& mapping_;
  Draft& draft_;
  ValuePrinter& values_;
  int& shared_bytes_;
  int global_bytes_ = kCounterBytes;  // of the crew's
  bool crew_has_formed_ = false;
};

}  // namespace fuser
