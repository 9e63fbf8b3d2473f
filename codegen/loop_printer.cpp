#include "codegen/loop_printer.h"

#include <algorithm>

namespace fuser {

LoopPrinter::LoopPrinter(const Stage& stage, bool packed, Draft& draft, ValuePrinter& values, AccessPrinter& accesses)
    : work_(stage.work),
      stage_(stage),
      mapping_(stage.mapping),
      packed_(packed),
      draft_(draft),
      values_(values),
      accesses_(accesses) {
  auto is_exact = [&](Extent extent, const Spread& spread) {
    if (!extent.is_constant() || !spread.blocks.is_constant()) return false;
    const int64_t covered = spread.tile() * spread.blocks.hint();
    const bool fixed_turns = &spread == &mapping_.columns && mapping_.staged_turns > 0 && !mapping_.zigzags;
    const int64_t turns = !spread.loops ? 1 : fixed_turns ? mapping_.staged_turns : extent.hint() / covered;
    return (!packed || extent == 1) && covered * turns == extent.hint();
  };
  values_.checks_rows =
      !is_exact(work_.rows, mapping_.rows) || (mapping_.rows.loops && mapping_.staged_rows > 1) || work_.ordered;
  values_.checks_columns = work_.peeled || !is_exact(work_.columns, mapping_.columns);
}

void LoopPrinter::place_thread() {
  const Spread& rows = mapping_.rows;
  const Spread& columns = mapping_.columns;
  draft_.line("const Index rows = {}, columns = {};", values_.size("rows", work_.rows),
              values_.size("columns", work_.columns));
  auto split = [&](std::string_view what, bool by_rows, const std::string& fast, bool only_fast) {
    const std::string_view first = by_rows ? "row" : "column";
    const std::string_view second = by_rows ? "column" : "row";
    if (only_fast) return draft_.line("const Index {0}_{2} = {2}, {1}_{2} = 0;", first, second, what);
    draft_.line("const Index {0}_{2} = {2} % {3}, {1}_{2} = {2} / {3};", first, second, what, fast);
  };
  draft_.line("const unsigned thread = own_thread<{}>();", mapping_.threads());
  split("thread", work_.rows_fast, std::to_string((work_.rows_fast ? rows : columns).threads),
        (work_.rows_fast ? columns : rows).threads == 1);
  if (mapping_.backwards) draft_.line("block = {} - 1 - block;", values_.size("blocks", mapping_.blocks(), "unsigned"));
  // The blocks of a crew are neighbours.
  const bool by_rows =
      (columns.blocks == 1 && work_.rows != 1) || (work_.rows_fast && mapping_.crew() == 1 && rows.blocks != 1);
  const bool only_fast = (by_rows ? columns : rows).blocks == 1;
  split("block", by_rows, only_fast ? "" : fmt::format("unsigned({})", by_rows ? row_blocks() : column_blocks()),
        only_fast);
  if (work_.sheets != 1) {
    draft_.line("const Index sheets = {}, sheet_rows = {};", values_.size("sheets", work_.sheets),
                values_.size("sheet_rows", work_.sheet_rows()));
    draft_.line("const Index sheet_start = Natural(row_block) % Natural(sheets) * (sheet_rows / {});", rows.lanes);
  }
  const bool stretches = has_stretches(work_, mapping_);
  if (stretches) {
    draft_.line("const Index stretch = Natural(columns + {}) / {};", mapping_.crew() - 1, mapping_.crew());
    draft_.line("const Index rest = columns - stretch * column_block, own_stretch = rest < stretch ? rest : stretch;");
  }
  draft_.line("const Index own_column = {} * column_block + column_thread;",
              stretches ? "stretch" : std::to_string(columns.threads * columns.steps));
  if (std::ranges::any_of(stage_.stores, &StageStore::once_per_row))
    draft_.line("const bool leads_row = column_thread == 0 && column_block == 0;");
  if (mapping_.zigzags) {
    draft_.line("const int turns = Natural(columns + {} + {} * {} - 1) / Natural({} * {});",
                work_.peeled ? columns.lanes - 1 : 0, columns.lanes, turn_stride(), columns.lanes, turn_stride());
  }
}

std::string LoopPrinter::turn_stride() {
  return fmt::format("Index({}) * {}", column_blocks(), mapping_.columns.threads * mapping_.columns.steps);
}

std::string LoopPrinter::row_tile(std::string_view lap) {
  return mapping_.rows.loops ? fmt::format("(row_block + {} * Index({}))", lap, row_blocks()) : "row_block";
}

std::string LoopPrinter::within_sheet(const std::string& tile) const {
  return work_.sheets == 1 ? tile : fmt::format("Index(Natural({}) / Natural(sheets))", tile);
}

std::string LoopPrinter::has_lap(std::string_view lap) {
  return fmt::format("{} * {} < {}", mapping_.rows.tile(), within_sheet(row_tile(lap)), row_bound());
}

void LoopPrinter::define_row(std::string_view lap) {
  std::string row = fmt::format("{} * {} + row_thread", mapping_.rows.threads, within_sheet(row_tile(lap)));
  if (values_.checks_rows) draft_.line("const bool row_ok = {} * ({}) < {};", mapping_.rows.lanes, row, row_bound());
  if (work_.sheets != 1) row += " + sheet_start";
  draft_.line("const Index row = {};", values_.repeats_first_row() ? fmt::format("row_ok ? {} : 0", row) : row);
  if (mapping_.staged_rows > 1) draft_.line("const int shelf = {} % {};", lap, mapping_.staged_rows);
  if (work_.tiled) define_tile();
}

// Whole rows, or a crew's block's stretch of one.
void LoopPrinter::define_tile() {
  draft_.line("const Index tile_column = own_column - column_thread, rows_left = rows - (row - row_thread);");
  draft_.line("const i64 tile_start = i64(row - row_thread) * columns + tile_column;");
  if (!has_stretches(work_, mapping_)) {
    return draft_.line("const int tile_count = int(rows_left < {0} ? rows_left : {0}) * int(columns);",
                       mapping_.rows.threads);
  }
  draft_.line("const int tile_count = rows_left > 0 && own_stretch > 0 ? own_stretch : 0;");
}

int LoopPrinter::start(int offset) {
  const auto [crews, clocks] = mapping_.stagger;
  if (crews > 0 && !packed_) {
    draft_.line("if (blockIdx.x < {} && rows > {}) pause(blockIdx.x / {} * {});", crews * mapping_.crew(),
                kLeastStaggeredWaves * crews * mapping_.rows.tile(), mapping_.crew(), clocks);
  }
  if (mapping_.staged_turns == 0) return 0;
  const int bytes = accesses_.declare_staging(offset);
  values_.open(mapping_.columns.loops ? "auto fetch = [&](int lap, int turn)" : "auto fetch = [&](int lap)");
  define_row("lap");
  if (mapping_.columns.loops) draft_.line("const Index turn_column = own_column + turn * {};", turn_stride());
  accesses_.start_copies(false);
  accesses_.start_copies(true);
  draft_.line("commit_copies();");
  values_.close(";");
  if (mapping_.staged_rows > 1) draft_.line("for (int lap = 0; lap < {}; ++lap) fetch(lap);", mapping_.staged_rows - 1);
  if (mapping_.columns.loops) fetch_first_turns("0");
  return bytes;
}

void LoopPrinter::fetch_first_turns(std::string_view lap) {
  draft_.line("#pragma unroll 1");
  draft_.line("for (int turn = 0; turn < {}; ++turn) fetch({}, turn);", mapping_.staged_turns, lap);
}

void LoopPrinter::for_laps(const std::function<void()>& print) {
  const bool loops = mapping_.rows.loops;
  if (loops) values_.open(fmt::format("for (int lap = 0; {}; ++lap)", has_lap("lap")));
  if (mapping_.staged_turns > 0 && !mapping_.columns.loops)
    draft_.line("fetch({});", loops ? fmt::format("lap + {}", mapping_.staged_rows - 1) : "0");
  define_row("lap");
  print();
  if (loops && mapping_.zigzags) {
    values_.open(fmt::format("if ({})", has_lap("(lap + 1)")));
    fetch_first_turns("lap + 1");
    values_.close();
  }
  if (loops) values_.close();
}

void LoopPrinter::await_row() {
  if (mapping_.staged_turns == 0 || mapping_.columns.loops) return;
  draft_.line("await_copies<{}>();", mapping_.staged_rows - 1);
  if (work_.tiled) draft_.line("__syncthreads();");
}

void LoopPrinter::for_turns(int pass, const std::function<void()>& print) {
  const Spread& columns = mapping_.columns;
  if (!columns.loops) {
    // What is defined in a scope is loaded and computed again in the next.
    if (mapping_.rereads) values_.open("");
    print();
    if (mapping_.rereads) values_.close();
    return;
  }
  const bool staged = mapping_.staged_turns > 0;
  const std::string turns = mapping_.zigzags ? "turns" : std::to_string(mapping_.staged_turns);
  const std::string more =
      staged ? "turn < " + turns
             : fmt::format("{} * (own_column - column_thread + turn * {}) < columns{}", columns.lanes, turn_stride(),
                           work_.peeled ? fmt::format(" + {}", columns.lanes - 1) : "");
  draft_.line("#pragma unroll 1");
  values_.open(mapping_.descends(pass) ? "for (int turn = turns - 1; turn >= 0; --turn)"
                                       : fmt::format("for (int turn = 0; {}; ++turn)", more));
  draft_.line("const Index turn_column = own_column + turn * {};", turn_stride());
  if (mapping_.zigzags || (staged && pass == 0)) draft_.line("await_copies<{}>();", mapping_.staged_turns - 1);
  print();
  if (staged) refill(pass);
  values_.close();
}

// A turn that waits also commits a group of copies, be it empty, so the one that it waits for is always equally far
// back. Its slot gets the next turn to need it: in this row, or in the next lap's.
void LoopPrinter::refill(int pass) {
  if (mapping_.zigzags) {
    const std::string next = fmt::format("turn {} {}", mapping_.descends(pass) ? '-' : '+', mapping_.staged_turns);
    draft_.line("if (unsigned({0}) < unsigned(turns)) fetch({1}, {0});", next, mapping_.rows.loops ? "lap" : "0");
    draft_.line("else commit_copies();");
  } else if (pass == 0) {
    draft_.line("commit_copies();");
  } else if (pass == work_.passes - 1 && mapping_.rows.loops) {
    draft_.line("if ({}) fetch(lap + 1, turn);", has_lap("(lap + 1)"));
  }
}

}  // namespace fuser
