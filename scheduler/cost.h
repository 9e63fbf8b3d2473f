#pragma once

#include "scheduler/mapping.h"

namespace fuser {

// What one more launch adds to a stream of them, however little it does.
constexpr double kLaunchUs = 2.0;
constexpr double kHostOperationUs = 0.2;
// A copy to the host waits for the GPU.
constexpr double kTransferUs = 10.0;

double memory_us(double bytes, const Gpu& gpu);
double arithmetic_us(double instructions, const Gpu& gpu);
// What more instructions cost a kernel, whose memory traffic hides most of them.
double added_arithmetic_us(double instructions, const Gpu& gpu);

// The time of one launch.
double launch_us(const Work& work, const Mapping& mapping, const Gpu& gpu);
// With the further launches that it takes when its reductions do not end within it.
double total_us(const Work& work, const Mapping& mapping, const Gpu& gpu);
Stagger stagger_for(const Work& work, const Mapping& mapping, const Gpu& gpu);
// What mappings are compared by. One that can be packed with others may save a launch.
inline double choice_us(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  return total_us(work, mapping, gpu) + (work.may_pack && !mapping.shares_launches() ? kLaunchUs : 0);
}

}  // namespace fuser
