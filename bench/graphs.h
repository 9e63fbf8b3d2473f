#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/graph.h"

namespace fuser::bench {

// A kind of graph that comes in any size.
struct Family {
  std::string_view name;
  // With about this many operations, other than inputs and views.
  Graph (*make)(int64_t operations);
};

std::span<const Family> families();

}  // namespace fuser::bench
