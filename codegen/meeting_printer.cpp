#include "codegen/meeting_printer.h"

#include <algorithm>

#include "scheduler/occupancy.h"

namespace fuser {

MeetingPrinter::MeetingPrinter(const Stage& stage, Draft& draft, ValuePrinter& values, int& shared_bytes)
    : stage_(stage), mapping_(stage.mapping), draft_(draft), values_(values), shared_bytes_(shared_bytes) {}

void MeetingPrinter::meet_along(std::span<const ValueId> reductions) {
  meet(reductions, {.count = mapping_.columns.threads,
                    .stride = stage_.work.rows_fast ? mapping_.rows.threads : 1,
                    .states = mapping_.rows.lanes,
                    .blocks = mapping_.clustered ? static_cast<int>(mapping_.columns.blocks.hint()) : 1,
                    .repeats = mapping_.rows.loops});
}

bool MeetingPrinter::meet_across(std::span<const ValueId> reductions, const std::string& step) {
  const int apart = separate_row_threads(stage_.work, mapping_);
  return meet(reductions, {.count = mapping_.rows.threads / apart,
                           .stride = stage_.work.rows_fast ? 1 : mapping_.columns.threads * apart,
                           .states = mapping_.columns.lanes,
                           .subscript = step});
}

void MeetingPrinter::meet_all(std::span<const ValueId> reductions) {
  meet(reductions, {.count = mapping_.threads(), .stride = 1, .states = 1});
}

void MeetingPrinter::meet_in_order(ValueId scan) {
  const Team team = row_team(stage_.work, mapping_);
  const int totals = mapping_.columns.steps * mapping_.rows.lanes * mapping_.rows.threads * team.warps;
  draft_.line("ScanTeam<{}, {}, {}>::run({}, {}{});", mapping_.columns.threads,
              stage_.work.rows_fast ? mapping_.rows.threads : 1, mapping_.threads(), values_.name(scan, "scan"),
              values_.name(scan, "state"), team.warps > 1 ? ", " + shared_buffer(scan, totals, false) : "");
}

void MeetingPrinter::await_cluster_start() {
  if (mapping_.clustered && !std::exchange(cluster_has_started_, true)) draft_.line("cluster_wait();");
}

// In the loop over the rows, a buffer alternates with a twin, so that no barrier has to end a round.
std::string MeetingPrinter::shared_buffer(ValueId reduction, int states, bool repeats) {
  const int words = states * stage_.body.values[reduction].state.words();
  const int bytes = (4 * words + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
  const int offset = std::exchange(shared_bytes_, shared_bytes_ + bytes * (repeats ? 2 : 1));
  return fmt::format("shared_memory() + {}{}", offset, repeats ? fmt::format(" + lap % 2 * {}", bytes) : "");
}

bool MeetingPrinter::meet(std::span<const ValueId> reductions, const Meeting& meeting) {
  if (reductions.empty()) return false;
  const int warps = meeting.count / std::clamp(kWarpThreads / meeting.stride, 1, meeting.count);
  const int items = meeting.states * mapping_.threads() / meeting.count;
  const bool spreads = meeting.states > 1 && (warps > 1 || meeting.blocks > 1);
  const std::string team =
      fmt::format("{}<{}, {}, {}>", spreads ? "WideTeam" : "Team", meeting.count, meeting.stride, mapping_.threads());
  // For each reduction, the arguments that name its buffer in the block, and the one for the cluster.
  std::vector<std::string> own(reductions.size());
  std::vector<std::string> common(reductions.size());
  for (size_t place = 0; place < reductions.size(); ++place) {
    if (warps > 1 || spreads) own[place] = ", " + shared_buffer(reductions[place], items * warps, meeting.repeats);
    if (meeting.blocks > 1)
      common[place] = ", " + shared_buffer(reductions[place], items * meeting.blocks, meeting.repeats);
  }
  auto call = [&](const std::string& function, bool with_own, bool with_common, std::string_view last = "") {
    for (size_t place = 0; place < reductions.size(); ++place) {
      draft_.line("{}::{}({}{}{}{}{});", team, function, values_.name(reductions[place], "state"), meeting.subscript,
                  with_own ? own[place] : "", with_common ? common[place] : "", last);
    }
  };
  const std::string of_blocks = fmt::format("<{}>", meeting.blocks);

  if (meeting.count > 1 || spreads) call("publish", true, false);
  if (warps > 1 || spreads) draft_.line("__syncthreads();");
  if (warps > 1 && (meeting.blocks == 1 || !spreads)) call("collect", true, false);
  if (meeting.blocks > 1) {
    await_cluster_start();
    call("publish_to_cluster" + of_blocks, spreads, true, ", column_block");
    draft_.line("cluster_arrive();");
    draft_.line("cluster_wait();");
    call("collect" + of_blocks, false, true);
  }
  if (spreads) {
    draft_.line("__syncthreads();");
    call("read", meeting.blocks == 1, meeting.blocks > 1);
  }
  return warps > 1;
}

}  // namespace fuser
