#pragma once

#include <functional>
#include <span>

#include "codegen/value_printer.h"

namespace fuser {

// Prints the unrolled loops over a thread's steps and lanes, and the loads and stores in them.
class AccessPrinter {
 public:
  AccessPrinter(const Stage& stage, Draft& draft, ValuePrinter& values);

  // Runs `print` inside the loop over the steps, with `column` defined, if `variables` has a column's.
  void for_steps(uint32_t variables, const std::function<void()>& print);
  // As for_steps. In a loop along the row it skips vectors outside it, and has a version without checks for whole ones.
  void for_vectors_inside(const std::function<void()>& print);
  // In a loop along the row, prints a version without checks for the turns in which all steps are inside it.
  void apart_for_whole_turns(const std::function<void()>& print);
  // Runs `print` inside the loops over the lanes among `variables`.
  void for_lanes(uint32_t variables, const std::function<void()>& print);
  // "[step][row_lane]" and the like, or those extents, for an array that varies with `variables`.
  std::string subscripts(uint32_t variables) const;
  std::string extents(uint32_t variables) const;

  // Declares and issues the loads among `needed`, all of them before any is used. `by_column` picks those that vary
  // along a row, or those that do not.
  void load(std::span<const ValueId> needed, bool by_column);
  // Starts the copies of a turn's or a row's staged loads into shared memory.
  void start_copies(bool by_column);
  // Declares where they go, from `offset` on, and returns the bytes that it takes.
  int declare_staging(int offset);
  // Writes out the tiles that the block's stores went to.
  void flush_tiles();

  // One step of stores: `print_lane` comes first in the loop over the lanes.
  void store(std::span<const StageStore* const> stores, uint32_t variables, const std::function<void()>& print_lane);

 private:
  std::string address(int buffer, const Access& access, const std::string& slot);
  std::string wanted(const Access& access, uint32_t variables, ValueId mask);
  // "first, last" of the lanes that may be touched, unless that is all of them.
  std::optional<std::pair<std::string, std::string>> lane_bounds(const Access& access) const;
  std::optional<std::pair<std::string, std::string>> readable_bounds(ValueId load);
  std::string span(ValueId load);
  bool is_by_column(ValueId load) const;
  std::string staging_slot(ValueId load);
  int tile_bytes(int buffer) const;
  std::string tile(int buffer, const std::string& shared) const;
  std::string load_tile(ValueId load);
  std::string store_tile(const StageStore& store) const;
  bool loads_the_same(ValueId one, ValueId other) const;
  ValueId tested_mask(ValueId load) const;
  // `source` is the load that is issued for it.
  void declare_load(ValueId id, ValueId source);
  void issue_load(ValueId id);
  void finish_store(const StageStore& store, const std::string& values);

  const Stage& stage_;
  const Body& body_;
  const Mapping& mapping_;
  Draft& draft_;
  ValuePrinter& values_;
};

}  // namespace fuser
