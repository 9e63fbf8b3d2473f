#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "scheduler/lanes.h"
#include "scheduler/matrix.h"
#include "scheduler/stage.h"

namespace fuser {
namespace {

// A tile pays only where the launch is not all that takes time.
constexpr int64_t kLeastTiledPoints = 1024;
constexpr int kMostDenseLanes = 7;
// Of what the lanes of a thread load and store, all of which is in its registers at once.
constexpr double kMostThreadBytes = 512;

// A load or a store, by how much memory it moves.
struct Traffic {
  const Index* address;
  const Buffer* buffer;
  AxisSet axes;
  int stored;  // adjacent elements at each point; 0 for a load
  double bytes;
  int fast_axis = -1;  // along which it takes the shortest steps

  bool is_store() const { return stored > 0; }
  // In elements of a load, and in groups of adjacent ones of a store.
  int64_t stride(int axis) const { return std::abs(address->coefficient(axis).hint()) / std::max(stored, 1); }
};

class Arranger {
 public:
  Arranger(const Body& body, const Space& space, std::optional<AxisSet> along)
      : body_(body), space_(space), along_(along), points_(space.count(space.all()).hint()) {}

  Arrangement run(bool tiled) {
    list_traffic();
    for (const Value& value : body_.values) segment_ |= value.kind == Value::Kind::kSegment ? value.reduced : 0;
    choose_axes();
    Work& work = result_.work;
    work.rows = space_.count(set_of(result_.rows));
    work.columns = space_.count(set_of(result_.columns));
    work.tiled = tiled;
    if (!tiled) choose_lanes();
    if (work.sheets != 1 && !assume_multiple(work.sheet_rows(), work.row_lanes)) work.row_lanes = 1;
    if (segment_ != 0) place_segments();
    result_.may_tile = result_.reduces_along && has_plain_rows() && !work.rows_fast && !result_.rows.empty() &&
                       crosser_ == nullptr && lead_ != nullptr && (work.peeled || work.column_lanes != natural_lanes());
    if (tiled) work.tiled = plan(*lead_, false).tiled;
    if (lead_ != nullptr) measure_run();
    count_traffic();
    count_instructions(count_passes());
    return std::move(result_);
  }

 private:
  void add_traffic(const Index& address, int buffer, AxisSet axes, int stored) {
    const Buffer& memory = body_.buffers[buffer];
    const int64_t elements = std::min(space_.count(axes).hint() * std::max(stored, 1), memory.span.hint());
    Traffic traffic{&address, &memory, axes, stored, static_cast<double>(elements * size_of(memory.dtype))};
    for (int axis : axes_in(axes)) {
      const bool shorter = traffic.fast_axis < 0 || traffic.stride(axis) < traffic.stride(traffic.fast_axis);
      if (traffic.stride(axis) != 0 && shorter) traffic.fast_axis = axis;
    }
    traffic_.push_back(traffic);
  }

  void list_traffic() {
    for (const Store& store : body_.stores)
      add_traffic(store.index, store.buffer, store.axes, static_cast<int>(store.values.size()));
    for (const Value& value : body_.values) {
      if (value.kind == Value::Kind::kLoad)
        add_traffic(value.index, value.buffer, body_.algebra.variables(value.index), 0);
    }
  }

  // Whether an access moves a fair share of an element for each point.
  bool streams(const Traffic& traffic) const {
    return traffic.bytes * 4 > static_cast<double>(points_ * size_of(traffic.buffer->dtype));
  }

  // The largest access along the axis that most bytes run along. The cache forgives a load more than a store.
  const Traffic* leader(int other_than) const {
    auto weight = [](const Traffic& traffic) { return traffic.bytes * (traffic.is_store() ? 1.5 : 1); };
    std::array<double, kMaxAxes> votes{};
    for (const Traffic& traffic : traffic_) {
      if (traffic.fast_axis >= 0) votes[traffic.fast_axis] += weight(traffic);
    }
    const Traffic* best = nullptr;
    auto rank = [&](const Traffic& traffic) { return std::pair(votes[traffic.fast_axis], weight(traffic)); };
    for (const Traffic& traffic : traffic_) {
      if (traffic.fast_axis < 0 || traffic.fast_axis == other_than) continue;
      const bool transposed = other_than < 0 || (streams(traffic) && traffic.stride(other_than) > 1);
      if (transposed && (best == nullptr || rank(traffic) > rank(*best))) best = &traffic;
    }
    return best;
  }

  Axes memory_order() const {
    Axes order = axes_in(space_.all());
    for (const Anchor& write : space_.writes) {
      if (write.domain() == space_.all()) order = write.axes;
    }
    if (lead_ == nullptr) return order;
    auto slowness = [&](int axis) {
      int64_t stride = lead_->stride(axis);
      // Neighbouring indices of a gather tend to be near each other. Threads then take neighbouring results.
      const bool is_reduced = (along_.value_or(0) >> axis & 1) != 0;
      for (const auto& [atom, coefficient] : lead_->address->terms) {
        const Atom& index = body_.algebra[atom];
        if (stride == 0 && index.kind == Atom::Kind::kData && (index.variables >> axis & 1) != 0)
          stride = std::abs(coefficient.hint()) + (is_reduced ? 1 : 0);
      }
      return stride == 0 ? std::numeric_limits<int64_t>::max() : stride;
    };
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return slowness(a) > slowness(b); });
    return order;
  }

  // The axes of the tables that change only along the fastest axes, if loading them outweighs what is streamed.
  // A thread then keeps its share of them, and walks the other axes.
  AxisSet table_axes(const Axes& order) const {
    AxisSet axes = 0;
    int balance = 0;
    for (const Traffic& traffic : traffic_) {
      const int size = size_of(traffic.buffer->dtype);
      if (streams(traffic)) {
        balance -= size;
      } else if (traffic.fast_axis == order.back() && !traffic.is_store()) {
        axes |= traffic.axes;
        balance += size;
      }
    }
    const Axes fastest(order.end() - std::popcount(axes), order.end());
    return balance > 0 && set_of(fastest) == axes && axes != space_.all() ? axes : 0;
  }

  void choose_axes() {
    lead_ = leader(-1);
    Axes order = memory_order();
    const bool finishes = std::ranges::any_of(body_.buffers, &Buffer::partial);
    const bool ordered = result_.work.ordered = body_.destination != kNoValue;
    if (lead_ != nullptr && points_ >= kLeastTiledPoints && !finishes && !ordered) crosser_ = leader(lead_->fast_axis);
    auto is_short = [&](const Traffic* traffic) {
      return space_.extents[traffic->fast_axis].hint() <= kMostDenseLanes;
    };
    // Only the leader gets vectors of several whole short rows.
    if (crosser_ != nullptr && is_short(crosser_) && !is_short(lead_)) {
      std::swap(lead_, crosser_);
      order = memory_order();
    }
    result_.reduces_along = along_ && (*along_ != space_.all() || crosser_ == nullptr || !body_.scanned.empty());
    AxisSet columns = space_.all();
    if (result_.reduces_along) {
      columns = *along_;
    } else if (ordered) {
      columns &= ~body_.ordered_axes;
      order = space_.writes[0].axes;
    } else if (crosser_ != nullptr) {
      auto* const crossing = std::ranges::find(order, crosser_->fast_axis);
      columns = set_of(Axes(crossing + 1, order.end()));
    } else if (!order.empty()) {
      columns &= ~table_axes(order);
    }
    for (int axis : order) ((columns >> axis & 1) != 0 ? result_.columns : result_.rows).push_back(axis);
    if (!body_.scanned.empty()) result_.columns = body_.scanned;
    Matrix matrix{space_.all(), columns};
    for (const Anchor& reduction : space_.reductions) matrix.take(reduction);
    std::stable_partition(result_.rows.begin(), result_.rows.end(),
                          [&](int axis) { return (matrix.sheets >> axis & 1) != 0; });
    result_.work.sheets = space_.count(matrix.sheets);
    if (matrix.sheets != 0) result_.work.rows_by_sheet = space_.count(set_of(result_.rows) & ~matrix.sheets);
    result_.work.rows_fast = !order.empty() && !ordered && (columns >> order.back() & 1) == 0;
    const Axes& slow = result_.work.rows_fast ? result_.columns : result_.rows;
    if (crosser_ != nullptr && (slow.empty() || slow.back() != crosser_->fast_axis)) crosser_ = nullptr;
  }

  // Only those can be peeled or tiled.
  bool has_plain_rows() const { return result_.work.sheets == 1 && segment_ == 0; }

  void place_segments() {
    Work& work = result_.work;
    const Axes& columns = result_.columns;
    result_.holds_segments = result_.reduces_along && !work.rows_fast &&
                             set_of(Axes(columns.end() - std::popcount(segment_), columns.end())) == segment_;
    if (!result_.holds_segments) return;
    const auto length = static_cast<int>(space_.count(segment_).hint());
    work.column_lanes = std::clamp(work.column_lanes, length / kWarpThreads, length);
    work.segment_threads = length / work.column_lanes;
  }

  // Loads of one tensor may overlap.
  double point_bytes() const {
    std::vector<double> moved(body_.buffers.size());
    for (const Traffic& traffic : traffic_) {
      double& bytes = moved[traffic.buffer - body_.buffers.data()];
      bytes = std::min(bytes + traffic.bytes,
                       static_cast<double>(traffic.buffer->span.hint() * size_of(traffic.buffer->dtype)));
    }
    return std::ranges::fold_left(moved, 0.0, std::plus()) / static_cast<double>(points_);
  }

  int natural_lanes() const {
    int widest = 1;
    int narrowest = kVectorBytes / 2;
    for (const Traffic& traffic : traffic_) {
      if (!streams(traffic) && &traffic != lead_) continue;
      widest = std::max(widest, size_of(traffic.buffer->dtype));
      narrowest = std::min(narrowest, size_of(traffic.buffer->dtype));
    }
    int lanes = std::max(kVectorBytes / widest, std::min(4, kVectorBytes / narrowest));
    if (lead_->stored > 1)
      lanes /= std::gcd(kVectorBytes / size_of(lead_->buffer->dtype), std::gcd(lanes, lead_->stored));
    const double bytes = point_bytes();
    while (lanes > 1 && lanes * bytes > kMostThreadBytes) lanes /= 2;
    return lanes;
  }

  // How an access would be made, with the lanes chosen so far.
  Access plan(const Traffic& traffic, bool may_shift) const {
    LaneBinder bind(body_.algebra, space_, result_);
    for (AtomId atom = 0; atom < body_.algebra.size(); ++atom) {
      if (body_.algebra[atom].kind != Atom::Kind::kData) continue;
      bind.bind_data(atom, (body_.algebra[atom].variables >> traffic.fast_axis & 1) != 0 ? kRowBits | kColumnBits : 0);
    }
    const Index address = bind(*traffic.address);
    if (traffic.is_store())
      return plan_store(bind.algebra(), result_.work, *traffic.buffer, address, 0, traffic.stored);
    return (may_shift ? plan_load : plan_access)(bind.algebra(), result_.work, *traffic.buffer, address, 0);
  }

  // Whether it is as wide as its vector allows.
  bool is_whole(const Traffic& traffic) const {
    const Access access = plan(traffic, true);
    if (access.windowed && traffic.stride(traffic.fast_axis) == 1) return false;  // peeling serves that better
    return access.width > 1 &&
           (access.width == access.elements || access.width * size_of(traffic.buffer->dtype) == kVectorBytes);
  }

  void widen(int& lanes, int most, Extent extent, const Traffic& traffic) {
    for (lanes = most; lanes > 1 && (extent.hint() * 2 <= lanes || !is_whole(traffic));) lanes /= 2;
  }

  bool is_evenly_spaced(const Index& row_start) const {
    if (result_.rows.empty()) return true;
    Index row;
    for (int axis : result_.rows) row = row * space_.extents[axis] + Index{0, {{axis, 1}}};
    return row_start == row * row_start.coefficient(result_.rows.back()) + row_start.constant;
  }

  // Rows that start anywhere keep whole vectors if each thread's vector starts where the memory's does.
  bool peel(int lanes) {
    const AxisSet columns = set_of(result_.columns);
    if (result_.work.columns.hint() < 2 * lanes || !has_plain_rows()) return false;
    Index start = *lead_->address;
    for (int axis : result_.columns) start = start.without(axis);
    absl::InlinedVector<ValueId, 4> data;
    body_.append_needs(start, data);
    if (!data.empty() || (body_.algebra.variables(start) & columns) != 0) return false;
    // A thread with states for its columns needs rows whose starts repeat.
    auto across = [&](const Anchor& anchor) { return set_of(anchor.reduced) != columns && !anchor.axes.empty(); };
    if (std::ranges::any_of(space_.reductions, across) && !is_evenly_spaced(start)) return false;
    const int before = result_.work.column_lanes;
    result_.peeled = start;
    result_.work.column_lanes = lanes;
    result_.work.peeled = is_whole(*lead_) && assume_at_most(lanes, result_.work.columns);
    if (result_.work.peeled) return true;
    result_.peeled.reset();
    result_.work.column_lanes = before;
    return false;
  }

  void choose_lanes() {
    // Atomic additions take one element each, and are fastest where a warp's are adjacent.
    if (lead_ == nullptr || std::ranges::any_of(body_.stores, &Store::adds)) return;
    Work& work = result_.work;
    int& fast_lanes = work.rows_fast ? work.row_lanes : work.column_lanes;
    int& slow_lanes = work.rows_fast ? work.column_lanes : work.row_lanes;
    const Extent fast = work.rows_fast ? work.rows : work.columns;
    const Extent slow = work.rows_fast ? work.columns : work.rows;
    const int natural = natural_lanes();
    if (work.ordered) return widen(fast_lanes, natural, fast, *lead_);
    if (fast.is_constant() && fast.hint() <= kMostDenseLanes && fast.hint() % natural != 0 && slow.hint() >= natural) {
      // A vector of several whole short rows.
      fast_lanes = static_cast<int>(fast.hint());
      slow_lanes = natural / std::gcd(natural, fast_lanes);
      if (is_whole(*lead_) || plan(*lead_, false).width >= natural) return;
      slow_lanes = 1;
    }
    widen(fast_lanes, natural, fast, *lead_);
    if (crosser_ != nullptr) {
      // A thread turns a small tile in its registers.
      widen(slow_lanes, std::min(natural, result_.reduces_along ? 4 : 8), slow, *crosser_);
    } else if (fast_lanes < natural && !work.rows_fast) {
      peel(natural);
    } else if (fast_lanes == 1 && fast.hint() >= 4 * natural) {
      fast_lanes = natural;
      if (!plan(*lead_, true).shifted) fast_lanes = 1;
    }
  }

  // Whether an earlier load has the same stretch of memory, shifted by less than a row.
  bool repeats_a_load(const Traffic& traffic) const {
    if (traffic.fast_axis < 0) return false;
    const bool in_row = !result_.rows.empty() && !result_.work.rows_fast;
    const Extent row = in_row ? result_.work.columns : space_.extents[traffic.fast_axis];
    return std::any_of(traffic_.data(), &traffic, [&](const Traffic& earlier) {
      return earlier.buffer == traffic.buffer && !earlier.is_store() &&
             earlier.address->terms == traffic.address->terms && traffic.stride(traffic.fast_axis) == 1 &&
             std::abs(earlier.address->constant.hint() - traffic.address->constant.hint()) < row.hint();
    });
  }

  void measure_run() {
    Work& work = result_.work;
    const Axes& fast = work.rows_fast ? result_.rows : result_.columns;
    const Axes& slow = work.rows_fast ? result_.columns : result_.rows;
    int64_t run = 1;
    auto axis = fast.rbegin();
    for (; axis != fast.rend() && lead_->stride(*axis) == run; ++axis) run *= space_.extents[*axis].hint();
    work.run = axis == fast.rend() || run == 1 ? 0 : run;
    work.runs_continue = slow.empty() || lead_->stride(slow.back()) == run;
  }

  void count_traffic() {
    Work& work = result_.work;
    const AxisSet columns = set_of(result_.columns);
    const Axes& fast = work.rows_fast ? result_.rows : result_.columns;
    // A flat launch has one mapping, however it accesses memory.
    const bool chooses = result_.reduces_along || !result_.rows.empty();
    std::vector<double> read(body_.buffers.size());
    for (const Traffic& traffic : traffic_) {
      const int size = traffic.buffer->partial ? 4 * traffic.buffer->state.words() : size_of(traffic.buffer->dtype);
      if (&traffic == lead_) work.element_bytes = size;
      if (&traffic == crosser_) work.crossing_bytes = size, work.crossing_stores = traffic.is_store();
      const bool by_point = (traffic.axes & columns) != 0 && ((traffic.axes & ~columns) != 0 || result_.rows.empty());
      const bool streamed = streams(traffic) && by_point;
      if (traffic.is_store()) {
        work.written_bytes += traffic.bytes;
      } else {
        double& so_far = read[traffic.buffer - body_.buffers.data()];
        const double added = repeats_a_load(traffic)
                                 ? 0
                                 : std::min(traffic.bytes * body_.bytes_moved(*traffic.address, traffic.buffer->dtype) /
                                                size_of(traffic.buffer->dtype),
                                            static_cast<double>(traffic.buffer->span.hint() * size) - so_far);
        so_far += added;
        work.read_bytes += added;
        if (streamed) work.streamed_bytes += size;
        if (!streamed && (traffic.axes & columns) != 0) work.table_bytes += size;
        if (traffic.axes != 0 && (traffic.axes & columns) == 0) work.row_bytes += size;
      }
      if (!chooses || fast.empty() || traffic.fast_axis < 0 || (traffic.axes & columns) == 0 ||
          (traffic.axes >> fast.back() & 1) == 0)
        continue;
      const Access access = plan(traffic, true);
      const bool copies = access.tiled || (streamed && !access.windowed && access.width * size >= kLeastCopyBytes &&
                                           !traffic.buffer->partial);
      if (copies && !traffic.is_store()) work.stageable_bytes += size;
      if (access.tiled && traffic.is_store()) work.tiled_bytes += size;
      if (access.shifted) ++work.shifted_loads;
      if (access.lanes != 0) continue;
      ++work.narrow_accesses;
      if (streamed && traffic.stride(fast.back()) * size >= 2 * kVectorBytes) ++work.scattered_accesses;
    }
  }

  // Returns the phase of each value.
  std::vector<int> count_passes() {
    Work& work = result_.work;
    const AxisSet columns = set_of(result_.columns);
    std::vector<int> phases(body_.values.size());
    for (size_t id = 0; id < phases.size(); ++id) {
      const Value& value = body_.values[id];
      phases[id] = latest_phase(body_, phases, value);
      if (value.kind != Value::Kind::kReduce && value.kind != Value::Kind::kScan && value.kind != Value::Kind::kSegment)
        continue;
      // A segment's result may have no store yet, if only a later launch needs it.
      if (result_.reduces_along) work.passes = std::max(work.passes, phases[id] + 1);
      if (value.kind == Value::Kind::kSegment) continue;
      const int words = value.keeper == kNoValue ? value.state.words() : 0;
      if (value.kind == Value::Kind::kScan) {
        work.scan_words += words;
      } else if (result_.reduces_along && value.reduced == columns) {
        ++phases[id];
        work.along_words += words;
        if (words > 0 && value.state.takes_batches()) ++work.batched_states;
      } else if (value.reduced == space_.all()) {
        work.all_words += words;
      } else {
        work.across_words += words;
      }
    }
    for (const Store& store : body_.stores) {
      if (result_.reduces_along && (store.axes & columns) != 0)
        work.passes = std::max(work.passes, latest_phase(body_, phases, store) + 1);
    }
    return phases;
  }

  void count_instructions(const std::vector<int>& phases) {
    Work& work = result_.work;
    const AxisSet columns = set_of(result_.columns);
    const Axes& fast = work.rows_fast ? result_.rows : result_.columns;
    std::vector<uint32_t> needed_in(phases.size());  // a bit for each pass
    for (const Store& store : body_.stores) {
      const int phase = latest_phase(body_, phases, store);
      for (ValueId needed : body_.needs(store)) needed_in[needed] |= 1U << phase;
      ((store.axes & columns) != 0 ? work.instructions : work.row_instructions) +=
          static_cast<double>(store.values.size());
    }
    for (size_t id = phases.size(); id-- > 0;) {
      const Value& value = body_.values[id];
      const bool reduces = value.kind == Value::Kind::kReduce;
      for (ValueId needed : body_.needs(value)) needed_in[needed] |= reduces ? 1U << phases[needed] : needed_in[id];
      if (reduces) {
        work.instructions += value.instructions();
        if (value.op == Op::kMean || value.op == Op::kVar) work.row_instructions += info(Op::kDiv).cost;
      } else if ((value.variables & columns) == 0) {
        work.row_instructions += value.instructions();
      } else {
        const bool by_lane = fast.empty() || ((value.variables | value.reduced) >> fast.back() & 1) != 0;
        const double cost =
            static_cast<double>(value.instructions()) / (by_lane ? 1 : work.row_lanes * work.column_lanes);
        work.instructions += cost;
        work.repeated_instructions += cost * std::max(std::popcount(needed_in[id]) - 1, 0);
      }
    }
  }

  const Body& body_;
  const Space& space_;
  std::optional<AxisSet> along_;
  int64_t points_;
  AxisSet segment_ = 0;
  std::vector<Traffic> traffic_;
  const Traffic* lead_ = nullptr;
  const Traffic* crosser_ = nullptr;  // the largest access that runs along another axis than `lead_`
  Arrangement result_;
};

}  // namespace

Arrangement arrange(const Body& body, const Space& space, std::optional<AxisSet> along, bool tiled) {
  return Arranger(body, space, along).run(tiled);
}

}  // namespace fuser
