#include "scheduler/cost.h"

#include <algorithm>
#include <cmath>

namespace fuser {
namespace {

// The share of peak bandwidth that a copy reaches, and of peak issue rate that arithmetic does.
constexpr double kMemoryEfficiency = 0.9;
constexpr double kIssueEfficiency = 0.75;
constexpr double kInstructionsPerClock = 128;
constexpr double kMultiprocessorBytesPerClock = 32;
constexpr double kMemoryLatencyUs = 0.6;

}  // namespace

double memory_us(double bytes, const Gpu& gpu) { return bytes / (gpu.peak_bytes_per_us * kMemoryEfficiency); }

double arithmetic_us(double instructions, const Gpu& gpu) {
  return instructions / (gpu.multiprocessors * gpu.clocks_per_us * kInstructionsPerClock * kIssueEfficiency);
}

double launch_us(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  const auto rows = static_cast<double>(work.rows.hint());
  const auto columns = static_cast<double>(work.columns.hint());
  const auto blocks = static_cast<double>(mapping.blocks().hint());
  const double busy = std::min(blocks, static_cast<double>(gpu.multiprocessors));
  const bool rereads = mapping.columns.loops && mapping.staged_turns == 0 && mapping.finishes_rows();
  const int reads = rereads ? std::max(work.passes, 1) : 1;
  const double bytes = work.read_bytes * reads + work.written_bytes;

  const double memory =
      std::max(memory_us(bytes, gpu), bytes / (busy * kMultiprocessorBytesPerClock * gpu.clocks_per_us));
  const double arithmetic = arithmetic_us(rows * columns * work.instructions, gpu) * gpu.multiprocessors / busy;
  const double turns = std::ceil(columns / static_cast<double>(mapping.columns.tile() * mapping.columns.blocks.hint()));
  const double waiting = mapping.staged_turns == 0 ? (turns * reads - 1) * kMemoryLatencyUs : 0;
  // The lesser of the two never hides completely behind the greater.
  return kLaunchUs +
         std::max(std::hypot(memory, arithmetic * arithmetic / std::max(arithmetic, memory + 1e-9)), waiting);
}

double total_us(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  const double finishes = (work.across_words > 0 ? kLaunchUs : 0) + (work.reduces_all ? kLaunchUs : 0);
  if (work.passes == 0 || mapping.finishes_rows()) return launch_us(work, mapping, gpu) + finishes;
  // Each pass is then a launch, and only the last one writes.
  Work last = work;
  last.instructions /= work.passes;
  Work earlier = last;
  earlier.written_bytes = 0;
  return launch_us(last, mapping, gpu) + (work.passes - 1) * launch_us(earlier, mapping, gpu) +
         std::max(work.passes - 1, 1) * kLaunchUs + finishes;
}

}  // namespace fuser
