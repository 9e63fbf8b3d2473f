#include "scheduler/plan.h"

#include <algorithm>
#include <bit>

#include "ir/in_place.h"
#include "ir/inference.h"
#include "scheduler/cost.h"
#include "scheduler/lowering.h"
#include "scheduler/matrix.h"
#include "scheduler/occupancy.h"
#include "scheduler/pieces.h"
#include "scheduler/stage.h"
#include "scheduler/summary.h"
#include "scheduler/traffic.h"

namespace fuser {
namespace {

// A set of a group's reductions, by their position in its space.
using Reductions = uint32_t;
static_assert(kMaxReductions <= 32);

// What a node needs, looking no further back than the nearest reductions.
struct Needs {
  Reductions reductions = 0;
  bool overwritten = false;  // an input that the group stores into
};

// The anchors of one launch.
struct Selection {
  AxisSet domain = 0;
  Reductions reductions = 0;
  Reductions local = 0;      // those that others in the launch may use
  Reductions segmented = 0;  // of these, the ones over segments
  std::vector<const Anchor*> writes;
  NodeId along = kNoNode;  // a reduction that runs along its rows
  Extent parts = 0;        // where it finishes reductions: the states of each
};

// The reductions whose results a launch uses itself.
enum class Chaining : uint8_t { kNone, kRows, kSegments };

struct Strategy {
  OnlineSums online;
  bool chains = true;    // a launch uses the results of its own reductions where it can
  bool crosses = true;   // a launch may also have reductions across its rows
  bool fills = false;    // as for space_of
  bool reloads = false;  // a launch loads what an earlier one wrote, and does not compute it again
  Stretches stretches;   // as in LoweringRules
};

// Cuts a group into launches. Within one, reductions along the rows feed what follows them. Any other reduction, and
// one whose rows are split over blocks, leaves partial states for a later launch to finish.
class Planner {
 public:
  Planner(const PlanContext& context, std::span<const NodeId> members, const Space& space, const Strategy& strategy)
      : context_(context),
        graph_(context.graph),
        space_(space),
        rules_{.members = members,
               .numerics = context.numerics,
               .online = strategy.online,
               .fills = strategy.fills,
               .stretches = strategy.stretches},
        chains_(strategy.chains),
        crosses_(strategy.crosses),
        reloads_(strategy.reloads) {
    for (const Anchor& write : space.writes) pending_.push_back(&write);
    unstarted_ = (Reductions{1} << space.reductions.size()) - 1;
    if (unstarted_ != 0) find_needs();
  }

  Plan run() {
    while (!pending_.empty()) {
      if (partial_ != 0) {
        expect(try_stage(select_finish()), "a finish fits one launch");
      } else if (unstarted_ == 0) {
        try_stage(select_writes());
      } else if (!chains_ || !try_chained()) {
        try_stage(select_reductions(Chaining::kNone));
      }
    }
    return std::move(plan_);
  }

 private:
  static Reductions bit(size_t position) { return Reductions{1} << position; }
  Reductions bit_of(NodeId node) const {
    const auto found = std::ranges::find(space_.reductions, node, &Anchor::node);
    return found == space_.reductions.end() ? 0 : bit(found - space_.reductions.begin());
  }
  bool is_member(NodeId node) const { return std::ranges::binary_search(rules_.members, node); }

  void find_needs() {
    for (NodeId member : rules_.members) {
      Needs needs;
      auto operands = std::span(graph_[member].operands).subspan(graph_[member].op == Op::kStore ? 1 : 0);
      if (const auto online = rules_.online.find(member); online != rules_.online.end())
        operands = {&online->second, 1};
      for (NodeId operand : operands) {
        const NodeId base = graph_.base(operand);
        if (const Reductions reduction = bit_of(base)) {
          needs.reductions |= reduction;
        } else if (is_member(base)) {
          needs = {needs.reductions | needs_[base].reductions, needs.overwritten || needs_[base].overwritten};
        } else {
          needs.overwritten = needs.overwritten || is_member(graph_.store_into(base));
        }
      }
      needs_[member] = needs;
    }
  }

  Needs needs_of(const Anchor& write) const {
    if (space_.reductions.empty()) return {};
    const Reductions itself = bit_of(write.node);
    return itself != 0 ? Needs{itself} : needs_.at(write.node);
  }

  // Adds the writes that fit. An input is overwritten only once nothing is left to read it, so all are together.
  void add_writes(Selection& selection) const {
    bool readers_remain = false;
    for (size_t position = 0; position < space_.reductions.size(); ++position) {
      const bool waits = (unstarted_ & ~selection.reductions & bit(position)) != 0;
      readers_remain = readers_remain || (waits && needs_.at(space_.reductions[position].node).overwritten);
    }
    for (const Anchor* write : pending_) {
      const Needs needs = needs_of(*write);
      if ((needs.reductions & ~(finished_ | selection.local)) == 0 && (write->domain() & ~selection.domain) == 0) {
        selection.writes.push_back(write);
      } else {
        readers_remain = readers_remain || needs.overwritten || is_in_place(write);
      }
    }
    if (readers_remain) std::erase_if(selection.writes, [&](const Anchor* write) { return is_in_place(write); });
  }

  bool is_in_place(const Anchor* write) const {
    return graph_[write->node].op == Op::kStore && write->domain() == space_.all();
  }

  Selection select_writes() const {
    auto points = [&](const Anchor* write) {
      return std::pair(write->axes.size(), space_.count(write->domain()).hint());
    };
    Selection selection{.domain = (*std::ranges::max_element(pending_, {}, points))->domain()};
    add_writes(selection);
    return selection;
  }

  bool is_needed_by_a_reduction(Reductions reduction) const {
    for (size_t position = 0; position < space_.reductions.size(); ++position) {
      const bool waits = (unstarted_ & bit(position)) != 0;
      if (waits && (needs_.at(space_.reductions[position].node).reductions & reduction) != 0) return true;
    }
    return false;
  }

  // Whether a reduction's result is needed at every point, so that finishing it in the launch saves a pass.
  bool feeds_back(const Anchor& reduction) const {
    const Reductions itself = bit_of(reduction.node);
    auto needs_it = [&](const Anchor* write) {
      return write->domain() == space_.all() && (needs_of(*write).reductions & itself) != 0;
    };
    return !reduction.axes.empty() && (std::ranges::any_of(pending_, needs_it) || is_needed_by_a_reduction(itself));
  }

  bool try_chained() {
    const Selection selection = select_reductions(Chaining::kSegments);
    if (selection.along != kNoNode && try_stage(selection)) return true;
    return selection.segmented != 0 && try_stage(select_reductions(Chaining::kRows));
  }

  // The axes of a reduction that is still to come and has `reduction` for one over its segments, or else the latter's.
  AxisSet widest_around(const Anchor& reduction) const {
    for (size_t position = 0; position < space_.reductions.size(); ++position) {
      const Anchor& other = space_.reductions[position];
      Matrix matrix{space_.all(), set_of(other.reduced)};
      if ((unstarted_ & bit(position)) != 0 && !other.axes.empty() && may_segment(matrix, reduction))
        return matrix.columns;
    }
    return set_of(reduction.reduced);
  }

  bool may_segment(Matrix& matrix, const Anchor& reduction) const {
    return !rules_.online.contains(reduction.node) && matrix.take_segmented(graph_, space_, reduction);
  }

  Selection select_reductions(Chaining chaining) const {
    const bool chained = chaining != Chaining::kNone;
    Selection selection{.domain = space_.all()};
    Space ready{space_.extents};
    auto is_ready = [&](size_t position) {
      const Reductions needed = needs_.at(space_.reductions[position].node).reductions;
      return (unstarted_ & bit(position)) != 0 && (needed & ~(finished_ | selection.local)) == 0;
    };
    for (size_t position = 0; position < space_.reductions.size(); ++position) {
      if (is_ready(position)) ready.reductions.push_back(space_.reductions[position]);
    }
    if (chained && std::ranges::any_of(ready.reductions, [&](const Anchor& anchor) { return feeds_back(anchor); }))
      std::erase_if(ready.reductions, [&](const Anchor& anchor) { return !feeds_back(anchor); });
    AxisSet along = row_axes(graph_, ready);
    auto is_along = [&](const Anchor& anchor) { return set_of(anchor.reduced) == along; };
    if (chaining == Chaining::kSegments) along = widest_around(*std::ranges::find_if(ready.reductions, is_along));
    Matrix matrix{space_.all(), along};
    for (size_t position = 0; position < space_.reductions.size(); ++position) {
      const Anchor& reduction = space_.reductions[position];
      if (!is_ready(position)) continue;
      const bool segmented = chaining == Chaining::kSegments && may_segment(matrix, reduction);
      const bool crosses = !is_along(reduction) && !reduction.axes.empty();
      if (!segmented && ((crosses && !crosses_) || !matrix.take(reduction))) continue;
      selection.reductions |= bit(position);
      if (segmented) selection.segmented |= bit(position);
      if (segmented || (chained && is_along(reduction))) selection.local |= bit(position);
      if (is_along(reduction)) selection.along = reduction.node;
    }
    add_writes(selection);
    return selection;
  }

  // The reductions that keep the same axes as the first unfinished one come from one launch, and finish in one.
  Selection select_finish() const {
    const Anchor& first = space_.reductions[std::countr_zero(partial_)];
    Selection selection{.domain = set_of(first.axes), .parts = parts_.at(first.node)};
    for (size_t position = 0; position < space_.reductions.size(); ++position) {
      const bool same = (partial_ & bit(position)) != 0 && set_of(space_.reductions[position].axes) == selection.domain;
      if (same) selection.reductions |= bit(position);
    }
    selection.local = selection.reductions;
    selection.along = first.node;
    add_writes(selection);
    return selection;
  }

  Space space_for(const Selection& selection) const {
    Space space{space_.extents};
    for (const Anchor* write : selection.writes) space.writes.push_back(*write);
    for (size_t position = 0; position < space_.reductions.size(); ++position) {
      if ((selection.reductions & bit(position)) != 0) space.reductions.push_back(space_.reductions[position]);
    }
    // What a finish reduces is replaced below.
    space.keep(selection.domain);
    if (selection.parts == 0) return space;
    Axes parts;
    if (selection.parts != 1) {
      parts.push_back(space.extents.size());
      space.extents.push_back(selection.parts);
    }
    for (Anchor& reduction : space.reductions) reduction.reduced = parts;
    return space;
  }

  std::pair<Arrangement, Mapping> map_stage(const Body& body, const Space& space, std::optional<AxisSet> along,
                                            bool must_finish) const {
    const Gpu& gpu = context_.gpu;
    Arrangement plain = arrange(body, space, along);
    plain.work.must_finish = must_finish;
    plain.work.may_pack = context_.may_pack;
    const Mapping mapping = choose_mapping(plain.work, gpu);
    if (!plain.may_tile || must_finish) return {plain, mapping};
    Arrangement tiled = arrange(body, space, along, /*tiled=*/true);
    if (!tiled.work.tiled) return {plain, mapping};
    tiled.work.may_pack = context_.may_pack;
    const Mapping tile = choose_mapping(tiled.work, gpu);
    const bool wins = tile.staged_turns > 0 && choice_us(tiled.work, tile, gpu) < choice_us(plain.work, mapping, gpu);
    return wins ? std::pair(tiled, tile) : std::pair(plain, mapping);
  }

  // Returns false, having done nothing, if the launch cannot finish the reductions that the selection counts on.
  bool try_stage(const Selection& selection) {
    Space space = space_for(selection);
    rules_.segmented.clear();
    for (const Anchor& reduction : space.reductions) {
      if ((selection.segmented & bit_of(reduction.node)) != 0) rules_.segmented.insert(reduction.node);
    }
    Body body = lower(graph_, space, rules_);
    for (Buffer& buffer : body.buffers) {
      const NodeId input = updated_input(graph_, buffer.node);
      buffer.aligned = !std::ranges::contains(context_.misaligned, input == kNoNode ? buffer.node : input);
    }
    std::optional<AxisSet> along;
    if (selection.reductions != 0)
      along = set_of(std::ranges::find(space.reductions, selection.along, &Anchor::node)->reduced);
    const bool must_finish = selection.parts != 0 || !body.scanned.empty() || space.floats();
    auto [arrangement, mapping] = map_stage(body, space, along, must_finish);
    arrangement.work.row_lanes = mapping.rows.lanes;
    mapping.backwards = walks_backwards(mapping) && mapping.crew() == 1;
    const bool finishes = arrangement.reduces_along && mapping.finishes_rows();
    if ((selection.local != 0 && !finishes) || !arrangement.holds_segments) return false;

    std::erase_if(pending_, [&](const Anchor* write) { return std::ranges::contains(selection.writes, write); });
    for (const Anchor* write : selection.writes) {
      if (reloads_ && write->domain() == space_.all() && bit_of(write->node) == 0) rules_.written.insert(write->node);
    }
    unstarted_ &= ~selection.reductions;
    partial_ &= ~selection.reductions;
    std::vector<Partial> partials;
    for (ValueId id = 0; id < std::ssize(body.values); ++id) {
      const Value& value = body.values[id];
      if (value.kind != Value::Kind::kReduce && value.kind != Value::Kind::kSegment) continue;
      const AxisSet kept = space.all() & ~value.reduced;
      const bool is_along = arrangement.reduces_along && value.reduced == *along;
      if ((is_along && finishes) || value.kind == Value::Kind::kSegment) {
        save_result(body, id, kept, space.count(kept));
      } else if (value.keeper != kNoValue) {
        share_states(value.node, body.values[value.keeper].node);
      } else {
        const bool by_sheet = (kept & set_of(arrangement.rows)) != 0;
        const Extent across = sheet_parts(arrangement.work, mapping) * (by_sheet ? 1 : arrangement.work.sheets);
        const Extent parts = is_along ? mapping.columns.blocks : kept == 0 ? mapping.blocks() : across;
        partials.push_back(save_states(body, id, space.count(kept), parts));
      }
    }
    plan_.bytes += static_cast<int64_t>(arrangement.work.read_bytes * times_loaded(arrangement.work, mapping) +
                                        arrangement.work.written_bytes);
    int crew_buffer = -1;
    if (mapping.meeting == Meeting::kGrid) {
      const Extent bytes = mapping.rows.blocks * crew_scratch_bytes(arrangement.work, mapping);
      crew_buffer = add_written(body, in_scratch({.node = selection.along, .dtype = DType::kU8, .span = bytes}, 1));
    }
    plan_.stages.push_back(bind_stage(std::move(body), space, arrangement, mapping, std::move(partials)));
    plan_.stages.back().crew_buffer = crew_buffer;
    return true;
  }

  // Whatever came before, be it a library's kernel or a reduction of ours, most likely walked forwards.
  bool walks_backwards(const Mapping& mapping) const {
    return !mapping.rows.loops && !mapping.columns.loops &&
           mapping.blocks().hint() > context_.gpu.multiprocessors * 8 &&
           std::ranges::none_of(plan_.stages, [](const Stage& stage) { return stage.mapping.backwards; });
  }

  Buffer in_scratch(Buffer buffer, int element_bytes) {
    buffer.scratch = static_cast<int>(plan_.scratch_bytes.size());
    plan_.scratch_bytes.push_back(buffer.span * element_bytes);
    return buffer;
  }

  static int add_written(Body& body, const Buffer& buffer) {
    body.buffers.emplace_back(buffer).written = true;
    return static_cast<int>(body.buffers.size()) - 1;
  }

  int leave_for_later(Body& body, const Buffer& buffer, int element_bytes) {
    auto& left = buffer.partial ? rules_.partial : rules_.finished;
    return add_written(body, left[buffer.node] = in_scratch(buffer, element_bytes));
  }

  void save_result(Body& body, ValueId id, AxisSet kept, Extent count) {
    const Value& value = body.values[id];
    const Reductions itself = bit_of(value.node);
    finished_ |= itself;
    auto needs_it = [&](const Anchor* write) { return (needs_of(*write).reductions & itself) != 0; };
    if (std::ranges::none_of(pending_, needs_it) && !is_needed_by_a_reduction(itself)) return;
    const DType dtype = arithmetic_type(value.type);
    body.stores.push_back({leave_for_later(body, {.node = value.node, .dtype = dtype, .span = count}, size_of(dtype)),
                           value.index,
                           {id},
                           kNoValue,
                           kept});
  }

  Partial save_states(Body& body, ValueId id, Extent count, Extent parts) {
    const NodeId node = body.values[id].node;
    partial_ |= bit_of(node);
    parts_[node] = parts;
    const State state = body.values[id].state;
    const int bytes = 4 * state.words();
    plan_.bytes += (count * parts).hint() * bytes;
    const Buffer buffer{.node = node, .dtype = DType::kF32, .span = count * parts, .partial = true, .state = state};
    return {id, leave_for_later(body, buffer, bytes), count};
  }

  void share_states(NodeId node, NodeId keeper) {
    partial_ |= bit_of(node);
    parts_.emplace(node, Extent(parts_.at(keeper)));
    rules_.partial.emplace(node, Buffer(rules_.partial.at(keeper)));
  }

  const PlanContext& context_;
  const Graph& graph_;
  const Space& space_;
  LoweringRules rules_;
  bool chains_;
  bool crosses_;
  bool reloads_;
  Plan plan_;
  std::vector<const Anchor*> pending_;
  absl::flat_hash_map<NodeId, Needs> needs_;
  absl::flat_hash_map<NodeId, Extent> parts_;
  Reductions unstarted_ = 0;
  Reductions partial_ = 0;
  Reductions finished_ = 0;
};

// The sums of exp(x - amax(x)) along the dims of the amax.
OnlineSums find_online_sums(const Graph& graph, std::span<const NodeId> members, const Space& space) {
  auto is = [&](NodeId id, Op op) {
    return graph[id].op == op && graph[id].type.dtype == DType::kF32 && std::ranges::binary_search(members, id);
  };
  OnlineSums sums;
  for (const Anchor& anchor : space.reductions) {
    const NodeId term = graph[anchor.node].operands[0];
    if (!is(anchor.node, Op::kSum) || !is(term, Op::kExp) || !is(graph[term].operands[0], Op::kSub)) continue;
    const Node& difference = graph[graph[term].operands[0]];
    const NodeId element = difference.operands[0];
    const Node& largest = graph[difference.operands[1]];
    const int rank = difference.type.rank();
    if (is(difference.operands[1], Op::kAmax) && largest.operands[0] == element && largest.type.rank() == rank &&
        dims_of(largest, rank) == dims_of(graph[anchor.node], rank)) {
      sums[anchor.node] = element;
    }
  }
  return sums;
}

// Tries the other strategies that the plan for the given one suggests.
Plan fastest_plan(const PlanContext& context, std::span<const NodeId> members, const Space& space, Strategy strategy) {
  Plan best = Planner(context, members, space, strategy).run();
  if (space.reductions.empty()) return best;
  auto any_stage = [&](auto test) { return std::ranges::any_of(best.stages, test); };
  auto try_strategy = [&](const Strategy& other) {
    Plan plan = Planner(context, members, space, other).run();
    if (plan.us(context.gpu) >= best.us(context.gpu)) return;
    best = std::move(plan);
    strategy = other;
  };
  auto revisits = [](const Stage& stage) { return stage.mapping.columns.loops || !stage.partials.empty(); };
  if (any_stage([&](const Stage& stage) { return revisits(stage) || stage.mapping.crew() > 1; })) {
    const Strategy online{.online = find_online_sums(context.graph, members, space), .stretches = strategy.stretches};
    if (!online.online.empty()) try_strategy(online);
  }
  if (best.stages.front().work.scan_words > 0 || space.floats()) return best;
  // Where a row is read in one order and written in another, a launch for each order may be faster.
  if (any_stage([](const Stage& stage) { return stage.work.passes > 1 && stage.work.scattered_accesses > 0; }))
    try_strategy({.online = strategy.online, .chains = false});
  // Short sheets leave many states, and may keep the rows from ending within their launch.
  if (any_stage([](const Stage& stage) { return stage.work.sheets != 1; }))
    try_strategy({.online = strategy.online, .crosses = false});
  auto is_whole = [&](const Anchor& write) { return write.domain() == space.all(); };
  if (std::ranges::count_if(space.writes, is_whole) > 1 && any_stage(revisits)) {
    try_strategy({.online = strategy.online, .chains = strategy.chains, .crosses = strategy.crosses, .reloads = true});
    if (strategy.chains) try_strategy({.online = strategy.online, .chains = false, .reloads = true});
  }
  return best;
}

}  // namespace

double Plan::us(const Gpu& gpu) const {
  double total = 0;
  for (const Stage& stage : stages) total += launch_us(stage.work, stage.mapping, gpu);
  return total;
}

int Plan::argument_words() const {
  int most = 0;
  for (const Stage& stage : stages)
    most = in_pieces ? most + count_arguments(stage) : std::max(most, count_arguments(stage));
  return most;
}

Plan make_plan(const PlanContext& context, std::span<const NodeId> members, const Space& space) {
  Plan plan = fastest_plan(context, members, space, {});
  if (const NodeId scatter = filled_scatter(context.graph, space); scatter != kNoNode) {
    Plan fill = Planner(context, members, space_of(context.graph, scatter, /*fills=*/true), {.fills = true}).run();
    plan.stages.insert(plan.stages.begin(), std::move(fill.stages.front()));
    plan.bytes += fill.bytes;
  }
  if (has_scatter(context.graph, space)) return plan;
  auto plan_piece = [&](const Piece& piece) {
    return fastest_plan(context, members, piece.space, {.stretches = piece.stretches});
  };
  return by_parts_if_faster(context, members, space, std::move(plan), plan_piece);
}

}  // namespace fuser
