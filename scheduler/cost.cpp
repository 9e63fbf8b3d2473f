#include "scheduler/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

// A launch is bound by the memory, by the instructions that its multiprocessors issue, or by the time that each block
// waits, divided among those that are resident. The constants are fitted to an H100's times for many mappings of
// bench/yardstick's workloads.

namespace fuser {
namespace {

constexpr double kInstructionsPerClock = 128;
constexpr int kRegisters = 65536;
constexpr int kMostThreadRegisters = 255;
constexpr int kReservedSharedBytes = 1024;

// Shares of the peak rates.
constexpr double kMemoryEfficiency = 0.92;
constexpr double kIssueEfficiency = 0.8;
// Memory is slower by these many bytes for each run of adjacent ones: between strips of rows, and within a row.
constexpr double kReadGapBytes = 6.0;
constexpr double kWriteGapBytes = 12.0;
constexpr double kRowGapBytes = 2.0;
constexpr double kMultiprocessorBytesPerClock = 48.0;
constexpr double kStateCost = 1.5;   // of a byte of partial states, which is written and read again
constexpr double kCachedCost = 0.4;  // of a byte that is read again while the cache still has it

// Instructions of one thread.
constexpr double kThreadInstructions = 25.0;
constexpr double kTurnInstructions = 6.0;
constexpr double kVectorInstructions = 4.0;
constexpr double kStagingInstructions = 8.0;
constexpr double kPeelInstructions = 20.0;
constexpr double kNarrowInstructions = 3.0;
constexpr double kScatteredInstructions = 150.0;
constexpr double kMergeInstructions = 3.5;  // for each word of a state
constexpr double kBarrierInstructions = 12.0;

// Clocks for which a block waits.
constexpr double kMemoryClocks = 1100.0;
constexpr double kBlockClocks = 500.0;
constexpr double kBarrierClocks = 150.0;
constexpr double kClusterClocks = 900.0;
constexpr double kInstructionClocks = 2.0;
constexpr double kMergeClocks = 12.0;  // for each word of each merge in a chain
// The share of a block's time that passes with the GPU partly idle, as a launch starts and ends.
constexpr double kTailShare = 0.1;
constexpr double kImbalanceShare = 0.6;
constexpr double kSpillCost = 3.0;
constexpr double kStartUs = 1.2;

// Registers: for the thread, for each byte that it has loaded or keeps, and for each word of a state.
constexpr double kThreadRegisters = 18.0;
constexpr double kLoadedRegisters = 0.28;
constexpr double kKeptRegisters = 0.7;
constexpr double kAcrossRegisters = 1.6;
constexpr double kAlongRegisters = 1.0;
constexpr double kRowRegisters = 0.35;

int levels(int count) { return std::countr_zero<unsigned>(count); }

// The threads of a block that share a row or a column.
struct Team {
  int in_warp;
  int warps;

  Team(int count, int stride) : in_warp(std::clamp(kWarpThreads / stride, 1, count)), warps(count / in_warp) {}
};

Team row_team(const Work& work, const Mapping& mapping) {
  return {mapping.columns.threads, work.rows_fast ? mapping.rows.threads : 1};
}

Team column_team(const Work& work, const Mapping& mapping) {
  const int apart = separate_row_threads(work, mapping);
  return {mapping.rows.threads / apart, work.rows_fast ? 1 : mapping.columns.threads * apart};
}

int unrolled_points(const Mapping& mapping) {
  return mapping.rows.lanes * mapping.columns.lanes * mapping.columns.steps;
}

double registers(const Work& work, const Mapping& mapping) {
  const bool keeps = work.passes > 1 && !mapping.columns.loops;
  const double per_point =
      kLoadedRegisters * work.streamed_bytes + work.narrow_accesses * 0.5 + (keeps ? kKeptRegisters : 0);
  return kThreadRegisters + unrolled_points(mapping) * per_point +
         kAcrossRegisters * mapping.columns.lanes * mapping.columns.steps * work.across_words +
         mapping.rows.lanes * (kAlongRegisters * work.along_words + kRowRegisters * work.row_bytes);
}

// No less than the code generator takes.
int64_t shared_bytes(const Work& work, const Mapping& mapping) {
  constexpr int kSmallBuffers = 1024;
  const int threads = mapping.threads();
  const int64_t staged = int64_t{mapping.staged_turns} * unrolled_points(mapping) * work.stageable_bytes +
                         (mapping.staged_rows > 1 && mapping.rows.lanes == 1 ? work.row_bytes : 0);
  const Team along = row_team(work, mapping);
  const Team across = column_team(work, mapping);
  const int64_t in_cluster = mapping.clustered ? mapping.rows.threads * mapping.columns.blocks.hint() : 0;
  const int64_t row_states = (along.warps > 1 || mapping.clustered ? threads / along.in_warp : 0) + in_cluster;
  const int64_t column_states = across.warps > 1 ? threads / across.in_warp : 0;
  return staged * mapping.staged_rows * threads +
         4 * row_states * mapping.rows.lanes * work.along_words * (mapping.rows.loops ? 2 : 1) +
         4 * column_states * mapping.columns.lanes * work.across_words + kSmallBuffers;
}

// What one thread spends: instructions, and clocks in which it issues none.
struct Effort {
  double instructions = 0;
  double clocks = 0;
};

// For the threads of a team, in `blocks` blocks, to merge `states` states of `words` words each, at `barriers` points.
Effort meeting(Team team, int blocks, int states, int words, int barriers) {
  if (words == 0) return {};
  const int parts = team.warps + (blocks > 1 ? blocks : 0);
  double merges = states * levels(team.in_warp);
  double chain = levels(team.in_warp);
  if (parts > 1 && states == 1) {
    chain += parts <= 4 || team.in_warp == 1 ? parts : levels(team.warps) + levels(blocks) + 1;
    merges = chain;
  } else if (parts > 1) {
    chain += parts;
    merges = states * (team.in_warp > 1 ? 2.0 : 1.0) + static_cast<double>(states) / team.in_warp;
  }
  const int waits = parts > 1 ? barriers * (states > 1 ? 2 : 1) : 0;
  return {merges * words * kMergeInstructions + waits * kBarrierInstructions,
          chain * words * kMergeClocks + waits * kBarrierClocks + (blocks > 1 ? barriers * kClusterClocks : 0)};
}

class Model {
 public:
  Model(const Work& work, const Mapping& mapping, const Gpu& gpu)
      : work_(work),
        mapping_(mapping),
        gpu_(gpu),
        blocks_(static_cast<double>(mapping.rows.blocks.hint()) * static_cast<double>(mapping.columns.blocks.hint())),
        passes_(std::max(work.passes, 1)),
        reads_(mapping.columns.loops && mapping.staged_turns == 0 ? passes_ : 1) {
    auto share = [](Extent extent, const Spread& spread) {
      return static_cast<double>(extent.hint()) / static_cast<double>(spread.tile() * spread.blocks.hint());
    };
    rounds_ = std::ceil(share(work.rows, mapping.rows));
    const double turns = share(work.padded_columns(), mapping.columns);
    turns_ = std::ceil(turns);
    // A loop skips the steps that are past the row's end.
    vectors_ = mapping.columns.loops ? std::ceil(turns * mapping.columns.steps) : mapping.columns.steps;
  }

  double us() const {
    constexpr double kNever = 1e12;
    const int resident = resident_blocks(work_, mapping_, gpu_);
    if (resident == 0) return kNever * static_cast<double>(shared_bytes(work_, mapping_));
    const double multiprocessors = usable_multiprocessors(mapping_, gpu_);
    const double queued = std::ceil(blocks_ / multiprocessors);
    const double waves = std::max(queued / resident, 1.0);
    const double spilled = std::max(registers(work_, mapping_) / most_registers() - 1, 0.0);

    const Effort effort = thread_effort();
    const double issue = effort.instructions * mapping_.threads() / (kInstructionsPerClock * kIssueEfficiency) *
                         (1 + kSpillCost * spilled);
    const double bytes = work_.read_bytes * reads_ + work_.written_bytes;
    const double transfer = bytes / blocks_ / kMultiprocessorBytesPerClock;
    const double own = std::max(issue, effort.instructions * kInstructionClocks);
    const double latency = effort.clocks + (mapping_.staged_rows > 1 ? std::max(own, transfer) : own + transfer);

    const double imbalance = waves > 1 || blocks_ > multiprocessors ? queued * multiprocessors / blocks_ - 1 : 0;
    const double memory =
        memory_us(weighted_bytes(resident), gpu_) * gpu_.clocks_per_us * (1 + kImbalanceShare * imbalance);
    // No bound hides completely behind another.
    auto fourth = [](double clocks) { return clocks * clocks * clocks * clocks; };
    const double clocks =
        std::sqrt(std::sqrt(fourth(memory) + fourth(queued * std::max(issue, transfer)) + fourth(waves * latency)));
    return kStartUs + (clocks + kTailShare * clocks / waves / (mapping_.rows.loops ? rounds_ : reads_ * waits())) /
                          gpu_.clocks_per_us;
  }

 private:
  double most_registers() const { return std::min(kRegisters / mapping_.threads(), kMostThreadRegisters); }
  double waits() const { return mapping_.staged_turns > 0 ? 1 : turns_; }

  Effort thread_effort() const {
    const Spread& columns = mapping_.columns;
    const double visits = columns.loops ? passes_ : 1;
    const double per_point = work_.instructions + (columns.loops ? work_.repeated_instructions : 0) +
                             work_.narrow_accesses * kNarrowInstructions +
                             work_.scattered_accesses * kScatteredInstructions * reads_;
    const double per_vector = kVectorInstructions * visits + (mapping_.staged_turns > 0 ? kStagingInstructions : 0) +
                              (work_.peeled && !columns.loops ? kPeelInstructions * passes_ : 0);
    const int cluster = mapping_.clustered ? static_cast<int>(columns.blocks.hint()) : 1;
    Effort round =
        meeting(row_team(work_, mapping_), cluster, mapping_.rows.lanes, work_.along_words, std::max(passes_ - 1, 1));
    round.instructions += vectors_ * (mapping_.rows.lanes * columns.lanes * per_point + per_vector) +
                          (turns_ * visits + 1) * kTurnInstructions + mapping_.rows.lanes * work_.row_instructions;
    // Each further shelf hides more of the wait.
    round.clocks += reads_ * waits() * kMemoryClocks / std::max(mapping_.staged_rows * mapping_.staged_rows, 1);
    const Effort across = meeting(column_team(work_, mapping_), 1, columns.lanes, work_.across_words, 1);
    return {kThreadInstructions + rounds_ * round.instructions + vectors_ * across.instructions,
            kBlockClocks + rounds_ * round.clocks + columns.steps * across.clocks};
  }

  // The bytes that would take as long in a plain copy.
  double weighted_bytes(int resident) const {
    const double in_flight = std::min<double>(blocks_, gpu_.multiprocessors * resident) / blocks_ * work_.read_bytes;
    const double cached = std::clamp(static_cast<double>(gpu_.cache_bytes) / 2 / (in_flight + 1), 0.0, 1.0);
    const double read = work_.read_bytes * (1 + (reads_ - 1) * (1 - cached * cached * (1 - kCachedCost)));
    const double states =
        4.0 * work_.across_words * static_cast<double>(mapping_.rows.blocks.hint() * work_.columns.hint()) *
            separate_row_threads(work_, mapping_) +
        (mapping_.finishes_rows() ? 0 : 4.0 * work_.along_words * blocks_ * static_cast<double>(mapping_.rows.tile()));

    auto gaps = [&](const Spread& spread, Extent extent) {
      const int run = spread.lanes * spread.threads;
      return run >= extent.hint() ? 0 : 1.0 / (run * work_.element_bytes);
    };
    const double row_gaps = work_.rows_fast || work_.transposes() ? gaps(mapping_.rows, work_.rows) : 0;
    const double column_gaps = !work_.rows_fast || work_.transposes() ? gaps(mapping_.columns, work_.columns) : 0;
    const double strips = work_.transposes() ? (row_gaps + column_gaps) / 2 : row_gaps;
    return (read * (1 + kReadGapBytes * strips) + work_.written_bytes * (1 + kWriteGapBytes * strips)) *
               (1 + kRowGapBytes * column_gaps) +
           kStateCost * states;
  }

  const Work& work_;
  const Mapping& mapping_;
  const Gpu& gpu_;
  double blocks_;
  int passes_;
  int reads_;
  double rounds_;   // of the loop over the rows
  double turns_;    // of the loop along a row
  double vectors_;  // that a thread has in a row
};

}  // namespace

double memory_us(double bytes, const Gpu& gpu) { return bytes / (gpu.peak_bytes_per_us * kMemoryEfficiency); }

double arithmetic_us(double instructions, const Gpu& gpu) {
  return instructions / (gpu.multiprocessors * gpu.clocks_per_us * kInstructionsPerClock * kIssueEfficiency);
}

int usable_multiprocessors(const Mapping& mapping, const Gpu& gpu) {
  const bool wide = mapping.clustered && mapping.columns.blocks.hint() > 2;
  return wide ? gpu.multiprocessors - gpu.multiprocessors / 11 : gpu.multiprocessors;
}

int resident_blocks(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  const int by_registers = std::max(static_cast<int>(kRegisters / (registers(work, mapping) * mapping.threads())), 1);
  const auto by_shared = static_cast<int>(gpu.shared_bytes / (shared_bytes(work, mapping) + kReservedSharedBytes));
  return std::min({gpu.threads / mapping.threads(), by_registers, by_shared});
}

double launch_us(const Work& work, const Mapping& mapping, const Gpu& gpu) { return Model(work, mapping, gpu).us(); }

double total_us(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  const double finishes = (work.across_words > 0 ? kLaunchUs : 0) + (work.reduces_all ? kLaunchUs : 0);
  if (work.passes == 0 || mapping.finishes_rows()) return launch_us(work, mapping, gpu) + finishes;
  if (work.passes == 1) return launch_us(work, mapping, gpu) + kLaunchUs + finishes;
  // Each pass is then a launch, and only the last one writes.
  Work pass = work;
  pass.passes = 1;
  pass.instructions = (work.instructions + work.repeated_instructions) / work.passes;
  pass.repeated_instructions = 0;
  pass.along_words = std::max(work.along_words / (work.passes - 1), 1);
  pass.written_bytes = 0;
  const double last =
      memory_us(work.read_bytes + work.written_bytes, gpu) +
      arithmetic_us(pass.instructions * static_cast<double>(work.rows.hint() * work.columns.hint()), gpu) / 2;
  return (work.passes - 1) * (launch_us(pass, mapping, gpu) + kLaunchUs) + kLaunchUs + last + finishes;
}

}  // namespace fuser
