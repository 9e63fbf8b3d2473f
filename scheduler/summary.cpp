#include "scheduler/summary.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/in_place.h"
#include "ir/inference.h"
#include "scheduler/cost.h"
#include "scheduler/cuts.h"
#include "scheduler/lowering.h"
#include "scheduler/matrix.h"

namespace fuser {
namespace {

// To load an index, check it, and load the one element that it names.
constexpr int kGatherInstructions = 16;
// To test a mask, and load an element under it.
constexpr int kMaskedLoadInstructions = 3;

// The axes whose digits make up `index`, if it counts through all `elements` in that way.
std::optional<Axes> as_digits(const IndexAlgebra& algebra, Index index, const Space& space, Extent elements) {
  std::ranges::sort(index.terms, {}, [](const Index::Term& term) { return term.coefficient.hint(); });
  Axes axes;
  Extent weight = 1;
  for (const auto& [id, coefficient] : index.terms) {
    if (algebra[id].kind != Atom::Kind::kVariable || !assume_equal(coefficient, weight)) return std::nullopt;
    axes.insert(axes.begin(), algebra[id].source);
    weight = weight * space.extents[algebra[id].source];
  }
  if (index.constant != 0 || !assume_equal(weight, elements)) return std::nullopt;
  return axes;
}

// For each dim of a pointwise operation, a bit for each operand that runs along it; nullopt if that takes lowering.
std::optional<Dims> operands_along(const Graph& graph, const Node& node, std::span<const NodeId> operands) {
  Dims along(node.type.rank());
  for (size_t position = 0; position < operands.size(); ++position) {
    const Extents& shape = graph[operands[position]].type.shape;
    if (graph.is_view(operands[position])) return std::nullopt;
    for (size_t dim = along.size() - shape.size(), own = 0; own < shape.size(); ++dim, ++own) {
      if (shape[own] == 1) continue;
      if (shape[own] != node.type.shape[dim]) return std::nullopt;
      along[dim] |= 1 << position;
    }
  }
  return along;
}

// Most operations read whole operands in their own order, which takes no lowering to see.
bool summarize_plain(const Graph& graph, NodeId id, Summary& summary) {
  const Node& node = graph[id];
  Space& space = summary.space;
  auto add_read = [&](NodeId operand, Axes axes) {
    const Node& source = graph[operand];
    if (source.op == Op::kLiteral) return;
    summary.add_read(graph, {operand, id, true, std::move(axes), source.device.is_host() ? 0 : source.type.bytes()});
  };
  summary.instructions = summary.unrolled_instructions =
      static_cast<double>(space.count(space.all()).hint()) * info(node.op).cost;
  if (node.kind() == OpKind::kReduction && !graph.is_view(node.operands[0])) {
    add_read(node.operands[0], axes_in(space.all()));
    return true;
  }
  if (node.kind() != OpKind::kPointwise && node.op != Op::kStore) return false;
  const auto operands = std::span(node.operands).subspan(node.op == Op::kStore ? 1 : 0);
  const auto along = operands_along(graph, node, operands);
  if (!along) return false;
  // Neighbouring dims that have the same operands share an axis.
  Dims axis_operands;
  space.extents.clear();
  for (int dim = 0; dim < node.type.rank(); ++dim) {
    if (node.type.shape[dim] == 1) continue;
    if (axis_operands.empty() || axis_operands.back() != (*along)[dim]) {
      axis_operands.push_back((*along)[dim]);
      space.extents.push_back(1);
    }
    space.extents.back() = space.extents.back() * node.type.shape[dim];
  }
  space.writes[0].axes = axes_in(space.all());
  for (size_t position = 0; position < operands.size(); ++position) {
    Axes axes;
    for (size_t axis = 0; axis < axis_operands.size(); ++axis) {
      if ((axis_operands[axis] >> position & 1) != 0) axes.push_back(axis);
    }
    add_read(operands[position], std::move(axes));
  }
  return true;
}

// The members that the writes depend on.
void keep_live(const Graph& graph, const Space& space, std::vector<NodeId>& members) {
  std::vector<bool> live(members.size());
  auto mark = [&](NodeId id) {
    const auto member = std::ranges::lower_bound(members, id);
    if (member != members.end() && *member == id) live[member - members.begin()] = true;
  };
  for (const Anchor& write : space.writes) mark(write.node);
  std::vector<NodeId> kept;
  for (size_t position = members.size(); position-- > 0;) {
    if (!live[position]) continue;
    kept.push_back(members[position]);
    for (NodeId operand : graph[members[position]].operands) mark(graph.base(operand));
  }
  members.assign(kept.rbegin(), kept.rend());
}

// The axis along which a write's neighbours in memory lie, as a set.
AxisSet fastest_axis(const Graph& graph, const Space& space, const Anchor& write) {
  const Node& node = graph[write.node];
  int64_t after = 1;  // the elements of the dims after the fastest one
  for (int dim = node.type.rank() - 1; dim >= 0 && (node.layout.strides[dim] != 1 || node.type.shape[dim] == 1); --dim)
    after *= node.type.shape[dim].hint();
  int64_t covered = 1;
  for (auto axis = write.axes.rbegin(); axis != write.axes.rend(); ++axis) {
    if ((covered *= space.extents[*axis].hint()) > after) return AxisSet{1} << *axis;
  }
  return 0;
}

// The axis along which a thread's vectors lie, as a set.
AxisSet lane_axis(const Graph& graph, const Space& space) {
  const Anchor& write =
      *std::ranges::max_element(space.writes, {}, [](const Anchor& anchor) { return anchor.axes.size(); });
  if (write.domain() == space.all() || space.reductions.empty()) return fastest_axis(graph, space, write);
  const Anchor& reduction = space.reductions.front();
  const Axes& fast = reduces_fastest_dim(graph, reduction.node) ? reduction.reduced : reduction.axes;
  return fast.empty() ? 0 : AxisSet{1} << fast.back();
}

bool is_arithmetic(const Value& value) {
  return value.kind == Value::Kind::kOperation || value.kind == Value::Kind::kReduce ||
         value.kind == Value::Kind::kScan;
}

double count_instructions(const Graph& graph, const Space& space, const Body& body) {
  const bool is_flat = space.reductions.empty() && !has_scatter(graph, space);
  double total = 0;
  absl::flat_hash_set<int> masked;
  for (const Value& value : body.values) {
    int cost = is_arithmetic(value) ? info(value.op).cost * value.terms : 0;
    if (value.kind == Value::Kind::kChecked) cost = kGatherInstructions;
    // A tensor's first mask is most often that of a part of a `cat`, which the planner does away with.
    const bool is_masked = value.kind == Value::Kind::kLoad && value.mask != kNoValue && is_flat;
    if (is_masked && !masked.insert(value.buffer).second) cost = kMaskedLoadInstructions;
    if (cost == 0) continue;
    total += cost * (is_flat ? times_computed(graph, space, value.variables)
                             : static_cast<double>(space.count(value.variables | value.reduced).hint()));
  }
  return total;
}

// Reads in any other space than the summary's own are not aligned.
Body trace_body(const Graph& graph, Space& space, const LoweringRules& rules, Summary& summary) {
  Body body = lower(graph, space, rules);
  summary.instructions += count_instructions(graph, space, body);
  absl::flat_hash_set<std::pair<NodeId, Index>> misplaced;
  for (const Value& value : body.values) {
    summary.masks |= value.kind == Value::Kind::kCondition;
    if (is_arithmetic(value)) {
      summary.operations += value.node != kNoNode ? 1 : 0;
      summary.code += code_of(value.op) * value.terms;
      summary.cat_parts += value.node != kNoNode && graph[value.node].op == Op::kCat ? 1 : 0;
    }
    if (value.kind == Value::Kind::kHostScalar) {
      const auto reader = std::ranges::find_if(
          rules.members, [&](NodeId id) { return std::ranges::contains(graph[id].operands, value.node); });
      summary.add_read(graph, {graph.base(value.node), *reader, true});
    }
    if (value.kind != Value::Kind::kLoad || summary.find_write(body.buffers[value.buffer].node) != nullptr) continue;
    const NodeId source = body.buffers[value.buffer].node;
    const int64_t points = space.count(value.variables).hint();
    const TensorType& type = graph[source].type;
    const auto axes = rules.fills ? std::nullopt : as_digits(body.algebra, value.index, space, type.elements());
    const int64_t bytes =
        std::min(points * body.bytes_moved(value.index, type.dtype), type.elements().hint() * size_of(type.dtype));
    const Axes along = axes ? *axes : axes_in(rules.fills ? 0 : body.algebra.variables(value.index));
    const int places = axes || misplaced.emplace(source, value.index).second ? 1 : 0;
    summary.add_read(graph, {source, value.node, axes.has_value(), along, bytes, places});
  }
  return body;
}

void trace_unrolled(const Graph& graph, std::span<const NodeId> members, const Body& body, Summary& summary) {
  summary.unrolled_instructions = summary.instructions;
  summary.unrolled = 0;
  if (summary.cat_parts == 0 || has_scatter(graph, summary.space)) return;
  auto piece = unroll_parts(summary.space, find_cuts(graph, body, summary.space));
  if (!piece) return;
  const Body unrolled = lower(graph, piece->space, {.members = members, .stretches = piece->stretches});
  summary.unrolled_instructions = std::min(summary.instructions, count_instructions(graph, piece->space, unrolled));
  summary.unrolled = piece->dropped;
}

int64_t bytes_written(const Graph& graph, NodeId id) {
  return graph[updated_input(graph, id) == kNoNode ? id : graph[id].operands[2]].type.bytes();
}

// Returns false if it was cut short.
bool trace_reads(const Graph& graph, LoweringRules rules, Summary& summary) {
  summary.reads.clear();
  summary.operations = summary.code = summary.cat_parts = 0;
  summary.instructions = 0;
  summary.masks = false;
  const Body body = trace_body(graph, summary.space, rules, summary);
  if (body.values.size() >= rules.most_values) return false;
  if (const NodeId scatter = filled_scatter(graph, summary.space); scatter != kNoNode) {
    Space filled = space_of(graph, scatter, /*fills=*/true);
    rules.fills = true;
    if (trace_body(graph, filled, rules, summary).values.size() >= rules.most_values) return false;
  }
  trace_unrolled(graph, rules.members, body, summary);
  summary.operations = std::max(summary.operations, static_cast<int>(rules.members.size()));
  summary.code = std::max(summary.code, summary.operations * code_of(Op::kCopy));
  return true;
}

bool summarize_again(const Graph& graph, std::vector<NodeId>& members, const Gpu& gpu, Summary& summary,
                     LoweringRules rules) {
  keep_live(graph, summary.space, members);
  std::erase_if(summary.space.reductions,
                [&](const Anchor& anchor) { return !std::ranges::binary_search(members, anchor.node); });
  if (summary.space.reductions.empty()) summary.passes = 0;
  summary.written_bytes = 0;
  for (const Anchor& write : summary.space.writes) summary.written_bytes += bytes_written(graph, write.node);
  rules.members = members;
  if (!trace_reads(graph, std::move(rules), summary)) return false;
  summary.predicted_us = predict_us(graph, summary, gpu);
  return true;
}

Work estimate_work(const Graph& graph, const Summary& summary) {
  const Space& space = summary.space;
  const AxisSet along = space.reductions.empty() ? space.all() : chained_row_axes(graph, space);
  // Hints alone: an estimate must not leave guards behind.
  Work work{
      .rows = space.count(space.all() & ~along).hint(), .columns = space.count(along).hint(), .passes = summary.passes};
  if (const NodeId scatter = summary.updates ? filled_scatter(graph, space) : kNoNode; scatter != kNoNode) {
    Extent& lengthened = space.reductions.empty() ? work.columns : work.rows;
    const int64_t breadth = space.reductions.empty() ? 1 : work.columns.hint();
    lengthened = lengthened.hint() + graph[scatter].type.elements().hint() / breadth;
  }
  const int64_t points = work.rows.hint() * work.columns.hint();
  int widest = 2;
  for (const Read& read : summary.reads) {
    const int size = size_of(graph[read.node].type.dtype);
    if (read.bytes * 2 <= points * size) continue;
    work.streamed_bytes += size * std::max(static_cast<int>(read.bytes / (points * size)), 1);
    widest = std::max(widest, size);
  }
  work.must_finish = space.floats();
  Matrix matrix{space.all(), along};
  for (const Anchor& reduction : space.reductions) {
    if (!matrix.take(reduction) && matrix.take_segmented(graph, space, reduction)) continue;
    const AxisSet reduced = set_of(reduction.reduced);
    if (reduced == along) {
      if (work.along_words == 0) work.rows_fast = !reduces_fastest_dim(graph, reduction.node);
      const bool scans = graph[reduction.node].kind() == OpKind::kScan;
      (scans ? work.scan_words : work.along_words) += graph[reduction.node].op == Op::kVar ? 3 : 1;
      work.must_finish |= scans;
    } else if (reduced == space.all()) {
      ++work.all_words;
    } else {
      ++work.across_words;
    }
  }
  work.sheets = space.count(matrix.sheets).hint();
  if (matrix.sheets != 0) work.rows_by_sheet = work.rows.hint() / work.sheets.hint();
  (work.rows_fast ? work.row_lanes : work.column_lanes) = kVectorBytes / widest;
  work.segment_threads = std::max(static_cast<int>(space.count(matrix.segment).hint()) / work.column_lanes, 1);
  work.element_bytes = widest;
  work.stageable_bytes = work.streamed_bytes;
  work.read_bytes = static_cast<double>(summary.read_bytes());
  work.written_bytes = static_cast<double>(summary.written_bytes);
  // Results in narrow floats get the short forms of functions.
  work.instructions = summary.least_instructions() / static_cast<double>(points) * (widest == 2 ? 0.7 : 1);
  // Only a kernel without reductions is cut into a piece for each part.
  constexpr int kPartInstructions = 6;
  if (!space.reductions.empty() && summary.cat_parts >= kFewParts)
    work.instructions += kPartInstructions * summary.cat_parts;
  return work;
}

}  // namespace

void Summary::add_read(const Graph& graph, Read read) {
  auto* place = std::ranges::lower_bound(reads, read.node, {}, &Read::node);
  if (place == reads.end() || place->node != read.node) {
    reads.insert(place, std::move(read));
  } else if (!read.aligned || !place->aligned || read.axes != place->axes) {
    place->aligned = false;
    place->axes = axes_in(set_of(place->axes) | set_of(read.axes));
    place->places += read.places;
    place->bytes = std::min(place->bytes + read.bytes, graph[read.node].type.bytes());
  }
}

bool Summary::can_write(NodeId reduction) const {
  return !space.floats() && std::ranges::contains(space.reductions, reduction, &Anchor::node);
}

void Summary::write_reduction(const Graph& graph, NodeId node) {
  expect(can_write(node), "a written reduction has its place");
  space.writes.push_back({node, std::ranges::find(space.reductions, node, &Anchor::node)->axes});
  written_bytes += graph[node].type.bytes();
}

const Read* Summary::find_read(NodeId node) const {
  const auto* found = std::ranges::lower_bound(reads, node, {}, &Read::node);
  return found != reads.end() && found->node == node ? found : nullptr;
}

const Anchor* Summary::find_write(NodeId node) const {
  const auto* found = std::ranges::find(space.writes, node, &Anchor::node);
  return found != space.writes.end() ? found : nullptr;
}

int64_t Summary::read_bytes() const {
  int64_t bytes = 0;
  for (const Read& read : reads) bytes += read.bytes;
  return bytes;
}

int code_of(Op op) { return std::max(info(op).cost, 2); }

std::optional<Step::Kind> step_kind(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.op == Op::kExtern) return Step::Kind::kLibrary;
  const bool idle =
      node.kind() == OpKind::kSource || node.op == Op::kResult || graph.is_view(id) || is_idle_store(graph, id);
  if (idle || node.type.elements() == 0) return std::nullopt;
  if (node.device.is_host()) return Step::Kind::kHost;
  if (node.op != Op::kTo) return Step::Kind::kKernel;
  const Node& source = graph[node.operands[0]];
  const bool is_argument = source.device.is_host() && source.type.rank() == 0;
  return is_argument || source.device == node.device ? Step::Kind::kKernel : Step::Kind::kTransfer;
}

Summary summarize(const Graph& graph, NodeId id, const Gpu& gpu) {
  const Node& node = graph[id];
  Summary summary{.kind = *step_kind(graph, id),
                  .device = node.device,
                  .code = code_of(node.op),
                  .updates = node.op == Op::kStore || node.kind() == OpKind::kScatter,
                  .written_bytes = bytes_written(graph, id)};
  if (summary.kind == Step::Kind::kKernel) {
    summary.space = space_of(graph, id);
    summary.passes = summary.space.reductions.empty() ? 0 : 1;
    if (!summarize_plain(graph, id, summary)) trace_reads(graph, {.members = {&id, 1}}, summary);
  } else {
    summary.space.writes.push_back({id});
    for (NodeId operand : std::span(node.operands).subspan(node.op == Op::kStore ? 1 : 0)) {
      if (graph[operand].op == Op::kLiteral) continue;
      summary.add_read(graph, {.node = graph.base(operand), .reader = id, .bytes = graph[operand].type.bytes()});
    }
  }
  summary.predicted_us = predict_us(graph, summary, gpu);
  return summary;
}

void resummarize(const Graph& graph, std::vector<NodeId>& members, const Gpu& gpu, Summary& summary) {
  summarize_again(graph, members, gpu, summary, {});
}

bool resummarize_if_small(const Graph& graph, std::vector<NodeId>& members, const Gpu& gpu, Summary& summary) {
  // Constants, conversions, conditions and loads are values, and no part of the code.
  constexpr size_t kMostValues = size_t{4} * kMaxCode;
  return summarize_again(graph, members, gpu, summary, {.most_values = kMostValues}) && summary.code <= kMaxCode;
}

double times_computed(const Graph& graph, const Space& space, AxisSet axes) {
  // A value that does not depend on the vector's lanes or the unrolled steps is computed once for about this many
  // points.
  constexpr double kPointsPerThread = 8;
  const auto points = static_cast<double>(space.count(space.all()).hint());
  if (axes == space.all()) return points;
  const bool by_lane = (axes & lane_axis(graph, space)) != 0;
  return by_lane ? points : std::max(points / kPointsPerThread, static_cast<double>(space.count(axes).hint()));
}

double predict_us(const Graph& graph, const Summary& summary, const Gpu& gpu) {
  if (summary.kind == Step::Kind::kLibrary) return 0;
  if (summary.kind == Step::Kind::kKernel) {
    const Work work = estimate_work(graph, summary);
    return total_us(work, choose_mapping(work, gpu), gpu);
  }
  auto crosses = [&](const Read& read) { return graph[read.node].device != summary.device; };
  return kHostOperationUs * (summary.operations + 1) +
         kTransferUs * static_cast<double>(std::ranges::count_if(summary.reads, crosses));
}

}  // namespace fuser
