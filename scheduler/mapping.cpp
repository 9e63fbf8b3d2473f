#include "scheduler/mapping.h"

#include <absl/container/flat_hash_map.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "scheduler/cost.h"
#include "scheduler/occupancy.h"

namespace fuser {
namespace {

constexpr int kLeastCrewColumns = 32;  // of each block
constexpr int kLeastBlockThreads = 128;
constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxLoopSteps = 8;
constexpr int kMaxSteps = 36;
constexpr int kMostWaves = 16;
constexpr int kMostStagedTurns = 48;
constexpr int kMostGridCrews = 24;
constexpr int kMostStreamingBlocks = 2;  // on a multiprocessor; more overlap well enough as they come and go
// A body that costs more than this for a thread's unrolled elements compiles slowly, and gains nothing.
constexpr double kUnrolledInstructions = 2400;

int64_t ceil_of(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
int64_t power_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(count, 1)));
}

// Goes through the mappings of some work with constant extents, and keeps the fastest.
class Search {
 public:
  Search(const Work& work, const Gpu& gpu) : work_(work), gpu_(gpu) {}

  Mapping run() {
    try_lanes(work_.row_lanes);
    // Each lane across the rows has states and values of its own, so a shorter vector can be cheaper.
    if (work_.rows_fast && !work_.transposes() && work_.row_lanes % 4 == 0) try_lanes(work_.row_lanes / 2);
    best_.stagger = stagger_for(work_, best_, gpu_);
    return best_;
  }

 private:
  void try_lanes(int row_lanes) {
    Mapping mapping{.rows = {.lanes = row_lanes}, .columns = {.lanes = work_.column_lanes}};
    row_vectors_ = ceil_of(work_.sheet_rows().hint(), row_lanes);
    column_vectors_ = ceil_of(work_.padded_columns().hint(), work_.column_lanes);
    const double vector_cost = row_lanes * work_.column_lanes * std::max(work_.instructions, 1.0);
    most_steps_ = std::clamp(static_cast<int>(kUnrolledInstructions / vector_cost), 1, kMaxSteps);
    const bool reduces = work_.passes > 0;
    for (int threads = reduces ? kLeastBlockThreads : kBlockThreads;
         threads <= (reduces ? kMaxBlockThreads : kBlockThreads); threads *= 2) {
      for (mapping.columns.threads = threads; mapping.columns.threads > 0; mapping.columns.threads /= 2) {
        mapping.rows.threads = threads / mapping.columns.threads;
        mapping.rows.blocks = work_.sheets * ceil_of(row_vectors_, mapping.rows.threads);
        if (!is_sensible(mapping)) continue;
        if (holds_rows() && gpu_.cooperates && work_.sheets == 1) try_grid_crews(mapping);
        if (work_.tiled) {
          try_tile(mapping);
          continue;
        }
        if (reduces) try_whole_rows(mapping);
        if (!work_.must_finish) try_split_rows(mapping);
      }
    }
  }

  // Threads are idle only if the matrix is too small for them, and a warp's accesses fill whole sectors.
  bool is_sensible(const Mapping& mapping) const {
    const int64_t most_rows = power_above(row_vectors_);
    const int64_t most_columns = power_above(column_vectors_);
    if (mapping.threads() > std::max<int64_t>(most_rows * most_columns, kBlockThreads)) return false;
    if (mapping.columns.threads < work_.segment_threads) return false;
    if (work_.rows == 1) return mapping.rows.threads == 1;
    if (mapping.columns.threads > most_columns) return false;
    if (mapping.rows.threads > most_rows && mapping.columns.threads < most_columns) return false;
    const Spread& fast = work_.rows_fast ? mapping.rows : mapping.columns;
    const bool whole_runs = work_.rows_fast && work_.run > 0 && work_.runs_continue && fast.tile() >= work_.run;
    return work_.tiled || whole_runs || fast.threads >= (work_.rows_fast ? most_rows : most_columns) ||
           fast.threads * fast.lanes * work_.element_bytes >= kSectorBytes;
  }

  bool holds_rows() const { return work_.passes > 1 && work_.stageable_bytes > 0; }

  // Calls `try_one(mapping, the vectors of a thread)` for one block, and for each cluster that could share its rows.
  template <class TryOne>
  void for_clusters(Mapping mapping, TryOne try_one) {
    for (int blocks = 1; blocks <= (may_share_rows(mapping) ? gpu_.largest_cluster() : 1); blocks *= 2) {
      const int64_t vectors = ceil_of(column_vectors_, int64_t{mapping.columns.threads} * blocks);
      mapping.columns.blocks = blocks;
      mapping.meeting = blocks > 1 ? Meeting::kCluster : Meeting::kLater;
      try_one(mapping, vectors);
      if (vectors < 2 || work_.columns.hint() < int64_t{2} * blocks * kLeastCrewColumns) break;
    }
  }

  bool is_widest(const Mapping& mapping) const { return work_.rows_fast || mapping.rows.threads == 1; }
  bool may_share_rows(const Mapping& mapping) const { return is_widest(mapping) && work_.scan_words == 0; }

  // In a loop along the row, the states of a column must meet at once, which only a warp does cheaply.
  bool may_loop_along(const Mapping& mapping) const {
    return work_.across_words > 0 ? work_.rows_fast && mapping.rows.threads <= kWarpThreads
                                  : is_widest(mapping) || mapping.columns.threads >= kWarpThreads;
  }

  void try_tile(const Mapping& base) {
    for_clusters(base, [&](Mapping mapping, int64_t steps) {
      if (steps > most_steps_) return;
      mapping.columns.steps = static_cast<int>(steps);
      mapping.staged_turns = mapping.staged_rows = 1;
      if (resident_blocks(work_, mapping, gpu_) > 0) try_unrolled(mapping);
    });
  }

  // One block or one cluster has all of a row.
  void try_whole_rows(const Mapping& base) {
    for_clusters(base, [&](Mapping mapping, int64_t vectors) {
      if (may_loop_along(mapping)) try_column_loops(mapping, vectors);
      if (vectors > most_steps_) return;
      mapping.columns.steps = static_cast<int>(vectors);
      try_unrolled(mapping);
    });
  }

  void try_unrolled(const Mapping& mapping) { work_.across_words > 0 ? try_row_loops(mapping) : consider(mapping); }

  // A crew of any size holds rows that are too long for a cluster. There are only a few, which fill the GPU.
  void try_grid_crews(Mapping mapping) {
    const bool loops = may_loop_along(mapping) && !work_.tiled;
    // Without a loop it is for the sake of the columns' states, which peeled rows would mix up.
    if (!loops && (work_.across_words == 0 || work_.peeled || work_.rows_fast)) return;
    if (!may_share_rows(mapping) || mapping.threads() < kBlockThreads) return;
    const int64_t needed = mapping.rows.blocks.hint();
    mapping.meeting = Meeting::kGrid;
    for (mapping.resident = 1; mapping.resident <= kMostStreamingBlocks; ++mapping.resident) {
      const int slots = gpu_.multiprocessors * mapping.resident;
      int64_t last = 0;
      for (int64_t wanted = 1; wanted <= std::min<int64_t>(needed, kMostGridCrews); ++wanted) {
        const int64_t crews = ceil_of(needed, ceil_of(needed, wanted));
        const int64_t blocks = slots / crews;
        if (std::exchange(last, crews) == crews || blocks < 2) continue;
        const int64_t vectors = ceil_of(column_vectors_, mapping.columns.threads * blocks);
        mapping.rows.blocks = crews;
        mapping.columns.blocks = blocks;
        loops ? try_column_loops(mapping, vectors) : try_grid_shelves(mapping, vectors);
      }
    }
  }

  void try_grid_shelves(Mapping mapping, int64_t steps) {
    if (steps > most_steps_) return;
    mapping.columns.steps = static_cast<int>(steps);
    mapping.rows.loops = mapping.rereads = true;
    mapping.staged_turns = 1;
    mapping.staged_rows = 2;
    if (resident_blocks(work_, mapping, gpu_) == mapping.resident) consider(mapping);
  }

  void try_column_loops(Mapping mapping, int64_t vectors) {
    mapping.columns.loops = true;
    for (int steps = 1; steps < vectors && steps <= std::min(most_steps_, kMaxLoopSteps); steps *= 2) {
      mapping.columns.steps = steps;
      if (mapping.meeting != Meeting::kGrid) consider(mapping);
      if (holds_rows()) try_staged_loop(mapping, ceil_of(vectors, steps));
    }
  }

  void try_staged_loop(Mapping mapping, int64_t turns) {
    mapping.staged_rows = 1;
    const bool in_grid = mapping.meeting == Meeting::kGrid;
    mapping.rows.loops = in_grid;
    const int room = std::min(staging_room(work_, mapping, gpu_), kMostStagedTurns);
    mapping.zigzags = turns > room;
    mapping.staged_turns = static_cast<int>(std::min<int64_t>(turns, room));
    if (mapping.zigzags && (room < 2 || mapping.crew() == 1)) return;
    if (in_grid && resident_blocks(work_, mapping, gpu_) < mapping.resident) return;
    consider(mapping);
    if (in_grid || mapping.zigzags || work_.sheets != 1) return;
    // Blocks that stay can fetch the next rows as they store these.
    mapping.rows.loops = true;
    mapping.resident = resident_blocks(work_, mapping, gpu_);
    const int64_t crews = resident_crews(mapping, mapping.resident, gpu_);
    if (mapping.resident > kMostStreamingBlocks || crews == 0 || crews >= mapping.rows.blocks.hint()) return;
    mapping.rows.blocks = crews;
    consider(mapping);
  }

  // As many blocks as are resident take turns on the rows, and each keeps states for its columns.
  void try_row_loops(const Mapping& base) {
    for (int shelves = 1; shelves <= (work_.stageable_bytes > 0 ? 3 : 1); ++shelves) {
      Mapping mapping = base;
      mapping.rows.loops = true;
      if (shelves > 1) mapping.staged_turns = 1, mapping.staged_rows = shelves;
      mapping.rereads =
          mapping.staged_turns > 0 && holds_rows() && work_.scan_words == 0 && register_pressure(work_, mapping) > 1;
      mapping.resident = mapping.rereads ? 1 : std::max(resident_blocks(work_, mapping, gpu_), 1);
      if (!try_row_blocks(mapping, base.rows.blocks.hint())) return consider(base);
      // With one block fewer, the others have registers to spare.
      if (work_.passes > 1 && --mapping.resident > 0) try_row_blocks(mapping, base.rows.blocks.hint());
    }
  }

  // Returns false if the resident blocks have no more than one turn each, with `needed` turns in all.
  bool try_row_blocks(Mapping mapping, int64_t needed) {
    // A thread keeps its columns only if all its rows start at the same place in a vector, and are in one sheet.
    const int64_t period =
        work_.peeled ? work_.column_lanes / separate_row_threads(work_, mapping) : work_.sheets.hint();
    const int64_t crews = resident_crews(mapping, mapping.resident, gpu_);
    auto blocks_for = [&](int waves) { return std::max<int64_t>(waves * crews / period, 1) * period; };
    // With several waves, the faster multiprocessors take more blocks. Whole sheets may fill one wave badly.
    for (int waves = 1; waves <= kMostWaves && blocks_for(waves) < needed; waves *= work_.sheets == 1 ? 4 : 2) {
      mapping.rows.blocks = blocks_for(waves);
      consider(mapping);
    }
    return blocks_for(1) < needed;
  }

  // Blocks that do not meet share a row.
  void try_split_rows(Mapping mapping) {
    constexpr int kTurnsOverAll = 64;
    for (int steps = 1; steps <= std::min(most_steps_, kMaxLoopSteps); steps *= 2) {
      mapping.columns.steps = steps;
      const int64_t tiles = ceil_of(column_vectors_, int64_t{mapping.columns.threads} * steps);
      mapping.columns.blocks = tiles;
      if (work_.passes == 0) {
        Mapping tiled = mapping;
        const int64_t most = ceil_of(int64_t{gpu_.multiprocessors} * kTurnsOverAll, tiles);
        if (work_.all_words > 0 && tiled.rows.blocks.hint() > most) tiled.rows.blocks = most, tiled.rows.loops = true;
        consider(tiled);
      } else if (tiles > 1) {
        work_.across_words > 0 ? try_row_loops(mapping) : try_waves(mapping, tiles);
      }
      if (tiles == 1) break;
    }
  }

  void try_waves(Mapping mapping, int64_t tiles) {
    mapping.columns.loops = true;
    const int64_t slots = int64_t{gpu_.multiprocessors} * resident_blocks(work_, mapping, gpu_);
    for (int64_t halves : {1, 2, 4, 8, 16}) {
      const int64_t blocks = std::min(slots * halves / 2 / mapping.rows.blocks.hint(), tiles);
      if (blocks < 2) continue;
      mapping.columns.blocks = blocks;
      mapping.columns.loops = blocks < tiles;
      consider(mapping);
      if (blocks == tiles) return;
    }
  }

  // In [-1, 1].
  double chance(int64_t key) const {
    const std::array<int64_t, 4> words = {key, work_.rows.hint(), work_.columns.hint(), gpu_.whim_seed};
    const auto bits = static_cast<int16_t>(XXH3_64bits(words.data(), sizeof(words)));
    return static_cast<double>(bits) / std::numeric_limits<int16_t>::max();
  }

  void consider(const Mapping& mapping) {
    double cost = choice_us(work_, mapping, gpu_);
    if (gpu_.whim > 0) {
      // Most of it is the same for a whole form, or those with few mappings would hardly ever win.
      const int form = static_cast<int>(mapping.meeting) << 4 | int{mapping.zigzags} << 3 |
                       int{mapping.rows.loops} << 2 | int{mapping.columns.loops} << 1 | int{mapping.staged_turns > 0};
      cost *= std::exp(gpu_.whim * (chance(-form) + chance(++tried_) / 2));
    }
    if (cost < least_us_) least_us_ = cost, best_ = mapping;
  }

  const Work& work_;
  const Gpu& gpu_;
  int64_t row_vectors_ = 0;  // of a sheet
  int64_t column_vectors_ = 0;
  int most_steps_ = 1;
  int64_t tried_ = 0;
  Mapping best_;
  double least_us_ = std::numeric_limits<double>::infinity();
};

// The layers of a model ask the same questions again and again.
Mapping remembered_search(const Work& work, const Gpu& gpu) {
  constexpr size_t kMostRemembered = 4096;
  struct Hash {
    size_t operator()(const Work& key) const {
      return absl::HashOf(key.rows, key.columns, key.read_bytes, key.written_bytes, key.instructions);
    }
  };
  thread_local absl::flat_hash_map<Work, Mapping, Hash> answers;
  thread_local Gpu last_gpu{};
  if (gpu != last_gpu || answers.size() == kMostRemembered) answers.clear(), last_gpu = gpu;
  const auto [answer, is_new] = answers.try_emplace(work);
  if (is_new) answer->second = Search(work, gpu).run();
  return answer->second;
}

// With nothing to share between points, one vector a thread reaches the memory's speed.
Mapping flat_mapping(const Work& work) {
  Mapping mapping{.columns = {.lanes = work.column_lanes, .threads = kBlockThreads}};
  const int vector_bytes = work.column_lanes * std::max(work.streamed_bytes, work.element_bytes);
  mapping.columns.steps = static_cast<int>(std::bit_floor<unsigned>(std::clamp(kVectorBytes / vector_bytes, 1, 8)));
  mapping.columns.blocks = ceil_div(work.padded_columns(), mapping.columns.tile());
  return mapping;
}

// Each warp owns some destinations in a strip of columns, and goes through all rows to find those that it must run.
Mapping ordered_mapping(const Work& work, const Gpu& gpu) {
  constexpr int64_t kMostSteps = 4;
  constexpr int kWarps = kBlockThreads / kWarpThreads;
  Mapping mapping{.rows = {.threads = kWarps, .loops = true},
                  .columns = {.lanes = work.column_lanes, .threads = kWarpThreads}};
  mapping.columns.steps = static_cast<int>(std::min(ceil_of(work.columns.hint(), mapping.columns.tile()), kMostSteps));
  mapping.columns.blocks = ceil_div(work.columns, mapping.columns.tile());
  mapping.rows.blocks = ceil_of(int64_t{3} * gpu.multiprocessors, mapping.columns.blocks.hint());
  return mapping;
}

// A row whose length varies is planned for the longest of its class, so that few kernels serve all lengths.
int64_t longest_of_class(int64_t columns) {
  constexpr int64_t kFinerFrom = 256;
  const int64_t power = power_above(columns);
  return power < kFinerFrom && std::countr_zero<uint64_t>(power) % 2 != 0 ? 2 * power : power;
}

// Likewise a varying number of short rows is planned as one of three: bound by latency, in the cache, or in DRAM.
int64_t usual_rows(int64_t rows, int64_t columns) {
  constexpr int64_t kLongRow = 32768;
  constexpr int64_t kSmall = 1 << 16;
  constexpr int64_t kGrowth = 32;
  if (columns >= kLongRow) return std::max<int64_t>(rows, 2);
  int64_t points = kSmall;
  while (points < kSmall * kGrowth * kGrowth && rows * columns > points * kGrowth / 4) points *= kGrowth;
  return points / columns;
}

}  // namespace

Mapping choose_mapping(const Work& work, const Gpu& gpu) {
  if (work.ordered) return ordered_mapping(work, gpu);
  if (work.passes == 0 && work.rows == 1 && work.all_words == 0) return flat_mapping(work);
  Work usual = work;
  const bool varies = !work.columns.is_constant() && work.passes > 0;
  usual.columns = varies ? longest_of_class(work.columns.hint()) : work.columns.hint();
  usual.sheets = work.sheets.hint();
  usual.rows_by_sheet = work.rows_by_sheet.hint();
  const bool as_it_is = work.rows.is_constant() || work.sheets != 1;
  usual.rows = as_it_is ? work.rows.hint() : usual_rows(work.rows.hint(), usual.columns.hint());
  const double growth = static_cast<double>((usual.rows * usual.columns).hint()) /
                        static_cast<double>(work.rows.hint() * work.columns.hint());
  usual.read_bytes *= growth;
  usual.written_bytes *= growth;
  Mapping mapping = remembered_search(usual, gpu);

  mapping.rows.blocks =
      work.sheets * (mapping.rows.loops ? mapping.rows.blocks.hint() / work.sheets.hint() : sheet_tiles(work, mapping));
  const bool unbounded = mapping.columns.loops && (mapping.staged_turns == 0 || mapping.zigzags);
  if (!mapping.columns.loops && (work.passes == 0 || !mapping.finishes_rows())) {
    mapping.columns.blocks = ceil_div(work.padded_columns(), mapping.columns.tile());
  } else if (!unbounded) {
    assume_at_most(work.columns, usual.columns);
  }
  return mapping;
}

}  // namespace fuser
