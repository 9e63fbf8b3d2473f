#pragma once

#include <vector>

#include "scheduler/body.h"

namespace fuser {

// Knows which values of a growing body a narrow float holds exactly, so that rounding them would change nothing.
class Exactness {
 public:
  bool is_exact(const Body& body, ValueId id, DType narrow);

 private:
  std::vector<uint32_t> types_;  // by value, a bit for each
};

}  // namespace fuser
