#pragma once

#include <functional>

#include "codegen/access_printer.h"

namespace fuser {

// Prints where a thread is: its place in the launch, the loops over the rows (in laps) and along a row (in turns), and
// the copies to shared memory that run ahead of them.
class LoopPrinter {
 public:
  // Tells `values` which bounds need checks.
  LoopPrinter(const Stage& stage, bool packed, Draft& draft, ValuePrinter& values, AccessPrinter& accesses);

  void place_thread();
  // Declares shared memory from `offset` on, and returns the bytes that it takes. Starts what the first lap needs.
  int start(int offset);

  // Runs `print` with `row` defined. It must call `await_row` before it uses a staged value.
  void for_laps(const std::function<void()>& print);
  void await_row();
  void for_turns(int pass, const std::function<void()>& print);

  void define_row(std::string_view lap);
  // The number of the block's rows among all, as an expression.
  std::string row_tile(std::string_view lap);
  // Likewise among those of its sheet, from that.
  std::string within_sheet(const std::string& tile) const;
  std::string row_blocks() { return values_.size("row_blocks", mapping_.rows.blocks); }

 private:
  std::string column_blocks() { return values_.size("column_blocks", mapping_.columns.blocks); }
  std::string_view row_bound() const { return work_.sheets == 1 ? "rows" : "sheet_rows"; }
  std::string turn_stride();
  std::string has_lap(std::string_view lap);
  void define_tile();
  void fetch_first_turns(std::string_view lap);
  void refill(int pass);

  const Work& work_;
  const Stage& stage_;
  const Mapping& mapping_;
  bool packed_;
  Draft& draft_;
  ValuePrinter& values_;
  AccessPrinter& accesses_;
};

}  // namespace fuser
