#include "scheduler/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "scheduler/occupancy.h"
#include "scheduler/traffic.h"

// A launch is bound by the memory, by the instructions that its multiprocessors issue, or by the time that each block
// waits, divided among those that are resident. The constants here and in traffic.cpp are fitted to an H100's times
// for several thousand mappings of bench/yardstick's programs.

namespace fuser {
namespace {

constexpr double kInstructionsPerClock = 128;
constexpr double kMultiprocessorBytesPerClock = 64;
constexpr double kMemoryEfficiency = 0.93;
constexpr double kIssueEfficiency = 0.89;

// Instructions of one thread.
constexpr double kTurnInstructions = 4.3;
constexpr double kPeelInstructions = 34.0;
constexpr double kBatchInstructions = 8.6;
constexpr double kNarrowInstructions = 6.7;
constexpr double kTileLapInstructions = 53.0;
constexpr double kScatteredInstructions = 25.0;
constexpr double kShiftedInstructions = 33.0;
constexpr double kMergeInstructions = 5.9;  // for each word of a state
constexpr double kSendInstructions = 21.0;  // for each word and each block of a cluster
constexpr double kBarrierInstructions = 14.0;
constexpr double kSpillCost = 3.7;
// Where a launch's bounds force rows that are held into an estimate of registers.
constexpr double kSafePressure = 0.88;

// Clocks for which a block waits.
constexpr double kMemoryClocks = 910.0;
constexpr double kTableClocks = 1000.0;
constexpr double kBlockClocks = 1200.0;
constexpr double kClusterClocks = 630.0;
constexpr double kGridClocks = 3200.0;
constexpr double kMergeClocks = 79.0;  // more, for each word of a state that a thread gathers
constexpr double kStagedTurnClocks = 61.0;
constexpr double kInstructionClocks = 2.7;
constexpr double kDispatchClocks = 320.0;  // between the starts of two blocks on a multiprocessor

// Shares of the time that are lost.
constexpr double kImbalanceShare = 0.36;  // of what the busiest multiprocessor has above the mean
constexpr double kWaveShare = 0.069;      // in a single wave, where the faster multiprocessors end up idle
constexpr double kClusterShare = 0.017;   // for each doubling of a cluster, with no other block to fill its waits
constexpr double kHeldShare = 0.068;      // and more if its rows wait in registers
constexpr double kRoundShare = 0.013;     // or meet in each round of a loop
constexpr double kWidestShare = 0.065;    // in a cluster that takes a whole group of multiprocessors
constexpr double kLoneShare = 0.048;      // of a block that has no other beside it, and does not fetch ahead
constexpr double kStepShare = 0.0014;     // for each step of a loop along the row with several passes
constexpr double kBarrierShare = 0.0069;  // likewise for a barrier in each round
constexpr double kPrefetchShare = 0.026;  // for each shelf that is fetched ahead
constexpr double kUnrollShare = 0.004;    // for each step
constexpr double kStripShare = 0.1;       // with several passes over strips as narrow as a sector
constexpr double kLockstepShare = 0.093;  // of the first wave, whose blocks all compute at the same time
constexpr double kUncoveredShare = 1.3;   // of the meetings of a lone crew
constexpr double kZigzagShare = 0.15;     // where the next rows cannot be fetched early
// Copies of less than a vector pass through the L1 cache, which has only what shared memory leaves.
constexpr double kCrampedShare = 0.088;
// With this many warps on a multiprocessor, arithmetic and memory traffic do not overlap at all.
constexpr double kExposedWarps = 1.6;
constexpr double kShelfExposedWarps = 0.2;
constexpr double kStreamExposedWarps = 0.75;

// The last crew starts this share of a wave's or a lap's time after the first.
constexpr double kStaggerShare = 0.6;

constexpr int kPortableCluster = 8;

int levels(int64_t count) { return std::countr_zero<uint64_t>(count); }

// For a thread of a team, in `blocks` blocks, to merge `states` states of `words` words each at `barriers` points.
double meeting_instructions(Team team, int blocks, int states, int words, int barriers) {
  if (words == 0) return 0;
  const int parts = team.warps + (blocks > 1 ? blocks : 0);
  double merges = states * levels(team.in_warp);
  if (parts > 1 && states == 1) {
    merges += parts <= 4 || team.in_warp == 1 ? parts : levels(team.warps) + levels(blocks) + 1;
  } else if (parts > 1) {
    merges = states * (team.in_warp > 1 ? 2.0 : 1.0) + static_cast<double>(states) / team.in_warp;
  }
  const int threads = team.in_warp * team.warps;
  const int sends = states > 1 ? (states + threads - 1) / threads * blocks : (blocks + threads - 1) / threads;
  return words * (merges * kMergeInstructions + (blocks > 1 ? sends * kSendInstructions : 0)) +
         (parts > 1 ? barriers * (states > 1 ? 2 : 1) * kBarrierInstructions : 0);
}

class Model {
 public:
  Model(const Work& work, const Mapping& mapping, const Gpu& gpu)
      : work_(work),
        mapping_(mapping),
        gpu_(gpu),
        cluster_(mapping.cluster()),
        passes_(std::max(work.passes, 1)),
        reads_(times_loaded(work, mapping)) {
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
    const double blocks =
        static_cast<double>(mapping_.rows.blocks.hint()) * static_cast<double>(mapping_.columns.blocks.hint());
    const double multiprocessors = usable_multiprocessors(mapping_, gpu_);
    const double queued = std::ceil(blocks / multiprocessors);
    const double waves = std::max(queued / resident, 1.0);

    const double instructions = thread_instructions();
    const double safe_pressure = mapping_.resident > 1 && passes_ > 1 && mapping_.keeps_values() ? kSafePressure : 1;
    const double issue = instructions * mapping_.threads() / (kInstructionsPerClock * kIssueEfficiency) *
                         (1 + kSpillCost * std::max(register_pressure(work_, mapping_) - safe_pressure, 0.0));
    const double latency = waiting_clocks() + std::max(issue, instructions * kInstructionClocks);
    const double bytes = weighted_bytes(work_, mapping_, gpu_, 1 / (waves * rounds_));
    const double imbalance = blocks > multiprocessors ? queued * multiprocessors / blocks - 1 : 0;
    const double memory = std::max(memory_us(bytes, gpu_) * gpu_.clocks_per_us * (1 + kImbalanceShare * imbalance),
                                   bytes / blocks / kMultiprocessorBytesPerClock);

    // No bound hides completely behind another.
    auto fourth = [](double clocks) { return clocks * clocks * clocks * clocks; };
    const double bound = std::sqrt(std::sqrt(fourth(memory) + fourth(queued * issue) + fourth(waves * latency)));
    const double warps = std::min<double>(resident, queued) * mapping_.threads() / kWarpThreads;
    const double overlap = mapping_.staged_rows > 1  ? kShelfExposedWarps
                           : mapping_.streams_rows() ? kStreamExposedWarps
                                                     : kExposedWarps;
    const double exposed = std::min(memory, queued * issue) * overlap / warps;
    const double lockstep = mapping_.streams_rows() || mapping_.meeting == Meeting::kGrid ? uncovered_clocks()
                            : passes_ > 1 && !mapping_.rows.loops ? kLockstepShare * std::min(memory / waves, latency)
                                                                  : 0;
    return std::max(bound * (1 + lost_share(resident, waves)) + exposed + lockstep, queued * kDispatchClocks) /
           gpu_.clocks_per_us;
  }

 private:
  // The memory idles while a crew meets, unless others cover for it.
  double uncovered_clocks() const {
    return kUncoveredShare * rounds_ * barriers() * crew_clocks() / std::sqrt(mapping_.rows.blocks.hint());
  }

  int barriers() const { return std::max(passes_ - 1, 1); }

  double lost_share(int resident, double waves) const {
    const Spread& columns = mapping_.columns;
    double share = kWaveShare / waves + kUnrollShare * columns.steps + kClusterShare * levels(cluster_) / resident +
                   kPrefetchShare * std::max(mapping_.staged_rows - 1, 0);
    if (mapping_.rows.loops && !columns.loops && row_team(work_, mapping_).warps > 1)
      share += kBarrierShare * levels(columns.threads) / resident;
    if (cluster_ > kPortableCluster) share += kWidestShare;
    if (mapping_.rows.loops && !columns.loops) share += kRoundShare * levels(cluster_);
    if (passes_ == 1) return share;
    if (mapping_.staged_turns > 0 && !work_.tiled &&
        mapping_.rows.lanes * columns.lanes * work_.element_bytes < kVectorBytes)
      share += kCrampedShare *
               std::pow(static_cast<double>(resident * shared_bytes(work_, mapping_)) / gpu_.shared_bytes, 4);
    if (mapping_.zigzags) share += kZigzagShare * (1 - 1 / (rounds_ * waves));
    if (mapping_.streams_rows()) return share;
    if (resident == 1 && mapping_.staged_rows < 2) share += kLoneShare;
    if (columns.loops) share += kStepShare * columns.steps;
    if (cluster_ > 1 && !columns.loops && !mapping_.rows.loops) share += kHeldShare * levels(cluster_);
    if (work_.rows_fast)
      share += kStripShare * kSectorBytes / static_cast<double>(mapping_.rows.tile() * work_.element_bytes);
    return share;
  }

  double thread_instructions() const {
    const Spread& columns = mapping_.columns;
    const int lanes = mapping_.rows.lanes;
    const double per_point = work_.instructions + (mapping_.keeps_values() ? 0 : work_.repeated_instructions) +
                             (work_.tiled ? 0 : work_.narrow_accesses * kNarrowInstructions) +
                             work_.scattered_accesses * kScatteredInstructions * reads_;
    const Team team = row_team(work_, mapping_);
    const double scans = lanes * work_.scan_words * (levels(team.in_warp) + team.warps) * kMergeInstructions +
                         (work_.scan_words > 0 && team.warps > 1 ? 2 * kBarrierInstructions / columns.steps : 0);
    const double per_vector = lanes * columns.lanes * per_point + scans + work_.shifted_loads * kShiftedInstructions +
                              lanes * work_.batched_states * kBatchInstructions / mapping_.batch_steps() +
                              (work_.peeled && !columns.loops ? kPeelInstructions * passes_ : 0);
    const double per_round = vectors_ * per_vector + (turns_ * (columns.loops ? passes_ : 1) + 1) * kTurnInstructions +
                             lanes * work_.row_instructions + (work_.tiled ? kTileLapInstructions : 0) +
                             meeting_instructions(team, cluster_, lanes, work_.along_words, barriers());
    return rounds_ * per_round +
           vectors_ * meeting_instructions(column_team(work_, mapping_), 1, columns.lanes, work_.across_words, 1);
  }

  double crew_clocks() const {
    if (mapping_.meeting != Meeting::kGrid) return cluster_ > 1 ? kClusterClocks : 0;
    return kGridClocks +
           static_cast<double>(mapping_.crew()) / received_parts(mapping_) * work_.along_words * kMergeClocks;
  }

  double waiting_clocks() const {
    // Each further shelf hides more of the wait.
    const int shelves = std::max(mapping_.staged_rows, 1);
    const double loads = reads_ * (mapping_.staged_turns > 0 ? 1 : turns_) * kMemoryClocks / (shelves * shelves);
    const double staged =
        mapping_.columns.loops && mapping_.staged_turns > 0 ? passes_ * turns_ * kStagedTurnClocks : 0;
    const bool loads_tables = work_.table_bytes > 0 && (mapping_.columns.loops || !mapping_.rows.loops);
    return kBlockClocks +
           rounds_ * (loads + staged + (loads_tables ? turns_ * kTableClocks : 0) + barriers() * crew_clocks());
  }

  const Work& work_;
  const Mapping& mapping_;
  const Gpu& gpu_;
  int cluster_;
  int passes_;
  double reads_;    // of each element
  double rounds_;   // of the loop over the rows
  double turns_;    // of the loop along a row
  double vectors_;  // that a thread has in a row
};

}  // namespace

double memory_us(double bytes, const Gpu& gpu) { return bytes / (gpu.peak_bytes_per_us * kMemoryEfficiency); }

double arithmetic_us(double instructions, const Gpu& gpu) {
  return instructions / (gpu.multiprocessors * gpu.clocks_per_us * kInstructionsPerClock * kIssueEfficiency);
}

double added_arithmetic_us(double instructions, const Gpu& gpu) {
  constexpr double kExposedShare = 0.25;
  return kExposedShare * arithmetic_us(instructions, gpu);
}

double launch_us(const Work& work, const Mapping& mapping, const Gpu& gpu) { return Model(work, mapping, gpu).us(); }

Stagger stagger_for(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  if (!mapping.columns.loops || mapping.staged_turns == 0) return {};
  const int64_t crews =
      std::min(resident_crews(mapping, resident_blocks(work, mapping, gpu), gpu), mapping.rows.blocks.hint());
  const int64_t tiles = (work.sheets * sheet_tiles(work, mapping)).hint();
  if (crews < 2 || tiles <= kLeastStaggeredWaves * crews) return {};
  const double period =
      launch_us(work, mapping, gpu) * gpu.clocks_per_us * static_cast<double>(crews) / static_cast<double>(tiles);
  const double clocks = kStaggerShare * period / static_cast<double>(crews - 1);
  return {static_cast<int>(crews), static_cast<int>(clocks)};
}

double total_us(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  // Few blocks finish a reduction, and each goes through all the parts of a sector of states.
  auto finish_us = [](Extent parts, Extent states) {
    constexpr double kStateUs = 2e-4;
    return kLaunchUs +
           kStateUs * static_cast<double>(parts.hint() * std::min<int64_t>(states.hint(), kSectorBytes / 4));
  };
  const double finishes = (work.across_words > 0 ? finish_us(sheet_parts(work, mapping), work.columns) : 0) +
                          (work.all_words > 0 ? kLaunchUs : 0);
  const double finish = finish_us(mapping.columns.blocks, work.rows);
  if (work.passes == 0 || mapping.finishes_rows()) return launch_us(work, mapping, gpu) + finishes;
  if (work.passes == 1) return launch_us(work, mapping, gpu) + finish + finishes;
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
  return (work.passes - 1) * (launch_us(pass, mapping, gpu) + finish) + last + finishes;
}

}  // namespace fuser
