#include "scheduler/occupancy.h"

#include <bit>

namespace fuser {
namespace {

constexpr int kRegisters = 65536;
constexpr int kMostThreadRegisters = 255;

// Registers, fitted to what NVRTC takes: for the thread, for each byte that it loads, for each point that it keeps
// between passes, and for each word of a state.
constexpr double kThreadRegisters = 17.0;
constexpr double kLoadedRegisters = 0.25;
constexpr double kTableRegisters = 0.085;
constexpr double kRowRegisters = 0.14;
constexpr double kShiftedRegisters = 0.76;
constexpr double kKeptRegisters = 0.41;
constexpr double kKeptByteRegisters = 0.25;
constexpr double kTileRegisters = 0.64;  // elements that are loaded one by one share no register
constexpr double kAcrossRegisters = 2.1;
constexpr double kRereadAcrossRegisters = 1.1;
constexpr double kGatherRegisters = 17.0;  // for a crew's states, beside those of the columns
constexpr double kAlongRegisters = 0.68;

int unrolled_points(const Mapping& mapping) {
  return mapping.rows.lanes * mapping.columns.lanes * mapping.columns.steps;
}

double registers(const Work& work, const Mapping& mapping) {
  const bool keeps = work.passes > 1 && mapping.keeps_values();
  const double per_point = (work.tiled && !mapping.rows.loops ? kTileRegisters : 0) +
                           (keeps ? kKeptByteRegisters : kLoadedRegisters) * work.streamed_bytes +
                           kTableRegisters * work.table_bytes + kShiftedRegisters * work.shifted_loads +
                           (keeps ? kKeptRegisters : 0) + work.scan_words;
  const bool gathers = mapping.meeting == Meeting::kGrid && !mapping.columns.loops;
  return kThreadRegisters + (gathers ? kGatherRegisters : 0) + unrolled_points(mapping) * per_point +
         (mapping.rereads ? kRereadAcrossRegisters : kAcrossRegisters) * mapping.columns.lanes * mapping.columns.steps *
             work.across_words +
         mapping.rows.lanes * (kAlongRegisters * work.along_words + kRowRegisters * work.row_bytes);
}

}  // namespace

Team row_team(const Work& work, const Mapping& mapping) {
  return {mapping.columns.threads, work.rows_fast ? mapping.rows.threads : 1};
}

Team column_team(const Work& work, const Mapping& mapping) {
  const int apart = separate_row_threads(work, mapping);
  return {mapping.rows.threads / apart, work.rows_fast ? 1 : mapping.columns.threads * apart};
}

double register_pressure(const Work& work, const Mapping& mapping) {
  return registers(work, mapping) /
         std::min(kRegisters / mapping.threads() / std::max(mapping.resident, 1), kMostThreadRegisters);
}

int64_t shared_bytes(const Work& work, const Mapping& mapping) {
  constexpr int kSmallBuffers = 2048;
  const int threads = mapping.threads();
  const int64_t staged = int64_t{mapping.staged_turns} * unrolled_points(mapping) * work.stageable_bytes +
                         (mapping.staged_rows > 1 && mapping.rows.lanes == 1 ? work.row_bytes : 0);
  const Team along = row_team(work, mapping);
  const Team across = column_team(work, mapping);
  const int64_t in_crew = mapping.crew() > 1 ? mapping.rows.threads * received_parts(mapping) : 0;
  const int64_t row_states = (along.warps > 1 || mapping.crew() > 1 ? threads / along.in_warp : 0) + in_crew;
  const int64_t column_states = across.warps > 1 ? threads / across.in_warp : 0;
  const int64_t scan_states =
      along.warps > 1 ? int64_t{work.passes} * mapping.columns.steps * threads / along.in_warp : 0;
  return 4 * scan_states * mapping.rows.lanes * work.scan_words +
         (staged * mapping.staged_rows + int64_t{unrolled_points(mapping)} * work.tiled_bytes) * threads +
         4 * row_states * mapping.rows.lanes * work.along_words * (mapping.rows.loops ? 2 : 1) +
         4 * column_states * mapping.columns.lanes * work.across_words + 4 * threads / kWarpThreads * work.all_words +
         kSmallBuffers;
}

int staging_room(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  const int64_t free =
      gpu.shared_bytes / std::max(mapping.resident, 1) - kReservedSharedBytes - shared_bytes(work, mapping);
  return static_cast<int>(free / (int64_t{mapping.threads()} * unrolled_points(mapping) * work.stageable_bytes));
}

int64_t crew_scratch_bytes(const Work& work, const Mapping& mapping) {
  // Two laps' states, with each word's share rounded up to keep any state aligned.
  const int64_t word_bytes = 4 * mapping.rows.tile() * mapping.crew();
  return kCounterBytes * (1 + 2 * work.along_words * (word_bytes / kCounterBytes + 1));
}

int received_parts(const Mapping& mapping) {
  if (mapping.meeting != Meeting::kGrid) return mapping.crew();
  const auto most = std::min<int64_t>({mapping.threads() / mapping.rows.tile(), mapping.crew(), kWarpThreads});
  return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
}

int usable_multiprocessors(const Mapping& mapping, const Gpu& gpu) {
  return mapping.cluster() > 2 ? gpu.multiprocessors - gpu.multiprocessors / 11 : gpu.multiprocessors;
}

int64_t resident_crews(const Mapping& mapping, int resident, const Gpu& gpu) {
  const int usable = usable_multiprocessors(mapping, gpu);
  return int64_t{usable - usable % mapping.cluster()} * resident / mapping.columns.blocks.hint();
}

int resident_blocks(const Work& work, const Mapping& mapping, const Gpu& gpu) {
  const int by_registers = std::max(static_cast<int>(kRegisters / (registers(work, mapping) * mapping.threads())), 1);
  const auto by_shared = static_cast<int>(gpu.shared_bytes / (shared_bytes(work, mapping) + kReservedSharedBytes));
  return std::min({gpu.threads / mapping.threads(), by_registers, by_shared,
                   mapping.resident > 0 ? mapping.resident : gpu.threads});
}

}  // namespace fuser
