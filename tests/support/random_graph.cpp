#include "tests/support/random_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "ir/inference.h"
#include "ir/text.h"
#include "tests/support/graph_draft.h"

// Each function below tries to add an operation on `x`, and leaves it to the verifier to refuse what makes no sense.
// No expression holds two draws, since compilers order them differently.

namespace fuser::test {
namespace {

constexpr Device kGpu{0};

// A copy, since the graph's nodes move as it grows.
struct Value {
  std::string name;
  TensorType type;
  Device device;
};

Value value_of(const GraphDraft& draft, NodeId id) {
  const Node& node = draft.graph()[id];
  return {node.name, node.type, node.device};
}

const OpInfo& any_op(GraphDraft& draft, OpKind kind) {
  while (true) {
    const OpInfo& op = all_ops()[draft.between(0, std::ssize(all_ops()) - 1)];
    if (op.kind == kind && op.op != Op::kCast) return op;
  }
}

int any_dim(GraphDraft& draft, const Value& x) {
  if (x.type.rank() == 0) refuse("no dims");
  return static_cast<int>(draft.between(0, x.type.rank() - 1));
}

const char* any_literal(GraphDraft& draft, DType type) {
  if (draft.percent(4)) return draft.one_of({"inf", "-inf", "nan", "-0.0", "1e30", "true", "3000000000"});
  return is_float(type) ? draft.one_of({"0.5", "-1.3", "2", "0.1", "1", "0"})
                        : draft.one_of({"0", "1", "2", "3", "-5"});
}

// A further operand for `x`.
std::string partner(GraphDraft& draft, const Value& x) {
  if (draft.percent(20)) return any_literal(draft, x.type.dtype);
  TensorType type = {draft.percent(80) ? x.type.dtype : draft.any_dtype(), x.type.shape};
  if (draft.percent(8)) return draft.name(draft.input({type.dtype, {}}, Device()));
  if (draft.percent(55)) return draft.name(draft.any_value());
  if (draft.percent(50)) {
    for (Extent& extent : type.shape) extent = draft.percent(50) ? 1 : extent;
    while (type.rank() > 0 && type.shape.front() == 1) type.shape.erase(type.shape.begin());
  }
  return draft.name(draft.input(type, x.device));
}

// Mostly keeps a function within its domain, since a NaN hides every fault after it.
std::string first_operand(GraphDraft& draft, const OpInfo& op, const Value& x) {
  auto is = [&](std::initializer_list<Op> ops) { return std::ranges::contains(ops, op.op) && draft.percent(90); };
  if (op.op == Op::kWhere) return draft.name(draft.add("gt({}, 0)", x.name));
  if (op.rule == TypeRule::kInteger && is_float(x.type.dtype)) return draft.name(draft.add("cast({}, i32)", x.name));
  if (is({Op::kAsin, Op::kAcos, Op::kAtanh})) return draft.name(draft.add("sin({})", x.name));
  if (is({Op::kAcosh})) return draft.name(draft.add("hypot({}, 1.5)", x.name));
  if (is({Op::kSqrt, Op::kRsqrt, Op::kLog, Op::kLog2, Op::kLog10, Op::kLog1p, Op::kPow, Op::kLgamma})) {
    return draft.name(draft.add("abs({})", x.name));
  }
  return x.name;
}

void pointwise(GraphDraft& draft, const Value& x) {
  const OpInfo& op = draft.percent(45) ? info(draft.one_of({Op::kAdd, Op::kSub, Op::kMul, Op::kMaximum, Op::kWhere}))
                                       : any_op(draft, OpKind::kPointwise);
  std::vector<std::string> operands = {first_operand(draft, op, x)};
  while (std::ssize(operands) < op.operands) operands.push_back(partner(draft, x));
  if (op.operands == 2 && draft.percent(25)) std::swap(operands[0], operands[1]);
  draft.add("{}({})", op.name, fmt::join(operands, ", "));
}

void cast(GraphDraft& draft, const Value& x) { draft.add("cast({}, {})", x.name, name_of(draft.any_dtype())); }

void reduce_over(GraphDraft& draft, const Value& x, const std::string& dims, bool keep) {
  const OpInfo& op = draft.percent(35) ? info(draft.one_of({Op::kSum, Op::kMean})) : any_op(draft, OpKind::kReduction);
  const char* correction = op.op == Op::kVar && draft.percent(50) ? ", correction=0" : "";
  // A long product of anything but numbers near 1 overflows.
  const bool near_one = op.op == Op::kProd && is_float(x.type.dtype) && draft.percent(90);
  const std::string operand = near_one ? draft.name(draft.add("fma({}, 0.0005, 1)", x.name)) : x.name;
  const NodeId reduced = draft.add("{}({}, dims={}, keepdim={}{})", op.name, operand, dims, keep, correction);
  if (draft.percent(65)) draft.add("{}({}, {})", draft.one_of({"sub", "mul"}), x.name, draft.name(reduced));
}

void reduction(GraphDraft& draft, const Value& x) {
  const bool keep = draft.percent(60);
  reduce_over(draft, x, draft.some_dims(x.type.rank()), keep);
}

void normalization(GraphDraft& draft, const Value& x) { reduce_over(draft, x, "[-1]", true); }

// One over rows, and one over their segments or across some of them.
void two_reductions(GraphDraft& draft, const Value& x) {
  Extents shape = x.type.shape;
  const int dim = x.type.rank() > 1 && draft.percent(35) ? 0 : x.type.rank() - 1;
  if (dim < 0) return;
  const int64_t inner = std::gcd(shape[dim].hint(), draft.one_of<int64_t>({8, 16, 32, 120, 128}));
  shape[dim] = floor_div(shape[dim], inner);
  shape.insert(shape.begin() + dim + 1, inner);
  const Value split = value_of(draft, draft.add("reshape({}, shape={})", x.name, list_text(shape)));
  std::array<std::string, 2> dims = {dim == x.type.rank() - 1 ? "[-2, -1]" : "[1]", "[-1]"};
  if (draft.percent(35)) std::swap(dims[0], dims[1]);
  reduce_over(draft, split, dims[0], true);
  const Value latest = value_of(draft, draft.graph().size() - 1);
  reduce_over(draft, latest.type.shape == shape ? latest : split, dims[1], true);
}

void scan(GraphDraft& draft, const Value& x) {
  const bool multiplies = draft.percent(25);
  const bool near_one = multiplies && is_float(x.type.dtype);
  const std::string operand = near_one ? draft.name(draft.add("fma({}, 0.0005, 1)", x.name)) : x.name;
  draft.add("{}({}, dim={})", multiplies ? "cumprod" : "cumsum", operand, any_dim(draft, x));
}

// Merges two dims, splits one, or adds one.
void reshape(GraphDraft& draft, const Value& x) {
  Extents shape = x.type.shape;
  const int dim = any_dim(draft, x);
  if (dim > 0 && draft.percent(45)) {
    shape[dim - 1] = shape[dim - 1] * shape[dim];
    shape.erase(shape.begin() + dim);
  } else {
    const int64_t factor = std::gcd(shape[dim].hint(), draft.one_of<int64_t>({2, 4, 6, 15, 32, 70}));
    shape[dim] = floor_div(shape[dim], factor);
    shape.insert(shape.begin() + dim + draft.between(0, 1), factor);
  }
  draft.add("reshape({}, shape={})", x.name, list_text(shape));
}

void permute(GraphDraft& draft, const Value& x) {
  std::vector<int> dims(x.type.rank());
  std::iota(dims.begin(), dims.end(), 0);
  for (int& dim : dims) std::swap(dim, dims[any_dim(draft, x)]);
  draft.add("permute({}, dims=[{}])", x.name, fmt::join(dims, ", "));
}

void expand(GraphDraft& draft, const Value& x) {
  Extents shape = x.type.shape;
  if (!std::ranges::contains(shape, Extent(1))) shape.insert(shape.begin(), 1);
  for (Extent& extent : shape) extent = extent == 1 ? draft.between(2, 40) : extent;
  draft.add("expand({}, shape={})", x.name, list_text(shape));
}

void slice(GraphDraft& draft, const Value& x) {
  const int dim = any_dim(draft, x);
  const int64_t extent = x.type.shape[dim].hint();
  const int64_t start = draft.one_of<int64_t>({0, 1, extent / 2, -extent / 3});
  const int64_t stop = draft.one_of<int64_t>({extent, extent + 5, -1, extent - extent / 4});
  draft.add("slice({}, dim={}, start={}, stop={}, step={})", x.name, dim, start, stop, draft.one_of({1, 1, 2, 3}));
}

void flip(GraphDraft& draft, const Value& x) { draft.add("flip({}, dims={})", x.name, draft.some_dims(x.type.rank())); }

void pad(GraphDraft& draft, const Value& x) {
  Extents low(x.type.rank());
  Extents high(x.type.rank());
  for (Extents* side : {&low, &high}) {
    for (Extent& extent : *side) extent = draft.one_of({0, 0, 0, 1, 2, 8, -1});
  }
  draft.add("pad({}, low={}, high={}, value={})", x.name, list_text(low), list_text(high),
            any_literal(draft, x.type.dtype));
}

void cat(GraphDraft& draft, const Value& x) {
  const int dim = any_dim(draft, x);
  std::vector<std::string> parts = {x.name};
  const bool wide = draft.percent(25);
  for (int64_t count = wide ? draft.between(8, 12) : draft.between(1, 3); count > 0; --count) {
    TensorType type = {draft.percent(90) ? x.type.dtype : draft.any_dtype(), x.type.shape};
    if (draft.percent(60)) type.shape[dim] = draft.between(0, 16);
    parts.push_back(draft.name(draft.percent(wide ? 0 : 30) ? draft.any_value() : draft.input(type, x.device)));
  }
  std::rotate(parts.begin(), parts.begin() + draft.between(0, 1), parts.end());
  draft.add("cat({}, dim={})", fmt::join(parts, ", "), dim);
}

// Cuts a dim into equal parts, and joins a recurrence over them along some dim, which may be a new one.
void restack(GraphDraft& draft, const Value& x) {
  const int dim = any_dim(draft, x);
  const int64_t count = std::gcd(x.type.shape[dim].hint(), draft.one_of<int64_t>({2, 3, 4, 6, 7, 10, 12}));
  Extents shape = x.type.shape;
  shape[dim] = shape[dim].hint() / count;
  const bool interleaved = draft.percent(50);
  const int64_t joined = draft.percent(50) ? x.type.rank() : any_dim(draft, x);
  const int64_t length = shape[dim].hint();
  if (joined == x.type.rank() || draft.percent(50)) shape.insert(shape.begin() + joined, 1);
  std::vector<std::string> parts;
  for (int64_t number = 0; number < std::max<int64_t>(count, 3); ++number) {
    const int64_t start = number % count * (interleaved ? 1 : length);
    NodeId part = draft.add("slice({}, dim={}, start={}, stop={}, step={})", x.name, dim, start,
                            start + length * (interleaved ? count : 1), interleaved ? count : 1);
    part = draft.add("reshape({}, shape={})", draft.name(part), list_text(shape));
    if (number > 0)
      part = draft.add("{}({}, {})", draft.one_of({"add", "maximum", "hypot"}), draft.name(part), parts.back());
    parts.push_back(draft.name(part));
  }
  draft.add("cat({}, dim={})", fmt::join(parts, ", "), joined);
}

NodeId index_into(GraphDraft& draft, const Value& x, int dim) {
  if (x.type.shape[dim].hint() == 0) refuse("nothing to index");
  TensorType type = {draft.one_of({DType::kI64, DType::kI32}), x.type.shape};
  type.shape[dim] = draft.percent(50) ? type.shape[dim] : draft.between(1, 20);
  const std::string range = fmt::format(", range=[0, {}]", (x.type.shape[dim] - 1).text());
  NodeId index = kNoNode;
  if (draft.percent(20)) {
    index = draft.add("argmax({}, dims=[{}], keepdim=true)", x.name, dim);
  } else if (draft.percent(40)) {
    // An embedding: whole rows.
    TensorType column = {type.dtype, Extents(type.rank(), 1)};
    column.shape[dim] = type.shape[dim];
    index = draft.add("expand({}, shape={})", draft.name(draft.input(column, x.device, range)), list_text(type.shape));
  } else if (draft.percent(25)) {
    // Beside it in memory lies what is out of range.
    const Extents amounts(type.rank(), 1);
    const NodeId valid = draft.input(type, x.device, range);
    index = draft.add("pad({0}, low={1}, high={1}, value=-100)", draft.name(valid), list_text(amounts));
    for (int each = 0; each < type.rank(); ++each)
      index = draft.add("slice({}, dim={}, start=1, stop=-1)", draft.name(index), each);
  } else {
    index = draft.input(type, x.device, range);
  }
  return index;
}

void gather(GraphDraft& draft, const Value& x) {
  const int dim = any_dim(draft, x);
  draft.add("gather({}, {}, dim={})", x.name, draft.name(index_into(draft, x, dim)), dim);
}

// The statistics of rows, read through a view or a mask.
void moved_normalization(GraphDraft& draft, const Value& x) {
  const OpInfo& op = info(draft.one_of({Op::kSum, Op::kMean, Op::kVar, Op::kAmax, Op::kArgmin}));
  const NodeId reduced = draft.add("{}({}, dims=[-1], keepdim=true)", op.name, x.name);
  const Value normalized = value_of(draft, draft.add("sub({}, {})", x.name, draft.name(reduced)));
  draft.one_of({slice, flip, pad, pad, cat, gather})(draft, normalized);
}

void scatter(GraphDraft& draft, const Value& x) {
  const int dim = any_dim(draft, x);
  const Value index = value_of(draft, index_into(draft, x, dim));
  std::string source = draft.name(draft.input({x.type.dtype, index.type.shape}, x.device));
  if (draft.percent(50)) source = draft.name(draft.add("mul({}, {})", source, source));
  const char* op = size_of(x.type.dtype) >= 4 && draft.percent(70) ? "scatter_add" : "scatter";
  draft.add("{}({}, {}, {}, dim={}, any_order={})", op, x.name, index.name, source, dim, draft.percent(40));
}

// Puts `part` into a longer table, at places that an input or the rows of `x` give.
void put_into_table(GraphDraft& draft, const Value& x, const Value& part, int dim) {
  TensorType type = part.type;
  type.shape[dim] = 3 * type.shape[dim].hint() + 2;
  const NodeId table = draft.input(type, x.device);
  TensorType places = {DType::kI64, draft.percent(80) ? Extents(type.rank(), 1) : part.type.shape};
  places.shape[dim] = part.type.shape[dim];
  NodeId index = draft.input(places, x.device, fmt::format(", range=[0, {}]", (type.shape[dim] - 1).text()));
  if (draft.percent(20)) {
    index = draft.add("add({}, {})", draft.name(index),
                      draft.name(draft.add("argmin({}, dims=[-1], keepdim=true)", x.name)));
    index = draft.add("fmod({}, {})", draft.name(index), type.shape[dim].text());
  }
  index = draft.add("expand({}, shape={})", draft.name(index), list_text(part.type.shape));
  const NodeId filled =
      draft.add("scatter({}, {}, {}, dim={}, any_order=true)", draft.name(table), draft.name(index), part.name, dim);
  if (draft.percent(70)) draft.add("store({}, {})", draft.name(table), draft.name(filled));
}

// As a quantized cache takes its rows and their scales.
void scattered_normalization(GraphDraft& draft, const Value& x) {
  const int dim = draft.percent(70) && x.type.rank() > 0 ? 0 : any_dim(draft, x);
  const NodeId reduced = draft.add("{}({}, dims=[-1], keepdim=true)", draft.one_of({"sum", "amax"}), x.name);
  for (NodeId part : {reduced, draft.add("sub({}, {})", x.name, draft.name(reduced))}) {
    if (draft.percent(75)) put_into_table(draft, x, value_of(draft, part), dim);
  }
}

void generator(GraphDraft& draft, const Value& x) {
  const TensorType row = {draft.any_dtype(), {x.type.rank() == 0 ? 7 : x.type.shape.back()}};
  const NodeId made = draft.percent(50) ? draft.add("arange({}, {})", row.text(), x.device.text())
                                        : draft.add("full({}, {}, value={})", x.type.text(), x.device.text(),
                                                    any_literal(draft, x.type.dtype));
  draft.add("add({}, {})", x.name, draft.name(made));
}

void through_host(GraphDraft& draft, const Value& x) {
  const NodeId there = draft.add("to({}, cpu)", x.name);
  const NodeId changed = draft.add("neg({})", draft.name(there));
  if (draft.percent(80)) draft.add("to({}, cuda:0)", draft.name(changed));
}

void matrix_product(GraphDraft& draft, const Value& x) {
  if (x.type.rank() != 2 || !is_float(x.type.dtype)) return;
  const Extent width = draft.between(1, 16);
  const NodeId weight = draft.input({x.type.dtype, {x.type.shape[1], width}}, x.device);
  const TensorType result = {x.type.dtype, {x.type.shape[0], width}};
  draft.add(R"(extern("aten.mm.default", {}, {}, result={}))", x.name, draft.name(weight), result.text());
}

void store(GraphDraft& draft, const Value& x) {
  std::vector<NodeId> targets;
  std::ranges::copy_if(draft.values(), std::back_inserter(targets), [&](NodeId id) {
    const Node& node = draft.graph()[id];
    return node.op == Op::kInput && node.type.shape == x.type.shape && node.device == x.device;
  });
  if (targets.empty()) targets.push_back(draft.input(x.type, x.device));
  const Value target = value_of(draft, targets[draft.between(0, std::ssize(targets) - 1)]);
  const bool fits = target.type.dtype == x.type.dtype;
  const std::string value = fits ? x.name : draft.name(draft.add("cast({}, {})", x.name, name_of(target.type.dtype)));
  draft.add("store({}, {})", target.name, value);
}

// Lists of tensors are mostly pointwise. Large tensors get the kernels with loops, clusters and several launches.
enum class Style : uint8_t { kMixed, kPointwise, kLarge };

auto any_step(GraphDraft& draft, Style style) {
  if (style != Style::kPointwise && draft.percent(style == Style::kLarge ? 10 : 30)) {
    if (draft.percent(10)) return draft.one_of({through_host, matrix_product, matrix_product});
    return draft.one_of({reshape, reshape, permute, permute, expand, slice, slice, flip, pad, cat, cat, restack, gather,
                         scatter, generator});
  }
  if (style != Style::kPointwise && draft.percent(14))
    return draft.one_of({scan, two_reductions, moved_normalization, scattered_normalization});
  if (style == Style::kLarge && draft.percent(45)) return draft.one_of({normalization, normalization, reduction});
  if (style == Style::kMixed && draft.percent(25)) return reduction;
  return draft.one_of({pointwise, pointwise, pointwise, pointwise, pointwise, pointwise, cast, store});
}

void add_part(GraphDraft& draft, const Extents& shape, Style style) {
  draft.input({draft.any_dtype(), shape}, kGpu);
  for (int64_t steps = draft.between(1, 10); steps > 0; --steps) {
    auto* const grow = any_step(draft, style);
    try {
      grow(draft, value_of(draft, draft.any_value()));
    } catch (const InputError&) {
      continue;
    }
  }
}

// Every operation that nothing reads is an output, and some others are.
std::string finish(GraphDraft& draft) {
  Graph graph = draft.graph();
  std::vector<bool> read(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    for (NodeId operand : node.operands) read[operand] = true;
    if (node.op == Op::kLiteral || !has_value(node)) continue;
    if (node.op == Op::kInput ? draft.percent(2) : !read[id] || draft.percent(8)) graph.add_output(id);
  }
  return graph_text(graph);
}

uint64_t from_environment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

}  // namespace

std::string random_graph_text(uint64_t seed, bool large) {
  GraphDraft draft(seed);
  const Style style = large ? Style::kLarge : draft.percent(10) ? Style::kPointwise : Style::kMixed;
  const int rank = draft.one_of({0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4});
  // Several parts with one seed are like an optimizer's list of tensors.
  std::vector<Extents> shapes(draft.percent(style == Style::kPointwise ? 70 : 10) ? draft.between(2, 4) : 1);
  for (Extents& shape : shapes) shape = style == Style::kLarge ? draft.large_shape() : draft.any_shape(rank);
  const bool alike = draft.percent(70);
  uint64_t part_seed = ~seed;
  for (const Extents& shape : shapes) {
    draft.start_part(alike ? part_seed : part_seed--);
    add_part(draft, shape, style);
  }
  return finish(draft);
}

std::vector<uint64_t> random_seeds(uint64_t usual_count, uint64_t usual_first) {
  std::vector<uint64_t> seeds(from_environment("FUSER_RANDOM_COUNT", usual_count));
  std::iota(seeds.begin(), seeds.end(), from_environment("FUSER_RANDOM_SEED", usual_first));
  return seeds;
}

}  // namespace fuser::test
