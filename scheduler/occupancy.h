#pragma once

#include <algorithm>

#include "scheduler/mapping.h"

// What a block takes of a multiprocessor, and so how many blocks run at once.

namespace fuser {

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

// Clusters leave some multiprocessors over.
int usable_multiprocessors(const Mapping& mapping, const Gpu& gpu);
// The blocks that fit on one of them, by threads, registers and shared memory; 0 if none does.
int resident_blocks(const Work& work, const Mapping& mapping, const Gpu& gpu);

}  // namespace fuser
