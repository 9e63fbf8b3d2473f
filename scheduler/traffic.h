#pragma once

#include "scheduler/mapping.h"

namespace fuser {

// The bytes of a plain copy that would keep the memory as busy as a launch does. Its loads are made `reads` times, and
// `running` is the share of its blocks that run at once.
double weighted_bytes(const Work& work, const Mapping& mapping, const Gpu& gpu, int reads, double running);

}  // namespace fuser
