#include "scheduler/traffic.h"

#include <algorithm>
#include <cmath>

namespace fuser {
namespace {

// Memory is slower by these many bytes for each run of adjacent ones that a block has, or one instruction of a warp.
constexpr double kReadGapBytes = 4.9;
constexpr double kWriteGapBytes = 2.1;
constexpr double kWarpGapBytes = 0.65;
constexpr double kStagedGapBytes = 7.0;
// A thread's loads of adjacent vectors all wait for the same lines. Each past the first few loses this share.
constexpr double kAdjacentLoadShare = 0.025;
constexpr int kFreeAdjacentLoads = 4;
// DRAM moves two sectors at a time. This share is added where a block wants only one, and more if its runs are a
// power of two apart, which sends them all to a few banks.
constexpr double kHalfBurstShare = 0.069;
constexpr double kCampingBytes = 0.92;
// Crews that take turns on strips are out of step, so their runs do not join up. Runs this long halve the speed.
constexpr double kLoneRunBytes = 21.0;
constexpr double kLoneCrewBytes = 28.0;   // more, divided among the crews
constexpr double kAtOnceRunBytes = 38.0;  // in a single lap
// What a byte costs: each further time that its sector is written, in a partial state, and read again from the cache.
constexpr double kPartialWriteCost = 0.7;
constexpr double kStateCost = 1.6;
constexpr double kRereadCost = 0.084;
// The share of those loads that the cache can serve, where blocks also fetch far ahead.
constexpr double kZigzagHits = 0.41;
// Of the cache: data of this size is as likely to be in it as not.
constexpr double kCacheShare = 0.63;

// The bytes of an access that are adjacent in memory.
struct Runs {
  double in_block;
  double in_warp;
  int instructions = 1;  // for a thread's own
};

Runs lead_runs(const Work& work, const Spread& fast, const Spread& slow) {
  const int64_t run = work.run > 0 ? work.run : (work.rows_fast ? work.rows : work.columns).hint();
  auto adjacent = [&](int64_t along, int64_t across) {
    return static_cast<double>((along < run ? along : run * (work.runs_continue ? across : 1)) * work.element_bytes);
  };
  const double in_block = adjacent(fast.tile(), slow.tile());
  if (work.tiled) return {in_block, kWarpThreads * kVectorBytes};
  // A vector of several whole rows can take several instructions, each with a part of it.
  const int whole_rows = work.transposes() && work.crossing_bytes == 0 ? slow.lanes : 1;
  const int own_bytes = whole_rows * fast.lanes * work.element_bytes;
  if (whole_rows > 1 && own_bytes > kVectorBytes) return {in_block, kVectorBytes, own_bytes / kVectorBytes};
  const int64_t in_warp = std::min(fast.threads, kWarpThreads);
  return {in_block, adjacent(in_warp * fast.lanes, kWarpThreads / in_warp * whole_rows)};
}

Runs crossing_runs(const Work& work, const Spread& fast, const Spread& slow) {
  const int in_warp = std::max(kWarpThreads / fast.threads, 1);
  return {static_cast<double>(slow.tile() * work.crossing_bytes),
          static_cast<double>(in_warp * slow.lanes * work.crossing_bytes)};
}

double strip_share(const Work& work, const Mapping& mapping, double bytes) {
  const int64_t whole = (work.run > 0 ? work.run : work.rows.hint()) * work.element_bytes;
  double share = bytes <= kSectorBytes ? kHalfBurstShare : 0;
  if (work.rows_fast && whole % 1024 == 0) share += kCampingBytes / bytes;
  if (work.rows_fast && mapping.streams_rows()) {
    const auto crews = static_cast<double>(mapping.rows.blocks.hint());
    const double apart = std::max(1 - bytes / static_cast<double>(whole), 0.0);
    const bool at_once = work.rows.hint() <= mapping.rows.blocks.hint() * mapping.rows.tile();
    share += apart * (at_once ? std::pow(kAtOnceRunBytes / bytes, 2)
                              : std::pow((kLoneRunBytes + kLoneCrewBytes / crews) / bytes, 2));
  }
  return share;
}

double state_bytes(const Work& work, const Mapping& mapping) {
  const int64_t across = work.across_words > 0 ? (sheet_parts(work, mapping) * work.sheets * work.columns).hint() : 0;
  const int64_t along = mapping.finishes_rows() ? 0 : mapping.columns.blocks.hint() * work.rows.hint();
  return 4.0 * static_cast<double>(across * work.across_words + along * work.along_words);
}

double cached_share(double bytes, const Gpu& gpu) {
  const double excess = bytes / (kCacheShare * static_cast<double>(gpu.cache_bytes));
  return 1 / (1 + excess * excess * excess * excess);
}

}  // namespace

double times_loaded(const Work& work, const Mapping& mapping) {
  if (!mapping.columns.loops || work.passes < 2) return 1;
  const auto staged =
      static_cast<double>(mapping.staged_turns * mapping.columns.tile() * mapping.columns.blocks.hint());
  return 1 + (work.passes - 1) * std::max(1 - staged / static_cast<double>(work.columns.hint()), 0.0);
}

double weighted_bytes(const Work& work, const Mapping& mapping, const Gpu& gpu, double running) {
  const Spread& fast = work.rows_fast ? mapping.rows : mapping.columns;
  const Spread& slow = work.rows_fast ? mapping.columns : mapping.rows;
  const Runs lead = lead_runs(work, fast, slow);
  const Runs crossing = work.crossing_bytes > 0 ? crossing_runs(work, fast, slow) : lead;
  const Runs& loads = work.crossing_stores ? lead : crossing;
  const Runs& stores = work.crossing_stores ? crossing : lead;

  const double extra = times_loaded(work, mapping) - 1;
  const double unstaged = running * work.read_bytes * extra / std::max(work.passes - 1, 1);
  const double again = extra * (1 - cached_share(unstaged, gpu) * (mapping.zigzags ? kZigzagHits : 1 - kRereadCost));
  const double warp_gap = kWarpGapBytes + (mapping.staged_turns > 0 ? kStagedGapBytes : 0);
  const double strips = strip_share(work, mapping, lead.in_block);
  const double adjacent = kAdjacentLoadShare * std::max(loads.instructions - kFreeAdjacentLoads, 0);
  const double read =
      work.read_bytes * (1 + again) *
      (1 + strips + adjacent + kReadGapBytes / loads.in_block + warp_gap / std::min(loads.in_warp, lead.in_warp));
  const double partial_writes =
      std::max(kSectorBytes / stores.in_warp - 1, 0.0) + (work.peeled ? kVectorBytes / stores.in_warp : 0);
  const double written =
      work.written_bytes * (1 + strips + kWriteGapBytes / stores.in_block + kPartialWriteCost * partial_writes);
  return read + written + kStateCost * state_bytes(work, mapping);
}

}  // namespace fuser
