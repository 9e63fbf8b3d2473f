#pragma once

#include <algorithm>

#include "scheduler/mapping.h"

// What a block takes of a multiprocessor, and so how many blocks run at once.

namespace fuser {

constexpr int kReservedSharedBytes = 1024;  // for each block

// The threads of a block that share a row or a column.
struct Team {
  int in_warp;
  int warps;

  Team(int count, int stride) : in_warp(std::clamp(kWarpThreads / stride, 1, count)), warps(count / in_warp) {}
};

Team row_team(const Work& work, const Mapping& mapping);
Team column_team(const Work& work, const Mapping& mapping);

// An estimate of the registers that a thread wants, as a share of the most that it can have.
double register_pressure(const Work& work, const Mapping& mapping);
// No less than the code generator takes.
int64_t shared_bytes(const Work& work, const Mapping& mapping);
// The turns of the column loop that shared memory has room for, if it has none yet.
int staging_room(const Work& work, const Mapping& mapping, const Gpu& gpu);

// A crew that meets in the grid has global memory of its own: a counter, and from here on its blocks' states.
constexpr int kCounterBytes = 128;
int64_t crew_scratch_bytes(const Work& work, const Mapping& mapping);
// The parts of a row's state that a block receives from its crew. From global memory, it merges them down to these.
int received_parts(const Mapping& mapping);

// Clusters leave some multiprocessors over.
int usable_multiprocessors(const Mapping& mapping, const Gpu& gpu);
// The blocks that fit on one of them, by threads, registers and shared memory; 0 if none does.
int resident_blocks(const Work& work, const Mapping& mapping, const Gpu& gpu);
// The sets of blocks that share rows, of which all run at once if each multiprocessor has `resident` blocks.
int64_t resident_crews(const Mapping& mapping, int resident, const Gpu& gpu);

}  // namespace fuser
