#pragma once

#include "scheduler/mapping.h"

namespace fuser {

// How often a launch loads an element from global memory, on the mean.
double times_loaded(const Work& work, const Mapping& mapping);

// The bytes of a plain copy that would keep the memory as busy as a launch does. `running` is the share of its rows
// that are under way at once.
double weighted_bytes(const Work& work, const Mapping& mapping, const Gpu& gpu, double running);

}  // namespace fuser
