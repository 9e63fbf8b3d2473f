#pragma once

#include <algorithm>
#include <cstdint>

#include "ir/extent.h"
#include "scheduler/gpu.h"

// The one form of every launch. Its points are a matrix, each of whose two dimensions is spread over blocks, threads,
// loops and the lanes of a vector. Reductions run along its rows, across them, or over both.

namespace fuser {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;  // of launches that are packed together
constexpr int kVectorBytes = 16;
constexpr int kSectorBytes = 32;

// What a launch has to do, as far as its mapping and its time depend on it.
struct Work {
  Extent rows = 1;
  Extent columns = 1;
  Extent sheets = 1;         // that the rows are in, as in Matrix
  Extent rows_by_sheet = 1;  // if there are several
  int row_lanes = 1;         // adjacent elements that its accesses want in one thread
  int column_lanes = 1;
  int segment_threads = 1;     // neighbours along a row that share a segment, as in Matrix
  bool rows_fast = false;      // neighbours in memory are in neighbouring rows
  bool peeled = false;         // rows start anywhere in a vector
  bool tiled = false;          // a block's rows are adjacent in memory, and pass through shared memory as one flat tile
  int passes = 0;              // over a row, with reductions along it between them; 0 without such reductions
  int along_words = 0;         // of the states that reductions along the rows keep for each row
  int across_words = 0;        // and those across the rows, for each column
  int scan_words = 0;          // and scans along the rows, for each point
  int batched_states = 0;      // of those along the rows, the ones that take their elements in batches
  int all_words = 0;           // of the states of reductions over the whole matrix
  bool must_finish = false;    // its rows may not be split over blocks
  bool may_pack = true;        // other kernels may be there to share its launch
  bool ordered = false;        // rows that write to one destination must run in order, in one warp
  int element_bytes = 4;       // of the access that the lanes are chosen for
  int64_t run = 0;             // its elements that are adjacent along the fast dimension, if that is not all of them
  bool runs_continue = true;   // in the other dimension
  int streamed_bytes = 0;      // loaded for each point
  int stageable_bytes = 0;     // those of them that can be copied straight to shared memory
  int tiled_bytes = 0;         // stored for each point by way of a tile
  int table_bytes = 0;         // loaded for each point from tensors that rows share
  int row_bytes = 0;           // loaded for each row
  int narrow_accesses = 0;     // for each point, those that a vector does not serve
  int scattered_accesses = 0;  // and those where neighbouring threads are far apart in memory
  int shifted_loads = 0;       // for each vector
  int crossing_bytes = 0;  // of an element of the access that runs across the vectors of the others, if there is one
  bool crossing_stores = false;
  double read_bytes = 0;
  double written_bytes = 0;
  double instructions = 0;           // for each point
  double repeated_instructions = 0;  // more, if no value stays in a register between the passes
  double row_instructions = 0;       // for each row, in each of its threads

  friend bool operator==(const Work&, const Work&) = default;

  bool transposes() const { return row_lanes > 1 && column_lanes > 1; }
  Extent sheet_rows() const { return sheets == 1 ? rows : rows_by_sheet; }
  // The columns that threads must cover.
  Extent padded_columns() const { return peeled ? columns + (column_lanes - 1) : columns; }
};

// How one dimension is spread. Neighbouring lanes, then threads, steps and blocks, take neighbouring elements.
struct Spread {
  int lanes = 1;
  int threads = 1;
  int steps = 1;  // unrolled, and only for columns
  Extent blocks = 1;
  bool loops = false;  // the blocks take several turns

  int64_t tile() const { return int64_t{lanes} * threads * steps; }
};

// How the blocks that share a row merge their states. Those that do so within the launch are a crew.
enum class Meeting : uint8_t {
  kLater,    // in another launch, unless one block has all of the row
  kCluster,  // in each other's shared memory
  kGrid,     // in global memory; the launch is cooperative, so all its blocks run at once
};

// The first `crews` crews or blocks start `clocks` apart. In step, they would all load at once and then all compute.
struct Stagger {
  int crews = 0;
  int clocks = 0;
};
// Up to this many waves or laps do not repay the wait.
constexpr int kLeastStaggeredWaves = 2;

struct Mapping {
  Spread rows;
  Spread columns;
  Meeting meeting = Meeting::kLater;
  // Loads go through shared memory, which has room for `staged_turns` turns of the column loop, of `staged_rows`
  // turns of the row loop. So a long row is read once, and the next rows arrive during this one's reductions.
  int staged_turns = 0;
  int staged_rows = 0;
  // The column loop may have more turns than that. Each pass then goes back from where the one before it ended.
  bool zigzags = false;
  bool rereads = false;    // without a column loop, each pass loads from shared memory, which spares registers
  int resident = 0;        // if not 0, blocks that must fit on a multiprocessor together, which bounds their registers
  bool backwards = false;  // the last block runs first, to find in the cache what the launch before it ended with
  Stagger stagger;

  int threads() const { return rows.threads * columns.threads; }
  Extent blocks() const { return rows.blocks * columns.blocks; }
  int crew() const { return meeting == Meeting::kLater ? 1 : static_cast<int>(columns.blocks.hint()); }
  int cluster() const { return meeting == Meeting::kCluster ? crew() : 1; }
  // Whether a reduction along a row ends within the launch.
  bool finishes_rows() const { return meeting != Meeting::kLater || columns.blocks == 1; }
  // Whether values stay in registers from one pass to the next.
  bool keeps_values() const { return !columns.loops && !rereads; }
  // Whether blocks stay to take turns on rows that they stream through shared memory.
  bool streams_rows() const { return rows.loops && columns.loops; }
  bool descends(int pass) const { return zigzags && pass % 2 == 1; }
  // The steps whose elements are one batch. In a loop, a vector along the row is enough, and has its own checks.
  int batch_steps() const { return columns.loops && columns.lanes > 1 ? 1 : columns.steps; }
  bool shares_launches() const { return threads() == kBlockThreads && crew() == 1 && staged_turns == 0; }
};

// Row threads merge their states for a column only if their rows start at the same place in a vector. This many
// neighbouring ones stay apart.
inline int separate_row_threads(const Work& work, const Mapping& mapping) {
  return work.peeled ? std::min(mapping.rows.threads, mapping.columns.lanes) : 1;
}

// A crew's blocks take equal stretches of a tiled row, so that only their last steps may be past its end.
inline bool has_stretches(const Work& work, const Mapping& mapping) { return work.tiled && mapping.crew() > 1; }

// Neighbouring tiles of rows, and so neighbouring blocks, are in neighbouring sheets. The blocks are a multiple of the
// sheets, so each stays in its own.
inline Extent sheet_tiles(const Work& work, const Mapping& mapping) {
  return ceil_div(work.sheet_rows(), mapping.rows.tile());
}

// The partial states that a launch leaves for each column of a sheet. A loop along the row cannot keep them from lap
// to lap.
inline Extent sheet_parts(const Work& work, const Mapping& mapping) {
  const bool by_tile = mapping.columns.loops || !mapping.rows.loops;
  return (by_tile ? sheet_tiles(work, mapping) : mapping.rows.blocks.hint() / work.sheets.hint()) *
         separate_row_threads(work, mapping);
}

// The mapping with the least predicted time. It may have fewer lanes than the work asks for, and stages nothing if
// tiled work has rows too long for a tile. Guards what it relies on.
Mapping choose_mapping(const Work& work, const Gpu& gpu);

}  // namespace fuser
