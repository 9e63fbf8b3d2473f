#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "scheduler/schedule.h"

namespace fuser {

// One 8-byte word of a kernel's argument block.
struct Word {
  enum class Kind : uint8_t {
    kPointer,     // to the memory of `node`
    kScratch,     // to scratch buffer `scratch` of the step
    kHostScalar,  // the value of `node`, which is on the host, in its arithmetic type
    kInteger,     // `extent`, which may also be the bits of a constant
  };

  Kind kind;
  NodeId node = kNoNode;
  int scratch = 0;
  Extent extent;
};

struct LaunchSource {
  std::string function;
  std::string source;  // complete: it includes no header
  std::string key;     // a hash that is equal for sources that differ only in the graph's names
  Extent blocks;
  int threads;
  int crew;          // neighbouring blocks that meet
  bool cooperative;  // they do so in the grid, and not as a cluster
  int shared_bytes;
  bool overlaps;      // it may begin while the launch before it ends
  bool synchronizes;  // its threads exchange values
  std::vector<Word> arguments;
};

struct KernelSource {
  std::vector<LaunchSource> launches;
  std::vector<Extent> scratch_bytes;

  // Every launch's source, for a person to read.
  std::string text() const;
};

// Prints the plans of a step of kind kKernel as CUDA.
KernelSource generate(const Schedule& schedule, const Step& step);

}  // namespace fuser
