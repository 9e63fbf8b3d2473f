#pragma once

#include <cstdint>

#include "ir/extent.h"
#include "scheduler/gpu.h"

// The one form of every launch. Its points are a matrix, each of whose two dimensions is spread over blocks, threads,
// loops and the lanes of a vector. Reductions run along its rows, across them, or over both.

namespace fuser {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;  // unless a row needs more
constexpr int kVectorBytes = 16;

// What a launch has to do, as far as its mapping and its time depend on it.
struct Work {
  Extent rows = 1;
  Extent columns = 1;
  int row_lanes = 1;  // adjacent elements that its accesses want in one thread
  int column_lanes = 1;
  bool rows_fast = false;  // neighbours in memory are in neighbouring rows
  bool peeled = false;     // rows start anywhere in a vector
  int passes = 0;          // over a row, with reductions along it between them; 0 without such reductions
  int across_words = 0;    // of the states that reductions across the rows keep for each column
  bool reduces_all = false;
  bool must_finish = false;  // its rows may not be split over blocks
  int streamed_bytes = 0;    // loaded for each point
  double read_bytes = 0;
  double written_bytes = 0;
  double instructions = 0;  // for each point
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

struct Mapping {
  Spread rows;
  Spread columns;
  bool clustered = false;  // the blocks of a row are a cluster
  // Loads go through shared memory, which has room for `staged_turns` turns of the column loop, of `staged_rows`
  // turns of the row loop. So a long row is read once, and the next rows arrive during this one's reductions.
  int staged_turns = 0;
  int staged_rows = 0;
  int resident = 0;  // if not 0, blocks that must fit on a multiprocessor together, which bounds their registers

  int threads() const { return rows.threads * columns.threads; }
  Extent blocks() const { return rows.blocks * columns.blocks; }
  // Whether a reduction along a row ends within the launch.
  bool finishes_rows() const { return clustered || columns.blocks == 1; }
};

Mapping choose_mapping(const Work& work, const Gpu& gpu);

}  // namespace fuser
