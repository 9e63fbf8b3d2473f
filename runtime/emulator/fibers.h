#pragma once

#include <cstdint>

#include "runtime/emulator/machine.h"

namespace fuser {

struct EmulatedLaunch {
  void (*entry)(EmulatedMachine* machine, const void* arguments);
  const void* arguments;
  int64_t blocks;
  int threads;
  int crew;
  int shared_bytes;
  bool synchronizes;  // without barriers and shuffles, threads run as plain calls
  bool reversed;      // the last block, and its last thread, go first
};

// Runs the crews one after another, and the threads of each as fibers. Returns what a thread failed with, if any.
const char* run_on_fibers(const EmulatedLaunch& launch);

}  // namespace fuser
