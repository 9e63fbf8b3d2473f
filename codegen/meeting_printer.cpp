#include "codegen/meeting_printer.h"

#include <algorithm>

namespace fuser {

MeetingPrinter::MeetingPrinter(const Stage& stage, Draft& draft, ValuePrinter& values, int& shared_bytes)
    : stage_(stage), mapping_(stage.mapping), draft_(draft), values_(values), shared_bytes_(shared_bytes) {}

void MeetingPrinter::meet_along(std::span<const ValueId> reductions) {
  meet(reductions, {.count = mapping_.columns.threads,
                    .stride = row_stride(),
                    .states = mapping_.rows.lanes,
                    .blocks = mapping_.crew(),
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

void MeetingPrinter::meet_in_segment(ValueId reduction) {
  meet({&reduction, 1}, {.count = stage_.work.segment_threads, .stride = 1, .states = 1});
}

void MeetingPrinter::meet_in_order(ValueId scan) {
  const Team team = row_team(stage_.work, mapping_);
  const int totals = mapping_.columns.steps * mapping_.rows.lanes * mapping_.rows.threads * team.warps;
  draft_.line("ScanTeam<{}, {}, {}>::run({}, {}{});", mapping_.columns.threads, row_stride(), mapping_.threads(),
              values_.name(scan, "scan"), values_.name(scan, "state"),
              team.warps > 1 ? ", " + shared_buffer(scan, totals, false) : "");
}

void MeetingPrinter::form_crew() {
  if (mapping_.meeting == Meeting::kCluster) {
    draft_.line("ClusterCrew crew(shared_memory() + {});", std::exchange(shared_bytes_, shared_bytes_ + kVectorBytes));
  } else if (mapping_.meeting == Meeting::kGrid) {
    draft_.line("unsigned char* const crew_memory = in_global({}) + row_block * {};",
                values_.pointer(stage_.crew_buffer), crew_scratch_bytes(stage_.work, mapping_));
    draft_.line("GridCrew crew(crew_memory, column_block == 0);");
  }
}

void MeetingPrinter::await_crew() {
  if (mapping_.crew() > 1 && !std::exchange(crew_has_formed_, true)) draft_.line("crew.await_all();");
}

// In the loop over the rows, a buffer alternates with a twin, so that no barrier has to end a lap.
std::string MeetingPrinter::buffer(std::string_view base, int& taken, ValueId reduction, int states,
                                   bool repeats) const {
  const int words = states * stage_.body.values[reduction].state.words();
  const int bytes = (4 * words + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
  const int offset = std::exchange(taken, taken + bytes * (repeats ? 2 : 1));
  return fmt::format("{} + {}{}", base, offset, repeats ? fmt::format(" + lap % 2 * {}", bytes) : "");
}

std::string MeetingPrinter::shared_buffer(ValueId reduction, int states, bool repeats) {
  return buffer("shared_memory()", shared_bytes_, reduction, states, repeats);
}

bool MeetingPrinter::meet(std::span<const ValueId> reductions, const Party& party) {
  if (reductions.empty()) return false;
  const int warps = Team(party.count, party.stride).warps;
  const int items = party.states * mapping_.threads() / party.count;
  const bool in_crew = party.blocks > 1;
  const bool in_grid = in_crew && mapping_.meeting == Meeting::kGrid;
  const bool spreads = party.states > 1 && (warps > 1 || in_crew);
  const int parts = received_parts(mapping_);
  const std::string team =
      fmt::format("{}<{}, {}, {}>::", spreads ? "WideTeam" : "Team", party.count, party.stride, mapping_.threads());
  // For each reduction, the arguments that name its buffers: for the block's warps, for the parts that it receives from
  // its crew, and for those that it sends.
  using Buffers = std::vector<std::string>;
  const Buffers none(reductions.size());
  Buffers own = none;
  Buffers received = none;
  Buffers sent = none;
  int received_bytes = 0;
  for (size_t place = 0; place < reductions.size(); ++place) {
    const ValueId id = reductions[place];
    if (warps > 1 || spreads) own[place] = ", " + shared_buffer(id, items * warps, party.repeats);
    if (in_crew) sent[place] = received[place] = ", " + shared_buffer(id, items * parts, party.repeats);
    if (in_grid) sent[place] = ", " + buffer("crew_memory", global_bytes_, id, items * party.blocks, party.repeats);
    received_bytes += 4 * stage_.body.values[id].state.words() * items * parts;
  }
  auto call = [&](const std::string& function, const Buffers& first, const Buffers& second,
                  std::string_view last = "") {
    for (size_t place = 0; place < reductions.size(); ++place) {
      draft_.line("{}({}{}{}{}{});", function, values_.name(reductions[place], "state"), party.subscript, first[place],
                  second[place], last);
    }
  };

  if (party.count > 1 || spreads) call(team + "publish", own, none);
  if (warps > 1 || spreads) draft_.line("__syncthreads();");
  if (warps > 1 && !(in_crew && spreads)) call(team + "collect", own, none);
  if (in_crew) {
    await_crew();
    call(fmt::format("{}send<{}>", team, in_grid ? 1 : party.blocks), spreads ? own : none, sent,
         ", column_block, crew");
    draft_.line("crew.meet({});", in_grid ? party.blocks : received_bytes);
    if (in_grid) {
      call(fmt::format("gather_states<{}, {}, {}, {}>", party.blocks, parts, items, mapping_.threads()), sent,
           received);
      draft_.line("__syncthreads();");
    }
    call(fmt::format("{}collect<{}>", team, parts), received, none);
  }
  if (spreads) {
    draft_.line("__syncthreads();");
    call(team + "read", in_crew ? received : own, none);
  }
  return warps > 1;
}

}  // namespace fuser
