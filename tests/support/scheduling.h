#pragma once

#include <string>
#include <vector>

#include "scheduler/schedule.h"

namespace fuser::test {

inline const std::string kMatrix = "x = input(f32[1024, 1024], cuda:0)\n";

// The schedule of a graph in text, at its dims' usual values.
Schedule schedule_from(const std::string& text, const ScheduleOptions& options = {}, const std::string& gpu = "h100");

// For each GPU kernel, the names of its nodes: "a b c".
std::vector<std::string> kernels_of(const Schedule& schedule);
// "a -> b: code", the costliest first.
std::vector<std::string> boundaries_of(const Schedule& schedule);

}  // namespace fuser::test
