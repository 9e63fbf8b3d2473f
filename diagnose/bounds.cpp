#include "diagnose/bounds.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "ir/inference.h"
#include "ir/reference.h"
#include "scheduler/numerics.h"

namespace fuser {
namespace {

using OperandBounds = std::span<const Bounds>;

Tensor allocate_wide(const TensorType& type) {
  return Tensor::allocate(is_float(type.dtype) ? DType::kF64 : type.dtype, hints_of(type.shape));
}

Bounds allocate_bounds(const Node& node) { return {allocate_wide(node.type), allocate_wide(node.type)}; }

template <class Compute>
void fill(const Bounds& bounds, Compute compute) {
  for (int64_t flat = 0, count = bounds.low.elements(); flat < count; ++flat) bounds.set(flat, compute(flat));
}

// A view in which `flat` counts over `sizes`.
Tensor broadcast(Tensor tensor, const Sizes& sizes) {
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) tensor.strides[dim] *= tensor.sizes[dim] == 1 ? 0 : 1;
  tensor.strides.insert(tensor.strides.begin(), sizes.size() - tensor.sizes.size(), 0);
  tensor.sizes = sizes;
  // Where it changes nothing, one dimension is quicker to address.
  if (tensor.strides == hints_of(contiguous_strides(tensor.type().shape))) {
    tensor.sizes = {tensor.elements()};
    tensor.strides = {1};
  }
  return tensor;
}

// A view in which the elements that `dims` reduce follow each other.
Tensor with_rows(Tensor tensor, Dims dims) {
  std::ranges::sort(dims);
  for (int moved = 0; moved < std::ssize(dims); ++moved) {
    for (Sizes* list : {&tensor.sizes, &tensor.strides}) {
      std::rotate(list->begin() + dims[moved] - moved, list->begin() + dims[moved] - moved + 1, list->end());
    }
  }
  return tensor;
}

// A value of the wanted type comes in as it is held, rounded or not.
Interval entering(const Interval& interval, DType from, DType to) {
  return from == to ? interval : converted(interval, from, to);
}

Bounds pointwise(const Graph& graph, const Node& node, OperandBounds operands, DType precision) {
  const Sizes sizes = hints_of(node.type.shape);
  const DType arithmetic = arithmetic_type(node.operand_type);
  std::array<Interval, 3> values;
  std::array<Bounds, 3> views;
  std::array<DType, 3> entries{};
  for (int index = 0; index < std::ssize(operands); ++index) {
    const Node& operand = graph[node.operands[index]];
    entries[index] = entry_type(graph, node, index);
    if (operand.op == Op::kLiteral) {
      const Element literal = convert(operand.attributes.get<Number>(Key::kValue), entries[index]);
      values[index] = converted({literal, literal}, entries[index], arithmetic);
    } else {
      views[index] = {broadcast(operands[index].low, sizes), broadcast(operands[index].high, sizes)};
    }
  }
  Bounds result = allocate_bounds(node);
  fill(result, [&](int64_t flat) {
    for (size_t index = 0; index < operands.size(); ++index) {
      if (views[index].low.data == nullptr) continue;
      values[index] = entering(views[index].at(flat), graph[node.operands[index]].type.dtype, entries[index]);
      if (!is_float(entries[index])) values[index] = converted(values[index], entries[index], arithmetic);
    }
    if (reinterprets(node.op)) return reinterpreted(values[0], node.op);
    const Interval value = bound_pointwise(node.op, node.operand_type, values, precision);
    const bool may_skip_rounding = is_float(node.type.dtype) && node.op != Op::kCast;
    return may_skip_rounding ? with_rounding(value, node.type.dtype) : converted(value, arithmetic, node.type.dtype);
  });
  return result;
}

Bounds reduction(const Graph& graph, const Node& node, const Bounds& operand) {
  const TensorType& source = graph[node.operands[0]].type;
  const Dims dims = dims_of(node, source.rank());
  const Bounds rows = {with_rows(operand.low, dims), with_rows(operand.high, dims)};
  Bounds result = allocate_bounds(node);
  std::vector<Interval> row(operand.low.elements() / std::max<int64_t>(result.low.elements(), 1));
  int64_t next = 0;
  fill(result, [&](int64_t) {
    for (Interval& element : row) element = entering(rows.at(next++), source.dtype, node.operand_type);
    const Interval value = bound_reduction(node, row);
    const bool narrows = !is_float(node.type.dtype) && node.type.dtype == node.operand_type;
    return narrows ? converted(value, arithmetic_type(node.type.dtype), node.type.dtype)
                   : with_rounding(value, node.type.dtype);
  });
  return result;
}

Bounds scan(const Graph& graph, const Node& node, const Bounds& operand) {
  const Dims dims = dims_of(node, node.type.rank());
  const Bounds rows = {with_rows(operand.low, dims), with_rows(operand.high, dims)};
  Bounds result = allocate_bounds(node);
  std::vector<Interval> row(node.type.shape[dims[0]].hint());
  fill({with_rows(result.low, dims), with_rows(result.high, dims)}, [&](int64_t flat) {
    const int64_t column = flat % std::ssize(row);
    if (column == 0) {
      for (Interval& element : row)
        element = entering(rows.at(flat++), graph[node.operands[0]].type.dtype, node.operand_type);
      bound_scan(node, row);
    }
    return with_rounding(row[column], node.type.dtype);
  });
  return result;
}

// Operations that only move elements move each end by itself.
Bounds moved(const Graph& graph, const Node& node, OperandBounds operands) {
  Bounds result = allocate_bounds(node);
  for (Tensor Bounds::* end : {&Bounds::low, &Bounds::high}) {
    std::vector<Tensor> ends;
    for (const Bounds& operand : operands) ends.push_back(operand.*end);
    evaluate_node(graph, node, ends, result.*end, /*wide=*/true);
  }
  if (node.op == Op::kArange) {
    fill(result, [&](int64_t flat) { return with_rounding(result.at(flat), node.type.dtype); });
  }
  return result;
}

// An index that is in doubt could fetch anything.
Bounds gather(const Graph& graph, const Node& node, const Bounds& source, const Bounds& index) {
  const Tensor safe = Tensor::allocate(index.low.dtype, index.low.sizes);
  fill({safe, safe}, [&](int64_t flat) { return index.at(flat).is_point() ? index.at(flat) : Interval(); });
  Bounds result = moved(graph, node, std::array{source, Bounds{safe, safe}});
  fill(result, [&](int64_t flat) { return index.at(flat).is_point() ? result.at(flat) : anything(node.type.dtype); });
  return result;
}

// The terms for one element may come in any order, and an index that is in doubt could write anywhere.
Bounds scatter(const Node& node, OperandBounds operands) {
  const Bounds& index = operands[1];
  const Sizes sizes = hints_of(node.type.shape);
  const int along = dim_of(node, node.type.rank());
  const Sizes strides = hints_of(contiguous_strides(node.type.shape));
  std::multimap<int64_t, Interval> terms;
  bool doubts = false;
  for (int64_t flat = 0, count = index.low.elements(); flat < count; ++flat) {
    const int64_t chosen = index.at(flat).low.integer;
    doubts = doubts || !index.at(flat).is_point();
    if (!doubts && (chosen < 0 || chosen >= sizes[along]))
      refuse_at(node.location, fmt::format("index {} is out of range in {}", chosen, node.name));
    int64_t target = 0;
    int64_t rest = flat;
    for (int dim = node.type.rank(); dim-- > 0 && !doubts; rest /= index.low.sizes[dim])
      target += strides[dim] * (dim == along ? chosen : rest % index.low.sizes[dim]);
    terms.emplace(target, operands[2].at(flat));
  }
  const bool any_order = has_any_order(node);
  const Node sum{.op = Op::kSum, .operand_type = node.type.dtype};
  Bounds result = allocate_bounds(node);
  fill(result, [&](int64_t flat) {
    std::vector<Interval> row = {operands[0].at(flat)};
    for (auto [term, end] = terms.equal_range(flat); term != end; ++term) row.push_back(term->second);
    if (doubts) return anything(node.type.dtype);
    if (row.size() > 1 && node.op == Op::kScatterAdd) return bound_reduction(sum, row);
    return any_order && row.size() > 1 ? std::accumulate(row.begin() + 1, row.end(), row.back(), hull) : row.back();
  });
  return result;
}

// |AB - ab| is at most |A||B| - |a||b|, where |A| is |a| with its doubt added.
Bounds matrix_product(const Node& node, OperandBounds operands) {
  auto multiply = [&](auto entry) {
    std::vector<Tensor> factors;
    for (const Bounds& operand : operands) {
      const Tensor& factor = factors.emplace_back(allocate_wide(operand.low.type()));
      for (int64_t flat = 0, count = factor.elements(); flat < count; ++flat) {
        const auto [low, high] = operand.at(flat);
        const double radius = low.real == high.real ? 0 : (high.real - low.real) / 2;
        factor.set(flat, {.real = entry(low.real + radius, radius)});
      }
    }
    Tensor product = allocate_wide(node.type);
    call_builtin_library(node, factors, product);
    return product;
  };
  const Tensor centre = multiply([](double middle, double) { return middle; });
  const Tensor inner = multiply([](double middle, double) { return std::fabs(middle); });
  const Tensor outer = multiply([](double middle, double radius) { return std::fabs(middle) + radius; });
  const double rounding = epsilon_of(DType::kF64) * static_cast<double>(operands[0].low.sizes[1]);
  Bounds result = allocate_bounds(node);
  fill(result, [&](int64_t flat) {
    const double middle = centre.get(flat).real;
    const double slack = outer.get(flat).real * (1 + rounding) - inner.get(flat).real;
    if (!std::isfinite(slack)) return anything(node.type.dtype);
    return with_rounding({{.real = middle - slack}, {.real = middle + slack}}, node.type.dtype);
  });
  return result;
}

}  // namespace

Interval Bounds::at(int64_t flat) const {
  const Element first = low.get(flat);
  const Element last = low.data == high.data ? first : high.get(flat);
  return hull({first, first}, {last, last});
}

void Bounds::set(int64_t flat, const Interval& interval) const {
  low.set(flat, interval.low);
  high.set(flat, interval.high);
}

Precisions needed_precisions(const Graph& graph) {
  const std::vector<Numerics> numerics = decide_numerics(graph, std::vector<bool>(graph.size()));
  Precisions precisions;
  for (NodeId id = 0; id < graph.size(); ++id) precisions.push_back(graph[id].type.dtype);
  const DType narrow = std::ranges::contains(precisions, DType::kF16) ? DType::kF16 : DType::kBF16;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (precisions[id] == DType::kF32 && numerics[id].approximate) precisions[id] = narrow;
  }
  return precisions;
}

Results<Bounds> bound_results(const Graph& graph, std::span<const Tensor> inputs, const Precisions& precisions) {
  std::vector<Bounds> exact;
  for (const Tensor& input : inputs) exact.push_back({input, input});
  return interpret<Bounds>(graph, exact, [&](const Node& node, OperandBounds operands) {
    switch (node.kind()) {
      case OpKind::kPointwise:
        return pointwise(graph, node, operands, precisions[&node - &graph[0]]);
      case OpKind::kReduction:
        return reduction(graph, node, operands[0]);
      case OpKind::kScan:
        return scan(graph, node, operands[0]);
      case OpKind::kScatter:
        return scatter(node, operands);
      case OpKind::kLibrary:
        return matrix_product(node, operands);
      default:
        return node.op == Op::kGather ? gather(graph, node, operands[0], operands[1]) : moved(graph, node, operands);
    }
  });
}

}  // namespace fuser
