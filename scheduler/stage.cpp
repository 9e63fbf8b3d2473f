#include "scheduler/stage.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "scheduler/lanes.h"

namespace fuser {
namespace {

// Leaves room for the threads that overhang the matrix.
constexpr int64_t kLargestNarrowIndex = (int64_t{1} << 31) - (int64_t{1} << 26);

bool fits_32_bits(const IndexAlgebra& algebra, const Index& index) {
  auto magnitude = [](Extent extent) { return max(extent, -extent); };
  for (const Index::Term& term : index.terms) {
    const Atom& atom = algebra[term.atom];
    if (!assume_at_most(magnitude(term.coefficient), kLargestNarrowIndex)) return false;
    if (atom.kind == Atom::Kind::kQuotient &&
        !(fits_32_bits(algebra, atom.numerator) && assume_at_most(atom.divisor, kLargestNarrowIndex))) {
      return false;
    }
  }
  const auto [low, high] = algebra.range(index);
  return assume_at_most(high, kLargestNarrowIndex) && assume_at_most(-kLargestNarrowIndex, low);
}

// x >= 0 is also x // lanes >= 0, which often holds or fails for a whole vector.
Index for_whole_vectors(IndexAlgebra& algebra, Index index, const Work& work) {
  for (const auto& [lanes, bit] :
       {std::pair(work.column_lanes, kColumnLaneBit), std::pair(work.row_lanes, kRowLaneBit)}) {
    if ((algebra.variables(index) & bit) == 0) continue;
    Index coarser = algebra.divide(index, lanes);
    if ((algebra.variables(coarser) & bit) == 0) index = std::move(coarser);
  }
  return index;
}

// Of the points that share an element of a store, the first writes it.
void restrict_stores(Body& body, const Space& space, AxisSet columns) {
  for (Store& store : body.stores) {
    AxisSet unused = space.all() & ~store.axes;
    if ((store.axes & columns) == 0) unused &= ~columns;
    Index sum;
    for (int axis : axes_in(unused)) sum.terms.push_back({axis, -1});
    store.mask = body.restrict(kNoValue, sum);
  }
}

class StageBinder {
 public:
  StageBinder(Body body, const Space& space, const Arrangement& arrangement, const Mapping& mapping)
      : space_(space), arrangement_(arrangement), columns_(set_of(arrangement.columns)) {
    restrict_stores(body, space, columns_);
    source_ = std::move(body.algebra);
    stage_ = {.body = std::move(body), .work = arrangement.work, .mapping = mapping};
  }

  Stage run(std::vector<Partial> partials) {
    const Work& work = stage_.work;
    LaneBinder bind(source_, space_, arrangement_);
    bind_values(bind);
    for (Store& store : stage_.body.stores) store.index = bind(store.index);
    stage_.column = bind.column();
    stage_.body.algebra = std::move(bind.algebra());
    stage_.ragged_rows = !assume_multiple(work.rows, work.row_lanes);
    stage_.ragged_columns = work.peeled || !assume_multiple(work.columns, work.column_lanes);
    stage_.wide = !assume_at_most(work.rows, kLargestNarrowIndex) || !assume_at_most(work.columns, kLargestNarrowIndex);
    plan_accesses();
    stage_.mapping.staged_turns == 0 ? share_words() : choose_staged_loads();
    for (Partial& partial : partials) partial.in_vectors = has_state_vectors(partial);
    stage_.partials = std::move(partials);
    return std::move(stage_);
  }

 private:
  void bind_values(LaneBinder& bind) {
    Body& body = stage_.body;
    std::vector<AtomId> data(body.values.size(), -1);
    for (AtomId atom = 0; atom < source_.size(); ++atom) {
      if (source_[atom].kind == Atom::Kind::kData) data[source_[atom].source] = atom;
    }
    for (size_t id = 0; id < body.values.size(); ++id) {
      Value& value = body.values[id];
      value.index = bind(value.index);
      if (value.kind == Value::Kind::kCondition)
        value.index = for_whole_vectors(bind.algebra(), value.index, stage_.work);
      // Lanes with one counter share their rounds, which the compiler sees only if it has one spelling.
      if (value.op == Op::kPhilox && body.values[value.operands[1]].kind == Value::Kind::kIndex &&
          body.values[value.operands[1]].node != kNoNode)
        value.index = bind.algebra().divide(body.values[value.operands[1]].index, 4);
      if (value.kind == Value::Kind::kReduce) value.reduced = reduced_variables(value.reduced);
      value.variables = bind.algebra().variables(value.index) | body.operand_variables(value);
      // Each row or column has a state of its own, whatever the operand depends on.
      if (value.kind == Value::Kind::kReduce || value.kind == Value::Kind::kScan)
        value.variables = (kRowBits | kColumnBits) & ~value.reduced;
      if (value.kind == Value::Kind::kSegment)
        value.reduced = kColumnLaneBit, value.variables = kRowBits | 1U << kColumn;
      if (data[id] >= 0) bind.bind_data(data[id], value.variables);
    }
  }

  uint32_t reduced_variables(AxisSet reduced) const {
    if (arrangement_.reduces_along && reduced == columns_) return kColumnBits;
    return reduced == space_.all() ? kRowBits | kColumnBits : kRowBits;
  }

  // `stored` are the adjacent elements of a store, and 0 for a load.
  Access plan(int number, const Index& address, ValueId mask, int stored = 0) {
    const Body& body = stage_.body;
    const Buffer& buffer = body.buffers[number];
    stage_.wide = stage_.wide || !assume_at_most(buffer.span, kLargestNarrowIndex) || !is_narrow_address(address);
    const uint32_t condition = mask == kNoValue ? 0 : body.values[mask].variables;
    return stored == 0 ? plan_load(body.algebra, stage_.work, buffer, address, condition)
                       : plan_store(body.algebra, stage_.work, buffer, address, condition, stored);
  }

  bool has_state_vectors(const Partial& partial) const {
    const Value& value = stage_.body.values[partial.value];
    const Buffer words{.dtype = DType::kF32};
    const Access access = plan_access(stage_.body.algebra, stage_.work, words, value.index, 0);
    const bool ragged = value.reduced == kRowBits ? stage_.ragged_columns : stage_.ragged_rows;
    return !ragged && access.width * size_of(words.dtype) == kVectorBytes &&
           assume_multiple(partial.states, access.width);
  }

  // An address in its buffer comes out right even if its terms wrap on the way; a numerator must not wrap.
  bool is_narrow_address(const Index& address) const {
    const IndexAlgebra& algebra = stage_.body.algebra;
    return std::ranges::all_of(address.terms,
                               [&](const Index::Term& term) { return fits_32_bits(algebra, {0, {term}}); });
  }

  // Loads of single elements that lie in one word, as those of an `unbind` of the last dim do, load it together.
  void share_words() {
    const Body& body = stage_.body;
    auto share = [&](ValueId id) {
      Access& access = stage_.loads[id];
      access = plan_word(body.buffers[body.values[id].buffer], body.values[id].index).value_or(access);
    };
    absl::flat_hash_map<std::tuple<int, Index, ValueId>, ValueId> first_loads;
    for (ValueId id = 0; id < std::ssize(stage_.loads); ++id) {
      const Value& value = body.values[id];
      if (value.kind != Value::Kind::kLoad || stage_.loads[id].elements > 1 || stage_.loads[id].tiled) continue;
      const Extent word = value.index.constant.hint() * size_of(value.type) & -kVectorBytes;
      const auto [first, is_new] = first_loads.try_emplace({value.buffer, {word, value.index.terms}, value.mask}, id);
      if (is_new) continue;
      share(first->second);
      share(id);
    }
  }

  // Streamed vectors take the room that the mapping has set aside, for as long as it lasts.
  void choose_staged_loads() {
    const Work& work = stage_.work;
    const uint32_t lanes = (work.row_lanes > 1 ? kRowLaneBit : 0) | (work.column_lanes > 1 ? kColumnLaneBit : 0);
    int point_room = work.stageable_bytes;
    int row_room = stage_.mapping.staged_rows > 1 && work.row_lanes == 1 ? work.row_bytes : 0;
    for (size_t id = 0; id < stage_.loads.size(); ++id) {
      const Value& value = stage_.body.values[id];
      Access& access = stage_.loads[id];
      access.staged = access.tiled;
      if (access.tiled) point_room -= size_of(value.type);
      if (value.kind != Value::Kind::kLoad || access.tiled || access.windowed || !stage_.body.needs(value).empty())
        continue;
      const Buffer& buffer = stage_.body.buffers[value.buffer];
      const int size = size_of(buffer.dtype);
      const bool by_point = (value.variables & kColumnBits) != 0;
      const bool streamed = buffer.span.hint() * 4 > work.rows.hint() * work.columns.hint();
      const bool whole = access.lanes == lanes && (!work.peeled || access.width == access.elements);
      int& room = by_point ? point_room : row_room;
      access.staged = (by_point ? streamed && whole : value.variables != 0) && !buffer.partial &&
                      access.width * size >= kLeastCopyBytes && size <= room;
      if (access.staged) room -= size;
    }
  }

  void plan_accesses() {
    Body& body = stage_.body;
    const int last_phase = std::max(stage_.work.passes - 1, 0);
    body.values.shrink_to_fit();
    stage_.loads.reserve(body.values.size());
    stage_.stores.reserve(body.stores.size());
    for (const Value& value : body.values) {
      const bool loads = value.kind == Value::Kind::kLoad;
      stage_.loads.push_back(loads ? plan(value.buffer, value.index, value.mask) : Access());
      if (!loads && value.reduced == 0) stage_.wide = stage_.wide || !fits_32_bits(body.algebra, value.index);
      stage_.phases.push_back(latest_phase(body, stage_.phases, value) + (value.reduced == kColumnBits ? 1 : 0));
    }
    for (const Store& store : body.stores) {
      const bool once = (store.axes & columns_) == 0;
      // What is updated in place must stay as it was for every pass that loads it.
      const int phase =
          std::max(latest_phase(body, stage_.phases, store), body.buffers[store.buffer].read ? last_phase : 0);
      expect(once || phase <= last_phase, "each store has a pass");
      stage_.stores.push_back(
          {store, plan(store.buffer, store.index, store.mask, static_cast<int>(store.values.size())), once, phase});
    }
    body.stores = std::vector<Store>();
  }

  const Space& space_;
  const Arrangement& arrangement_;
  AxisSet columns_;
  IndexAlgebra source_;
  Stage stage_;
};

}  // namespace

Stage bind_stage(Body body, const Space& space, const Arrangement& arrangement, const Mapping& mapping,
                 std::vector<Partial> partials) {
  return StageBinder(std::move(body), space, arrangement, mapping).run(std::move(partials));
}

int count_arguments(const Stage& stage) {
  // The matrix's extents, its blocks, and where they start in the launch.
  constexpr int kSizes = 8;
  const Body& body = stage.body;
  const bool flat = stage.work.rows == 1 && stage.work.passes == 0 && stage.work.columns.is_constant();
  int64_t words = (flat ? 2 + (stage.mapping.backwards ? 1 : 0) : kSizes) + std::ssize(stage.partials) +
                  std::ssize(body.buffers) * (stage.work.peeled ? 2 : 1);
  if (stage.work.sheets != 1) words += 2;
  absl::flat_hash_set<Extent> varying;
  auto add_size = [&](Extent size) {
    if (!size.is_constant()) varying.insert(size);
  };
  auto add_sizes = [&](const Index& index) {
    add_size(index.constant);
    for (const Index::Term& term : index.terms) add_size(term.coefficient);
  };
  auto add_access = [&](const Access& access) {
    add_sizes(access.start);
    words += (access.start.constant != 0 ? 1 : 0) + (access.shifted || access.windowed ? 1 : 0);
  };
  for (const Value& value : body.values) {
    add_sizes(value.index);
    const bool counts = value.op == Op::kMean || value.op == Op::kVar;
    words += value.kind == Value::Kind::kHostScalar || value.kind == Value::Kind::kConstant || counts ? 1 : 0;
  }
  for (AtomId atom = 0; atom < body.algebra.size(); ++atom) {
    add_sizes(body.algebra[atom].numerator);
    add_size(body.algebra[atom].divisor);
  }
  add_sizes(stage.column * -1);
  std::ranges::for_each(stage.loads, add_access);
  for (const StageStore& store : stage.stores) add_access(store.access);
  return static_cast<int>(words + std::ssize(varying));
}

}  // namespace fuser
