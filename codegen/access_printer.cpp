#include "codegen/access_printer.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <ranges>

namespace fuser {

constexpr const char* kInTile = ".elements() + (columns * row_thread + column - tile_column)";

AccessPrinter::AccessPrinter(const Stage& stage, Draft& draft, ValuePrinter& values)
    : stage_(stage), body_(stage.body), mapping_(stage.mapping), draft_(draft), values_(values) {}

void AccessPrinter::for_steps(uint32_t variables, const std::function<void()>& print) {
  if ((variables & kColumnBits) == 0) return print();
  const Spread& columns = mapping_.columns;
  if (columns.steps > 1) draft_.line("#pragma unroll");
  values_.open(columns.steps > 1 ? fmt::format("for (int step = 0; step < {}; ++step)", columns.steps) : "");
  draft_.line("const Index column = {}{};", columns.loops ? "turn_column" : "own_column",
              columns.steps > 1 ? fmt::format(" + {} * step", columns.threads) : "");
  if (values_.checks_columns) {
    // The remainder changes nothing, and shows the compiler that most steps are far from the row's ends.
    const Index overhang = stage_.column.without(kColumnLane).without(kColumn) * -1;
    draft_.line(
        "const Index first_column = {} * column{};", columns.lanes,
        stage_.work.peeled ? fmt::format(" - Index(Natural({}) % {})", values_.index(overhang), columns.lanes) : "");
    // No stretch is short by as much as the crew has blocks, so the compiler can drop most checks.
    const std::string place = "column - own_column + column_thread";
    draft_.line("const bool column_ok = {};",
                has_stretches(stage_.work, mapping_)
                    ? fmt::format("{0} <= stretch - {1} || {0} < own_stretch", place, mapping_.crew())
                    : "first_column < columns");
  }
  print();
  values_.close();
}

void AccessPrinter::for_vectors_inside(const std::function<void()>& print) {
  for_steps(kColumnBits, [&] {
    // Without a loop, a branch would keep values from staying in registers between the passes.
    if (!mapping_.columns.loops || !values_.checks_columns) return print();
    const bool ragged = std::exchange(values_.checks_lanes, false);
    values_.checks_columns = false;
    values_.open(ragged ? fmt::format("if (first_column >= 0 && first_column + {} <= columns)", mapping_.columns.lanes)
                        : "if (column_ok)");
    print();
    values_.close();
    values_.checks_columns = true;
    values_.checks_lanes = ragged;
    if (!ragged) return;
    values_.open("else if (column_ok)");
    print();
    values_.close();
  });
}

void AccessPrinter::apart_for_whole_turns(const std::function<void()>& print) {
  const Spread& columns = mapping_.columns;
  if (!columns.loops || !values_.checks_columns) return print();
  values_.checks_columns = false;
  values_.open(fmt::format("if (turn_column + {} < columns)", columns.threads * (columns.steps - 1)));
  print();
  values_.close();
  values_.checks_columns = true;
  values_.open("else");
  print();
  values_.close();
}

void AccessPrinter::for_lanes(uint32_t variables, const std::function<void()>& print) {
  int loops = 0;
  for (const auto& [name, lanes, bit] : {std::tuple("row_lane", mapping_.rows.lanes, kRowLaneBit),
                                         std::tuple("column_lane", mapping_.columns.lanes, kColumnLaneBit)}) {
    if ((variables & bit) == 0 || lanes == 1) continue;
    draft_.line("#pragma unroll");
    values_.open(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", name, lanes));
    ++loops;
  }
  print();
  for (; loops > 0; --loops) values_.close();
}

std::string AccessPrinter::subscripts(uint32_t variables) const {
  return fmt::format("{}{}{}", (variables >> kColumn & 1) != 0 && mapping_.columns.steps > 1 ? "[step]" : "",
                     (variables & kRowLaneBit) != 0 && mapping_.rows.lanes > 1 ? "[row_lane]" : "",
                     (variables & kColumnLaneBit) != 0 && mapping_.columns.lanes > 1 ? "[column_lane]" : "");
}

std::string AccessPrinter::extents(uint32_t variables) const {
  std::string text;
  for (const auto& [variable, count] :
       {std::pair(kColumn, mapping_.columns.steps), std::pair(kRowLane, mapping_.rows.lanes),
        std::pair(kColumnLane, mapping_.columns.lanes)}) {
    if ((variables >> variable & 1) != 0 && count > 1) text += fmt::format("[{}]", count);
  }
  return text;
}

// With the offset as a slot, bodies that differ only in where they start share their code.
std::string AccessPrinter::address(int buffer, const Access& access, const std::string& slot) {
  std::string pointer = fmt::format("in_global({})", values_.pointer(buffer));
  if (access.start == Index()) return pointer;
  const std::string offset = access.start.constant == 0 ? "" : " + " + values_.size(slot, access.start.constant);
  return fmt::format("{} + ({}{})", pointer, values_.index({0, access.start.terms}), offset);
}

std::string AccessPrinter::wanted(const Access& access, uint32_t variables, ValueId mask) {
  return values_.inside(with_vectors(variables) & ~access.lanes) +
         (mask == kNoValue ? "" : " && " + values_.value(mask));
}

std::optional<std::pair<std::string, std::string>> AccessPrinter::lane_bounds(const Access& access) const {
  auto scaled = [&](const std::string& count, int lanes) {
    return lanes == access.elements ? count : fmt::format("({}) * {}", count, access.elements / lanes);
  };
  if (values_.checks_lanes && (access.lanes & kColumnLaneBit) != 0) {
    return std::pair(stage_.work.peeled ? scaled("-first_column", mapping_.columns.lanes) : "Index(0)",
                     scaled("columns - first_column", mapping_.columns.lanes));
  }
  if (stage_.ragged_rows && (access.lanes & kRowLaneBit) != 0) {
    return std::pair("Index(0)", scaled(fmt::format("rows - {} * row", mapping_.rows.lanes), mapping_.rows.lanes));
  }
  return std::nullopt;
}

// Every peeled row has ragged ends. Only those of the whole tensor need care: elsewhere a load may take in neighbours.
std::optional<std::pair<std::string, std::string>> AccessPrinter::readable_bounds(ValueId load) {
  const Access& access = stage_.loads[load];
  if (!stage_.work.peeled || access.width != access.elements || access.lanes == 0) return lane_bounds(access);
  return std::pair("Index(0)", fmt::format("Index({} - ({}))", span(load), values_.index(access.start)));
}

std::string AccessPrinter::span(ValueId load) {
  const int buffer = body_.values[load].buffer;
  return values_.size(fmt::format("span{}", buffer), body_.buffers[buffer].span);
}

bool AccessPrinter::is_by_column(ValueId load) const { return (body_.values[load].variables & kColumnBits) != 0; }

std::string AccessPrinter::staging_slot(ValueId load) {
  std::string slot = mapping_.staged_rows > 1 ? "shelf" : "0";
  if (mapping_.columns.loops)
    slot = mapping_.zigzags ? fmt::format("unsigned(turn) % {}", mapping_.staged_turns) : "turn";
  if (mapping_.columns.steps > 1 && is_by_column(load))
    slot = fmt::format("({} * {} + step)", slot, mapping_.columns.steps);
  return fmt::format("{} + {} * {}", values_.name(load, "staged"), slot,
                     mapping_.threads() * stage_.loads[load].elements);
}

int AccessPrinter::tile_bytes(int buffer) const {
  return static_cast<int>(mapping_.rows.threads * mapping_.columns.tile()) * size_of(body_.buffers[buffer].dtype) +
         kVectorBytes;
}

std::string AccessPrinter::tile(int buffer, const std::string& shared) const {
  return fmt::format("Tile<{}, {}, {}>({}, tile_start)", memory_type(body_.buffers[buffer].dtype),
                     mapping_.rows.threads * mapping_.columns.tile(), mapping_.threads(), shared);
}

std::string AccessPrinter::load_tile(ValueId load) {
  const int buffer = body_.values[load].buffer;
  return tile(buffer, values_.name(load, "staged") +
                          (mapping_.staged_rows > 1 ? fmt::format(" + shelf * {}", tile_bytes(buffer)) : ""));
}

std::string AccessPrinter::store_tile(const StageStore& store) const {
  return tile(store.buffer, fmt::format("stored{}", &store - stage_.stores.data()));
}

void AccessPrinter::flush_tiles() {
  for (const StageStore& store : stage_.stores) {
    if (store.access.tiled) draft_.line("{}.flush({}, tile_count);", store_tile(store), values_.pointer(store.buffer));
  }
}

int AccessPrinter::declare_staging(int offset) {
  int bytes = 0;
  auto declare_tile = [&](const std::string& name, int size) {
    draft_.line("unsigned char* const {} = shared_memory() + {};", name, offset + std::exchange(bytes, bytes + size));
  };
  for (const StageStore& store : stage_.stores) {
    if (store.access.tiled)
      declare_tile(fmt::format("stored{}", &store - stage_.stores.data()), tile_bytes(store.buffer));
  }
  for (ValueId id = 0; id < std::ssize(stage_.loads); ++id) {
    if (stage_.loads[id].tiled)
      declare_tile(values_.name(id, "staged"), mapping_.staged_rows * tile_bytes(body_.values[id].buffer));
    if (!stage_.loads[id].staged || stage_.loads[id].tiled) continue;
    const DType type = body_.values[id].type;
    const int elements = stage_.loads[id].elements;
    draft_.line("{0}* const {1} = ({0}*)(shared_memory() + {2}) + {3} * threadIdx.x;", memory_type(type),
                values_.name(id, "staged"), offset + bytes, elements);
    const int vectors = is_by_column(id) ? mapping_.staged_turns * mapping_.columns.steps : 1;
    bytes += mapping_.staged_rows * vectors * mapping_.threads() * elements * size_of(type);
  }
  return bytes;
}

void AccessPrinter::start_copies(bool by_column) {
  for (ValueId id = 0; id < std::ssize(stage_.loads) && by_column; ++id) {
    if (stage_.loads[id].tiled)
      draft_.line("{}.fetch({}, tile_count, i64(rows) * columns);", load_tile(id),
                  values_.pointer(body_.values[id].buffer));
  }
  std::vector<ValueId> vectors;
  for (ValueId id = 0; id < std::ssize(stage_.loads); ++id) {
    if (stage_.loads[id].staged && !stage_.loads[id].tiled && is_by_column(id) == by_column) vectors.push_back(id);
  }
  if (vectors.empty()) return;
  for_steps(by_column ? kColumnBits : 0, [&] {
    for (ValueId id : vectors) {
      const Access& access = stage_.loads[id];
      const Value& value = body_.values[id];
      const auto bounds = readable_bounds(id);
      draft_.line("stage<{}, {}>({}, {}, {}{});", access.elements, access.width, staging_slot(id),
                  address(value.buffer, access, fmt::format("offset{}", id)),
                  bounds ? bounds->second : std::to_string(access.elements),
                  as_argument(wanted(access, value.variables, kNoValue)));
    }
  });
}

ValueId AccessPrinter::tested_mask(ValueId load) const {
  const ValueId mask = body_.values[load].mask;
  return mask != kNoValue && (body_.values[mask].variables & stage_.loads[load].lanes) != 0 ? kNoValue : mask;
}

bool AccessPrinter::loads_the_same(ValueId one, ValueId other) const {
  auto key = [&](ValueId id) {
    const Access& access = stage_.loads[id];
    const uint32_t varies = with_vectors(body_.values[id].variables) & ~access.lanes;
    return std::tuple(body_.values[id].buffer, varies, access.start, access.elements, tested_mask(id));
  };
  return stage_.loads[one].windowed && stage_.loads[other].windowed && key(one) == key(other);
}

void AccessPrinter::declare_load(ValueId id, ValueId source) {
  const Value& value = body_.values[id];
  const Access& access = stage_.loads[id];
  const Buffer& buffer = body_.buffers[value.buffer];
  const uint32_t varies = with_vectors(value.variables) & ~access.lanes;
  const std::string type = buffer.partial ? ValuePrinter::state_type(buffer.state)
                                          : fmt::format("{}<{}, {}>", access.shifted ? "Shifted" : "Vector",
                                                        memory_type(value.type), access.elements);
  const std::string name = values_.name(source, "in");
  if (id == source) draft_.line("{} {}{};", type, name, extents(varies));
  values_.define(id, buffer.partial
                         ? name + subscripts(varies)
                         : fmt::format("get({}{}, {})", name, subscripts(varies), values_.index(access.offset)));
}

void AccessPrinter::issue_load(ValueId id) {
  const Value& value = body_.values[id];
  const Access& access = stage_.loads[id];
  const std::string target = values_.name(id, "in") + subscripts(with_vectors(value.variables) & ~access.lanes);
  if (access.staged) {
    return draft_.line("{} = load<{}, {}>({});", target, access.elements, access.width,
                       access.tiled ? load_tile(id) + kInTile : staging_slot(id));
  }
  const uint32_t unchecked = values_.repeats_first_row() ? kRowBits : 0;
  const std::string condition = wanted(access, value.variables & ~unchecked, tested_mask(id));
  if (access.shifted || access.windowed) {
    const std::string function = access.shifted
                                     ? fmt::format("load_shifted<{}, Index>", access.elements)
                                     : fmt::format("load_window<{}, {}, Natural>", access.elements, access.width);
    return draft_.line("{} = {}(in_global({}), {}, {}{});", target, function, values_.pointer(value.buffer),
                       values_.index(access.start), span(id), as_argument(condition));
  }
  const std::string source = address(value.buffer, access, fmt::format("offset{}", id));
  if (body_.buffers[value.buffer].partial)
    return draft_.line("if ({}) {} = *({});", as_condition(condition), target, source);
  if (const auto bounds = readable_bounds(id)) {
    return draft_.line("{} = load_part<{}, {}>({}, {}, {}{});", target, access.elements, access.width, source,
                       bounds->first, bounds->second, as_argument(condition));
  }
  draft_.line("{} = load<{}, {}>({}{});", target, access.elements, access.width, source, as_argument(condition));
}

void AccessPrinter::load(std::span<const ValueId> needed, bool by_column) {
  // A load whose address needs other loads comes in a later wave. In a wave, loads with the same loops share them.
  absl::flat_hash_map<ValueId, int> waves;
  absl::btree_map<int, absl::btree_map<uint32_t, std::vector<ValueId>>> batches;
  for (ValueId id : needed) {
    const Value& value = body_.values[id];
    int wave = 0;
    for (ValueId other : body_.needs(value)) wave = std::max(wave, waves[other]);
    const bool chosen = value.kind == Value::Kind::kLoad && is_by_column(id) == by_column && !values_.is_known(id);
    waves[id] = wave + (chosen ? 1 : 0);
    if (chosen) batches[wave][value.variables & ~stage_.loads[id].lanes & (kRowLaneBit | kColumnLaneBit)].push_back(id);
  }
  for (auto& [wave, by_lanes] : batches) {
    for (auto& [lanes, loads] : by_lanes) {
      for (ValueId id : std::exchange(loads, {})) {
        const auto same = std::ranges::find_if(loads, [&](ValueId other) { return loads_the_same(id, other); });
        declare_load(id, same == loads.end() ? loads.emplace_back(id) : *same);
      }
    }
    for_steps(by_column ? kColumnBits : 0, [&, &batch = by_lanes] {
      for (const auto& [lanes, loads] : batch) {
        for_lanes(lanes, [&, &ids = loads] {
          for (ValueId id : ids) issue_load(id);
        });
      }
    });
  }
}

void AccessPrinter::finish_store(const StageStore& store, const std::string& values) {
  const Access& access = store.access;
  std::string condition = wanted(access, store.once_per_row ? kRowBits : kRowBits | kColumnBits, store.mask);
  if (store.once_per_row) condition += " && leads_row";
  const std::string target =
      access.tiled ? store_tile(store) + kInTile
                   : address(store.buffer, access, fmt::format("store_offset{}", &store - stage_.stores.data()));
  if (store.adds) return draft_.line("if ({}) add_atomically({}, {}[0]);", as_condition(condition), target, values);
  if (const auto bounds = lane_bounds(access)) {
    return draft_.line("store_part<{}>({}, {}, {}, {}{});", access.width, target, values, bounds->first, bounds->second,
                       as_argument(condition));
  }
  draft_.line("store<{}>({}, {}{});", access.width, target, values, as_argument(condition));
}

void AccessPrinter::store(std::span<const StageStore* const> stores, uint32_t variables,
                          const std::function<void()>& print_lane) {
  const uint32_t lanes = variables & (kRowLaneBit | kColumnLaneBit);
  auto array = [&](const StageStore& store) {
    return values_.name(store.values[0], fmt::format("out{}_", &store - stage_.stores.data()));
  };
  auto element = [&](const StageStore& store) { return array(store) + subscripts(lanes & ~store.access.lanes); };
  for (const StageStore* store : stores) {
    const DType type = body_.buffers[store->buffer].dtype;
    draft_.line("{} {}{}[{}];", register_type(type), array(*store), extents(lanes & ~store->access.lanes),
                store->access.elements);
  }
  for_lanes(lanes, [&] {
    print_lane();
    for (const StageStore* store : stores) {
      for (const auto [place, value] : std::views::enumerate(store->values))
        draft_.line("{}[{}] = {};", element(*store), values_.index(store->access.offset + place), values_.value(value));
    }
  });
  for (const StageStore* store : stores)
    for_lanes(lanes & ~store->access.lanes, [&] { finish_store(*store, element(*store)); });
}

}  // namespace fuser
