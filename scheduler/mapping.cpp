#include "scheduler/mapping.h"

#include <algorithm>
#include <bit>

#include "scheduler/cost.h"

namespace fuser {
namespace {

constexpr int kMaxCluster = 8;
constexpr int kMaxBlockThreads = 1024;
// A body that costs more than this for a thread's unrolled elements compiles slowly, and gains nothing.
constexpr double kUnrolledInstructions = 2400;

int64_t ceil_of(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
int power_above(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, most)));
}
int power_below(int64_t count, int most) {
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(count, 1, most)));
}

class Mapper {
 public:
  Mapper(const Work& work, const Gpu& gpu) : work_(work), gpu_(gpu) {
    base_.rows.lanes = work.row_lanes;
    base_.columns.lanes = work.column_lanes;
    row_vectors_ = ceil_of(work.rows.hint(), work.row_lanes);
    column_vectors_ = ceil_of(columns().hint(), work.column_lanes);
  }

  Mapping choose() const {
    if (work_.passes == 0) return tiles();
    // With few rows, more blocks on each may be worth the launches that their meeting takes.
    const Mapping whole = work_.passes == 1 && work_.across_words == 0 ? streamed_rows(false) : held_rows();
    if (work_.must_finish || (whole.blocks().hint() >= resident_blocks() && !rereads(whole))) return whole;
    const Mapping split = streamed_rows(true);
    return total_us(work_, split, gpu_) < total_us(work_, whole, gpu_) ? split : whole;
  }

 private:
  Extent columns() const { return work_.columns + (work_.peeled ? work_.column_lanes - 1 : 0); }
  int lanes() const { return work_.row_lanes * work_.column_lanes; }
  int vector_bytes() const { return std::max(work_.streamed_bytes, 1) * lanes(); }
  int64_t resident_blocks() const { return int64_t{gpu_.multiprocessors} * 4; }
  bool rereads(const Mapping& mapping) const {
    return work_.passes > 1 && mapping.columns.loops && mapping.staged_turns == 0;
  }

  int affordable_steps() const {
    return power_below(static_cast<int64_t>(kUnrolledInstructions / (lanes() * std::max(work_.instructions, 1.0))), 16);
  }
  // Enough steps that a thread has `bytes` of loads in flight.
  int steps_for(int bytes) const { return std::min(power_below(bytes / vector_bytes(), 16), affordable_steps()); }

  // Gives the fast dimension up to `fast` threads, and the other the rest of a block.
  void share_threads(Mapping& mapping, int fast) const {
    const int64_t wanted = work_.rows_fast ? row_vectors_ : ceil_of(column_vectors_, mapping.columns.steps);
    const int64_t others = work_.rows_fast ? ceil_of(column_vectors_, mapping.columns.steps) : row_vectors_;
    const int threads = power_above(wanted, std::max(fast, kBlockThreads / power_above(others, kBlockThreads)));
    (work_.rows_fast ? mapping.rows : mapping.columns).threads = threads;
    (work_.rows_fast ? mapping.columns : mapping.rows).threads = std::max(kBlockThreads / threads, 1);
    if (work_.rows == 1) mapping.rows.threads = 1, mapping.columns.threads = kBlockThreads;
  }

  // At most `most` blocks cover the rows.
  void cover_rows(Mapping& mapping, int64_t most = 0) const {
    mapping.rows.blocks = ceil_div(work_.rows, mapping.rows.tile());
    if (most == 0 || assume_at_most(mapping.rows.blocks, most)) return;
    mapping.rows.blocks = most;
    mapping.rows.loops = true;
  }

  void cover_columns(Mapping& mapping, int64_t blocks) const {
    mapping.columns.blocks = blocks;
    mapping.columns.loops = !assume_at_most(columns(), mapping.columns.tile() * blocks);
  }

  // No reduction runs along the rows, so each block takes a tile of its own.
  Mapping tiles() const {
    Mapping mapping = base_;
    const bool transposes = work_.row_lanes > 1 && work_.column_lanes > 1;
    const int64_t plenty = row_vectors_ * column_vectors_ / (kBlockThreads * resident_blocks() * 2);
    const int wanted = steps_for(work_.rows_fast ? 128 : 16);
    mapping.columns.steps = std::min({wanted, power_below(plenty, 16), power_below(column_vectors_, 16)});
    share_threads(mapping, transposes || work_.rows != 1 ? 8 : kBlockThreads);
    mapping.columns.blocks = ceil_div(columns(), mapping.columns.tile());
    cover_rows(mapping, work_.reduces_all ? ceil_of(resident_blocks() * 16, mapping.columns.blocks.hint()) : 0);
    return mapping;
  }

  // Threads loop over their row. With `split`, as many blocks share a row as it takes to fill the GPU.
  Mapping streamed_rows(bool split) const {
    Mapping mapping = base_;
    const int steps = work_.across_words > 0 ? 1 : steps_for(64);
    mapping.columns.steps = std::min(steps, power_above(column_vectors_, 16));
    const bool crowded = (split || row_vectors_ >= kWarpThreads * resident_blocks());
    share_threads(mapping, work_.rows_fast ? (crowded ? 32 : 8) : kBlockThreads);
    // Short rows leave threads idle; fewer steps use them.
    const int64_t needed = ceil_of(column_vectors_, mapping.columns.threads);
    mapping.columns.steps = std::min(mapping.columns.steps, power_above(needed, 16));
    const int64_t tiles = ceil_of(columns().hint(), mapping.columns.tile());
    if (work_.across_words > 0) {
      mapping.columns.blocks = ceil_div(columns(), mapping.columns.tile());
      cover_rows(mapping, ceil_of(resident_blocks(), tiles));
      return mapping;
    }
    cover_rows(mapping);
    const int64_t room = std::max<int64_t>(resident_blocks() * 1 / mapping.rows.blocks.hint(), 2);
    const int64_t turns = std::max<int64_t>(ceil_of(tiles, room), std::min<int64_t>(tiles / 2, 2));
    cover_columns(mapping, split ? ceil_of(tiles, std::max<int64_t>(turns, 1)) : 1);
    return mapping;
  }

  // Each row stays on the chip between passes, in the registers of a few threads or the shared memory of a cluster.
  Mapping held_rows() const {
    Mapping mapping = base_;
    const bool across = work_.across_words > 0;
    const int registers = std::max((work_.streamed_bytes + 3) / 4, across ? 2 : 1) + work_.across_words;
    const int most_steps = std::clamp((across ? 64 : 32) / (registers * lanes()), 1, std::min(affordable_steps(), 8));
    // Few rows finish sooner on many threads each.
    const int64_t plenty = row_vectors_ * column_vectors_ / (kBlockThreads * int64_t{gpu_.multiprocessors} * 2);
    const int steps = static_cast<int>(std::clamp<int64_t>(plenty, 1, most_steps));

    const int row_threads = work_.rows_fast ? power_above(row_vectors_, std::max(1, 64 / 16)) : 1;
    const int most_threads = 512 / row_threads;
    const int least_threads = work_.rows_fast ? 1 : power_below(column_vectors_, 4);
    mapping.columns.threads = std::max(power_above(ceil_of(column_vectors_, steps), most_threads), least_threads);
    mapping.rows.threads = std::max(kBlockThreads / mapping.columns.threads, row_threads);
    int64_t needed = ceil_of(column_vectors_, mapping.columns.threads);

    if (needed <= most_steps && 0 == 0) {
      mapping.columns.steps = static_cast<int>(needed);
      cover_columns(mapping, 1);
    } else if (!spread_long_rows(mapping, most_steps, row_threads)) {
      return streamed_rows(across);
    }
    if (!across) {
      cover_rows(mapping);
      return mapping;
    }
    const int blocks_each = std::max(512 / mapping.threads(), 1);
    cover_rows(mapping,
               std::max<int64_t>(int64_t{gpu_.multiprocessors} * blocks_each / mapping.columns.blocks.hint(), 1));
    mapping.resident = blocks_each;
    const int64_t stage = int64_t{vector_bytes()} * mapping.threads() * mapping.columns.steps * blocks_each;
    const auto stages = static_cast<int>(std::min<int64_t>(gpu_.shared_bytes * 3 / 4 / stage, 2));
    if (mapping.rows.loops && stages > 1) mapping.staged_turns = 1, mapping.staged_rows = stages;
    return mapping;
  }

  // Returns false if the row does not fit on a cluster.
  bool spread_long_rows(Mapping& mapping, int most_steps, int row_threads) const {
    const int most_blocks = gpu_.has_clusters() ? kMaxCluster : 1;
    if (work_.across_words > 0) {  // a column's states stay in registers
      const int64_t blocks = ceil_of(column_vectors_, int64_t{mapping.columns.threads} * most_steps);
      if (blocks > most_blocks) return false;
      const int cluster = power_above(blocks, most_blocks);
      mapping.columns.steps = static_cast<int>(ceil_of(column_vectors_, int64_t{mapping.columns.threads} * cluster));
      mapping.clustered = cluster > 1;
      cover_columns(mapping, cluster);
      return true;
    }
    // Several blocks on a multiprocessor keep its memory busy while one of them computes.
    const int64_t bytes = column_vectors_ * row_threads * vector_bytes();
    const int64_t few_rows = gpu_.multiprocessors / ceil_of(row_vectors_, row_threads);
    const int64_t comfortable = gpu_.shared_bytes / 3;
    const int cluster = power_above(std::max(ceil_of(bytes, comfortable), few_rows / 2), most_blocks);
    const int64_t sharing = std::max<int64_t>(gpu_.shared_bytes * int64_t{cluster} / bytes, 1);
    const int threads = std::max(power_below(1024 / sharing, kMaxBlockThreads), kBlockThreads);
    mapping.rows.threads = row_threads;
    mapping.columns.threads = threads / row_threads;
    const int64_t needed = ceil_of(column_vectors_, int64_t{mapping.columns.threads} * cluster);
    mapping.columns.steps = std::min(steps_for(32), most_steps);
    const int64_t turns = ceil_of(needed, mapping.columns.steps);
    mapping.clustered = cluster > 1;
    mapping.columns.blocks = cluster;
    const int64_t room = gpu_.shared_bytes * 7 / 8;
    if (turns * mapping.columns.steps * threads * vector_bytes() > room) {
      mapping.columns.steps = steps_for(64);
      mapping.columns.loops = true;
      return true;
    }
    if (needed <= 2) {
      mapping.columns.steps = static_cast<int>(needed);
    } else {
      mapping.columns.loops = true;
      mapping.staged_turns = static_cast<int>(turns);
      mapping.staged_rows = 1;
    }
    assume_at_most(columns(), mapping.columns.tile() * cluster * std::max(mapping.staged_turns, 1));
    return true;
  }

  const Work& work_;
  const Gpu& gpu_;
  Mapping base_;
  int64_t row_vectors_;
  int64_t column_vectors_;
};

}  // namespace

Mapping choose_mapping(const Work& work, const Gpu& gpu) { return Mapper(work, gpu).choose(); }

}  // namespace fuser
