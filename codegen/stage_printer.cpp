#include "codegen/stage_printer.h"

#include <algorithm>

#include "codegen/loop_printer.h"
#include "codegen/meeting_printer.h"

namespace fuser {
namespace {

using Kind = Value::Kind;
constexpr uint32_t kAllBits = kRowBits | kColumnBits;

class StagePrinter {
 public:
  StagePrinter(const Graph& graph, const Stage& stage, bool packed, PrintedStage& printed)
      : stage_(stage),
        body_(stage.body),
        mapping_(stage.mapping),
        draft_(printed.draft),
        shared_bytes_(printed.shared_bytes),
        values_(graph, stage, draft_),
        accesses_(stage, draft_, values_),
        loops_(stage, packed, draft_, values_, accesses_),
        meetings_(stage, draft_, values_, shared_bytes_) {}

  void run() {
    loops_.place_thread();
    const bool checks = std::ranges::contains(body_.values, Kind::kChecked, &Value::kind);
    if (checks) draft_.line("bool strayed = false;");
    meetings_.form_crew();
    shared_bytes_ += loops_.start(shared_bytes_);
    if (mapping_.rows.loops) prepare_row_loop();
    const std::vector<ValueId> across = mapping_.columns.loops ? std::vector<ValueId>() : reductions_over(kRowBits);
    declare_across(across);
    for (ValueId id : reductions_over(kAllBits)) declare_state(id, "[1]");
    stage_.work.ordered ? print_owned_rows() : loops_.for_laps([&] { print_row(); });
    if (!across.empty() && stage_.work.peeled && mapping_.rows.loops) loops_.define_row("0");
    finish_across(across);
    finish_all();
    if (checks) draft_.line("if (strayed) fail(\"an index is out of range\");");
  }

 private:
  std::vector<ValueId> reductions_over(uint32_t variables) const {
    std::vector<ValueId> found;
    for (ValueId id = 0; id < std::ssize(body_.values); ++id) {
      if (body_.values[id].keeps_state() && body_.values[id].reduced == variables) found.push_back(id);
    }
    return found;
  }

  // What is the same for every row is loaded once.
  void prepare_row_loop() {
    std::vector<ValueId> tables;
    for (ValueId id = 0; id < std::ssize(body_.values) && !mapping_.columns.loops; ++id) {
      const Value& value = body_.values[id];
      const bool in_vectors = stage_.loads[id].lanes != 0 || mapping_.columns.lanes == 1;
      if (in_vectors && !stage_.loads[id].staged && (value.variables & kRowBits) == 0 && body_.needs(value).empty() &&
          value.kind == Kind::kLoad && !body_.buffers[value.buffer].written)
        tables.push_back(id);
    }
    accesses_.load(tables, true);
    meetings_.await_crew();
  }

  // So that no later pass waits for them.
  void load_row_scalars() {
    std::vector<ValueId> scalars;
    for (ValueId id = 0; id < std::ssize(body_.values); ++id) {
      const Value& value = body_.values[id];
      if (value.kind == Kind::kLoad && !stage_.loads[id].staged && body_.needs(value).empty()) scalars.push_back(id);
    }
    accesses_.load(scalars, false);
  }

  void print_row() {
    if (mapping_.rows.lanes == 1) load_row_scalars();
    loops_.await_row();
    for (int phase = 0; phase < std::max(stage_.work.passes, 1); ++phase) print_phase(phase);
    print_row_stores();
    if (stage_.work.tiled && (mapping_.rows.loops || stage_.work.tiled_bytes > 0)) draft_.line("__syncthreads();");
    accesses_.flush_tiles();
    if (!mapping_.finishes_rows() && stage_.work.passes > 0)
      store_states(reductions_over(kColumnBits), "column_block", " && column_thread == 0", "", kRowLaneBit);
  }

  void print_owned_rows() {
    auto open_row = [&](std::string_view function) {
      values_.open(fmt::format("auto {} = [&](Index row)", function));
      draft_.line("const bool row_ok = row < rows;");
    };
    open_row("destination");
    accesses_.load(values_.unknown({&body_.destination, 1}), false);
    draft_.line("return {};", values_.value(body_.destination));
    values_.close(";");
    open_row("run_row");
    print_phase(0);
    print_row_stores();
    values_.close(";");
    draft_.line("for_owned_rows(rows, {0} * row_block + row_thread, {0} * {1}, destination, run_row);",
                mapping_.rows.threads, loops_.row_blocks());
  }

  std::string row_state() const { return mapping_.rows.lanes > 1 ? "[row_lane]" : "[0]"; }

  void declare_state(ValueId id, const std::string& extents) {
    draft_.line("{} {}{};", ValuePrinter::state_type(body_.values[id].state), values_.name(id, "state"), extents);
  }

  void declare_across(const std::vector<ValueId>& across) {
    for (ValueId id : across)
      declare_state(id, fmt::format("{}[{}]", accesses_.extents(1U << kColumn), mapping_.columns.lanes));
  }

  // Computes what does not vary along the row once, ahead of the loops that use it.
  void hoist_row_values(std::span<const ValueId> roots) {
    const std::vector<ValueId> needed = values_.unknown(roots);
    accesses_.load(needed, false);
    std::vector<ValueId> hoisted;
    auto consider = [&](ValueId id) {
      const Value& value = body_.values[id];
      const bool is_named = value.kind != Kind::kConstant && value.kind != Kind::kHostScalar;
      if ((value.variables & kColumnBits) != 0 || values_.is_known(id) || !is_named) return;
      if (mapping_.rows.lanes == 1 || (value.variables & kRowLaneBit) == 0) {
        values_.value(id);
      } else if (!std::ranges::contains(hoisted, id)) {
        hoisted.push_back(id);
      }
    };
    std::ranges::for_each(roots, consider);
    for (ValueId id : needed) {
      if ((body_.values[id].variables & kColumnBits) != 0)
        std::ranges::for_each(body_.needs(body_.values[id]), consider);
    }
    if (hoisted.empty()) return;
    for (ValueId id : hoisted) {
      const Value& value = body_.values[id];
      draft_.line("{} {}[{}];", value.kind == Kind::kChecked ? "Index" : register_type(value.type),
                  values_.name(id, "row"), mapping_.rows.lanes);
    }
    accesses_.for_lanes(kRowLaneBit, [&] {
      for (ValueId id : hoisted) draft_.line("{}[row_lane] = {};", values_.name(id, "row"), values_.value(id));
    });
    for (ValueId id : hoisted) values_.define(id, values_.name(id, "row") + "[row_lane]");
  }

  bool merges(ValueId id) const {
    const Value& element = body_.values[body_.values[id].operands[0]];
    return element.kind == Kind::kLoad && body_.buffers[element.buffer].partial;
  }

  std::string own_state(ValueId id) {
    const Value& value = body_.values[id];
    std::string state = values_.name(id, "state");
    if (value.reduced == kColumnBits) {
      state += row_state();
    } else {
      state += value.reduced == kAllBits
                   ? "[0]"
                   : accesses_.subscripts(1U << kColumn) + (mapping_.columns.lanes > 1 ? "[column_lane]" : "[0]");
    }
    return state;
  }

  bool takes_batches(ValueId id) const { return body_.values[id].state.takes_batches() && !merges(id); }

  std::string batch_type(ValueId id, int states, int elements) const {
    return fmt::format("Batch<{}, {}, {}>", register_type(body_.values[id].state.element), states, elements);
  }

  std::string taken_in(ValueId reduction, int term = 0) {
    const Value& value = body_.values[reduction];
    const size_t count = value.operands.size() / value.terms;
    const std::string element = values_.value(value.operands[term * count]);
    return count > 1 ? element + ", " + values_.value(value.operands[term * count + 1]) : element;
  }

  int batch_places() const { return mapping_.batch_steps() * mapping_.columns.lanes; }

  void accumulate(ValueId id, int term) {
    const Value& value = body_.values[id];
    std::string arguments = taken_in(id, term);
    const bool along = value.reduced == kColumnBits;
    const bool ascends = (value.op == Op::kArgmax || value.op == Op::kArgmin) && value.operands.size() == 2 && along &&
                         !mapping_.descends(stage_.phases[id] - 1) &&
                         body_.values[value.operands[1]].index == stage_.column;
    std::string action = own_state(id) + (merges(id) ? ".merge" : ascends ? ".add_later" : ".add");
    if (takes_batches(id) && along) {
      const int lanes = mapping_.columns.lanes;
      action = values_.name(id, "batch") + ".put";
      arguments = fmt::format("{}, {} * {} + {}{}, {}", mapping_.rows.lanes > 1 ? "row_lane" : "0", lanes,
                              mapping_.batch_steps() > 1 ? "step" : "0", lanes > 1 ? "column_lane" : "0",
                              term > 0 ? fmt::format(" + {}", term * batch_places()) : "", arguments);
    } else if (takes_batches(id)) {
      action = ValuePrinter::state_type(value.state) + "::add";
      arguments = fmt::format("&{}, {}().put(0, 0, {})", own_state(id), batch_type(id, 1, 1), arguments);
    }
    std::string inside = values_.inside(value.reduced);
    if (term == value.terms - 1 && value.mask != kNoValue) inside += " && " + values_.value(value.mask);
    draft_.line("{}{}({});", inside.empty() ? "" : fmt::format("if ({}) ", as_condition(inside)), action, arguments);
  }

  void accumulate(std::span<const ValueId> reductions) {
    for (ValueId id : reductions) {
      for (int term = 0; term < body_.values[id].terms; ++term) accumulate(id, term);
    }
  }

  // Runs `print_vector` for each step of a turn, and hands the states among `along` the batches that it fills.
  void in_batches(std::vector<ValueId> along, const std::function<void()>& print_vector) {
    std::erase_if(along, [&](ValueId id) { return !takes_batches(id); });
    if (along.empty()) return accesses_.for_vectors_inside(print_vector);
    auto batch = [&](const std::function<void()>& fill) {
      for (ValueId id : along) {
        draft_.line("{} {};", batch_type(id, mapping_.rows.lanes, batch_places() * body_.values[id].terms),
                    values_.name(id, "batch"));
      }
      fill();
      for (ValueId id : along) {
        draft_.line("{}::add({}, {});", ValuePrinter::state_type(body_.values[id].state), values_.name(id, "state"),
                    values_.name(id, "batch"));
      }
    };
    if (mapping_.batch_steps() == 1) return accesses_.for_vectors_inside([&] { batch(print_vector); });
    accesses_.apart_for_whole_turns([&] { batch([&] { accesses_.for_vectors_inside(print_vector); }); });
  }

  void print_scan(ValueId id) {
    const Value& value = body_.values[id];
    accesses_.load(values_.unknown(value.operands), true);
    std::string element = values_.name(id, "scan");
    draft_.line("{} {}[{}][{}][{}];", ValuePrinter::state_type(value.state), element, mapping_.columns.steps,
                mapping_.rows.lanes, mapping_.columns.lanes);
    for (uint32_t bit : {1U << kColumn, kRowLaneBit, kColumnLaneBit})
      element += accesses_.subscripts(bit).empty() ? "[0]" : accesses_.subscripts(bit);
    accesses_.for_steps(kColumnBits, [&] {
      accesses_.for_lanes(kAllBits, [&] {
        const std::string operand = values_.value(value.operands[0]);
        draft_.line("if ({}) {}.value = {};", as_condition(values_.inside(kColumnBits)), element, operand);
      });
    });
    meetings_.meet_in_order(id);
    values_.define(id, element + ".value");
  }

  // A segment lies wholly inside the matrix or wholly outside, so its elements need no checks.
  void print_segment(ValueId id) {
    const Value& value = body_.values[id];
    accesses_.load(values_.unknown(value.operands), true);
    declare_state(id, fmt::format("[{}]", mapping_.columns.steps * mapping_.rows.lanes));
    const std::string own = fmt::format("{} * {} + {}", mapping_.rows.lanes, mapping_.columns.steps > 1 ? "step" : "0",
                                        mapping_.rows.lanes > 1 ? "row_lane" : "0");
    accesses_.for_steps(kColumnBits, [&] {
      accesses_.for_lanes(kAllBits,
                          [&] { draft_.line("{}[{}].add({});", values_.name(id, "state"), own, taken_in(id)); });
    });
    meetings_.meet_in_segment(id);
    values_.define(id, fmt::format("({})", values_.reduction_result(id, own)));
  }

  void print_phase(int phase) {
    std::vector<ValueId> roots;
    std::vector<ValueId> reductions;
    std::vector<ValueId> along;
    std::vector<ValueId> across;  // whose states last for one turn of the loop along the row
    for (ValueId id = 0; id < std::ssize(body_.values); ++id) {
      const Value& value = body_.values[id];
      if (!value.keeps_state() || stage_.phases[id] != phase + (value.reduced == kColumnBits ? 1 : 0)) continue;
      reductions.push_back(id);
      if (value.reduced == kColumnBits) along.push_back(id);
      if (value.reduced == kRowBits && mapping_.columns.loops) across.push_back(id);
      roots.insert(roots.end(), value.operands.begin(), value.operands.end());
      if (value.mask != kNoValue) roots.push_back(value.mask);
    }
    const std::vector<const StageStore*> stores =
        stores_where(roots, [&](const StageStore& store) { return !store.once_per_row && store.phase == phase; });
    if (roots.empty()) return;
    if (stage_.work.passes > 1) draft_.line("// pass {} over the row", phase + 1);
    hoist_row_values(roots);
    for (ValueId id : along) declare_state(id, fmt::format("[{}]", mapping_.rows.lanes));
    std::vector<ValueId> scans = values_.unknown(roots);
    std::erase_if(scans, [&](ValueId id) { return body_.values[id].kind != Kind::kScan; });
    // In a loop, each pass that needs a scan makes it again.
    const bool scopes = mapping_.columns.loops && !scans.empty();
    if (scopes) values_.open("");
    for (ValueId id : scans) {
      draft_.line("Carry<{}> {}[{}];", ValuePrinter::state_type(body_.values[id].state), values_.name(id, "state"),
                  mapping_.rows.lanes);
    }
    loops_.for_turns(phase, [&] {
      std::ranges::for_each(scans, [&](ValueId id) { print_scan(id); });
      for (ValueId id : values_.unknown(roots)) {
        if (body_.values[id].kind == Kind::kSegment) print_segment(id);
      }
      accesses_.load(values_.unknown(roots), true);
      declare_across(across);
      in_batches(along, [&] { accesses_.store(stores, kAllBits, [&] { accumulate(reductions); }); });
      finish_across(across);
    });
    if (scopes) values_.close();
    meetings_.meet_along(along);
  }

  template <class Predicate>
  std::vector<const StageStore*> stores_where(std::vector<ValueId>& roots, Predicate chosen) const {
    std::vector<const StageStore*> stores;
    for (const StageStore& store : stage_.stores) {
      if (!chosen(store)) continue;
      stores.push_back(&store);
      roots.append_range(body_.needs(store));
    }
    return stores;
  }

  void print_row_stores() {
    std::vector<ValueId> roots;
    const auto stores = stores_where(roots, [](const StageStore& store) { return store.once_per_row; });
    if (stores.empty()) return;
    accesses_.load(values_.unknown(roots), false);
    accesses_.store(stores, kRowBits, [] {});
  }

  // `step` is the subscript of the array that has a state for each `lane`, which may be no variable at all.
  void store_states(std::span<const ValueId> reductions, std::string_view part, const std::string& condition,
                    const std::string& step, uint32_t lane) {
    for (const Partial& partial : stage_.partials) {
      if (!std::ranges::contains(reductions, partial.value)) continue;
      const Value& value = body_.values[partial.value];
      const std::string states = values_.name(partial.value, "state") + step;
      auto print = [&](const Index& place, uint32_t variables, fmt::format_string<std::string, std::string> action,
                       std::string source) {
        const std::string count = values_.size(fmt::format("states{}", partial.value), partial.states);
        std::string target =
            fmt::format("{}[{} * i64({}) + {}]", values_.pointer(partial.buffer), part, count, values_.index(place));
        draft_.line("if ({}) {};", as_condition(values_.inside(variables) + condition),
                    fmt::format(action, std::move(target), std::move(source)));
      };
      if (partial.in_vectors) {
        print(value.index.without(kRowLane).without(kColumnLane), value.variables & ~lane, "store_states(&{}, {})",
              states);
        continue;
      }
      const std::string subscript = accesses_.subscripts(lane);
      accesses_.for_lanes(lane, [&] {
        print(value.index, value.variables, "{} = {}", states + (subscript.empty() ? "[0]" : subscript));
      });
    }
  }

  void finish_across(const std::vector<ValueId>& across) {
    if (across.empty()) return;
    const std::string step = accesses_.subscripts(1U << kColumn);
    const int apart = separate_row_threads(stage_.work, mapping_);
    accesses_.for_steps(kColumnBits, [&] {
      const bool shared = meetings_.meet_across(across, step);
      const std::string tile = mapping_.columns.loops ? loops_.row_tile("lap") : "row_block";
      if (stage_.work.sheets != 1) draft_.line("const Index row = sheet_start, row_lane = 0;");
      for (ValueId id : across) {
        const std::string part = is_by_sheet(id) ? loops_.within_sheet(tile) : tile;
        store_states({&id, 1}, apart == 1 ? part : fmt::format("({} * {} + row_thread)", apart, part),
                     fmt::format(" && row_thread < {}", apart), step, kColumnLaneBit);
      }
      if (shared && !step.empty()) draft_.line("__syncthreads();");
    });
  }

  bool is_by_sheet(ValueId across) const {
    return stage_.work.sheets != 1 && (body_.algebra.variables(body_.values[across].index) & kRowBits) != 0;
  }

  void finish_all() {
    const std::vector<ValueId> all = reductions_over(kAllBits);
    meetings_.meet_all(all);
    store_states(all, "block", " && threadIdx.x == 0", "", 0);
  }

  const Stage& stage_;
  const Body& body_;
  const Mapping& mapping_;
  Draft& draft_;
  int& shared_bytes_;
  ValuePrinter values_;
  AccessPrinter accesses_;
  LoopPrinter loops_;
  MeetingPrinter meetings_;
};

}  // namespace

PrintedStage print_stage(const Graph& graph, const Stage& stage, bool packed) {
  PrintedStage printed;
  StagePrinter(graph, stage, packed, printed).run();
  return printed;
}

}  // namespace fuser
