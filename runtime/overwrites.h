#pragma once

#include <vector>

#include "scheduler/schedule.h"

namespace fuser {

// A kernel stays right if `written` lies in the very memory of `read`, which has its type and size.
struct Overwrite {
  NodeId written;
  NodeId read;
};

// Those in which each element is read only by the thread that then writes it.
std::vector<Overwrite> possible_overwrites(const Step& kernel);

}  // namespace fuser
