#include "diagnose/inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "diagnose/interval.h"
#include "ir/inference.h"

namespace fuser {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();
constexpr int64_t kIntegerReach = 100;

// The integer by which a node multiplies, or with which it compares by `lt`; otherwise 0.
int64_t positive_literal(const Graph& graph, const Node& node) {
  if ((node.op != Op::kMul && node.op != Op::kLt) || graph[node.operands[1]].op != Op::kLiteral) return 0;
  const auto* extent = std::get_if<Extent>(&graph[node.operands[1]].attributes.get<Number>(Key::kValue));
  return extent == nullptr ? 0 : extent->hint();
}

// For each node whose elements end up as indices, the smallest extent that they index.
std::vector<int64_t> index_limits(const Graph& graph) {
  std::vector<int64_t> limits(graph.size(), kUnlimited);
  auto limit = [&](NodeId id, int64_t extent) { limits[id] = std::min(limits[id], extent); };
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.op == Op::kGather || node.kind() == OpKind::kScatter) {
      limit(node.operands[0], limits[id]);
      if (node.op != Op::kGather) limit(node.operands[2], limits[id]);
      const int64_t extent = graph[node.operands[0]].type.shape[dim_of(node, node.type.rank())].hint();
      if (graph[node.operands[1]].type.elements() != 0) limit(node.operands[1], extent);
    } else if (node.op == Op::kExtern) {
      // Nothing says what a library takes an integer for, and 0 is the index that is always valid.
      for (NodeId operand : node.operands) {
        const DType type = graph[operand].type.dtype;
        if (type == DType::kI32 || type == DType::kI64) limit(operand, 1);
      }
    } else if (const int64_t factor = positive_literal(graph, node); factor > 0 && limits[id] != kUnlimited) {
      // Several indices become one as `outer * extent + inner`, with the test `inner < extent`.
      limit(node.operands[0], node.op == Op::kLt ? factor : std::max<int64_t>(limits[id] / factor, 1));
    } else if (node.op != Op::kArgmax && node.op != Op::kArgmin) {
      for (NodeId operand : node.operands) limit(operand, limits[id]);
    }
  }
  return limits;
}

Tensor allocate_input(const Node& input) {
  if (input.type.dtype == DType::kOpaque) {
    refuse_at(input.location, fmt::format("only PyTorch can supply the opaque {}", input.name));
  }
  return Tensor::allocate(input.type.dtype, hints_of(input.type.shape), hints_of(input.layout.strides));
}

[[noreturn]] void refuse_range(const Node& input) {
  refuse_at(input.location,
            fmt::format("no {} values can be drawn from the range of {}", name_of(input.type.dtype), input.name));
}

void fill_floats(const Node& input, const Tensor& tensor, std::mt19937_64& random) {
  const int64_t elements = tensor.elements();
  if (!input.attributes.has(Key::kRange)) {
    std::normal_distribution<double> normal;
    for (int64_t flat = 0; flat < elements; ++flat) tensor.set(flat, {.real = normal(random)});
    return;
  }
  const double low = to_double(input.attributes.get<Numbers>(Key::kRange).front());
  const double high = to_double(input.attributes.get<Numbers>(Key::kRange).back());
  if (low != high && !std::isfinite(high - low)) refuse_range(input);
  std::uniform_real_distribution<double> uniform(low, high);
  // Rounding can carry a value out of the range. A range that holds no value of the type gets a neighbour.
  constexpr int kAttempts = 64;
  for (int64_t flat = 0; flat < elements; ++flat) {
    tensor.set(flat, {.real = low});
    for (int attempt = 0; low != high && attempt < kAttempts; ++attempt) {
      tensor.set(flat, {.real = uniform(random)});
      if (const double value = tensor.get(flat).real; value >= low && value <= high) break;
    }
  }
}

int64_t integer_bound(const Number& bound, bool upper) {
  const auto* real = std::get_if<double>(&bound);
  return convert(real == nullptr ? bound : upper ? std::floor(*real) : std::ceil(*real), DType::kI64).integer;
}

IntegerRange integer_range(const Node& input, int64_t index_limit) {
  if (is_float(input.type.dtype) || input.type.dtype == DType::kOpaque) return {};
  int64_t low = index_limit == kUnlimited ? -kIntegerReach : 0;
  int64_t high = index_limit == kUnlimited ? kIntegerReach : index_limit - 1;
  if (input.attributes.has(Key::kRange)) {
    low = integer_bound(input.attributes.get<Numbers>(Key::kRange).front(), false);
    high = integer_bound(input.attributes.get<Numbers>(Key::kRange).back(), true);
  }
  const Interval whole = anything(input.type.dtype);
  return {std::max(low, whole.low.integer), std::min(high, whole.high.integer)};
}

void fill_integers(const Node& input, const Tensor& tensor, IntegerRange range, std::mt19937_64& random) {
  if (range.low > range.high) refuse_range(input);
  std::uniform_int_distribution<int64_t> uniform(range.low, range.high);
  for (int64_t flat = 0, count = tensor.elements(); flat < count; ++flat)
    tensor.set(flat, {.integer = uniform(random)});
}

}  // namespace

std::vector<IntegerRange> integer_ranges(const Graph& graph) {
  const std::vector<int64_t> limits = index_limits(graph);
  std::vector<IntegerRange> ranges;
  for (NodeId id : graph.inputs()) ranges.push_back(integer_range(graph[id], limits[id]));
  return ranges;
}

std::vector<Tensor> generate_inputs(const Graph& graph, uint64_t seed, Floats floats) {
  const std::vector<IntegerRange> ranges = integer_ranges(graph);
  std::vector<Tensor> tensors;
  for (NodeId id : graph.inputs()) {
    // A stream for each input, so that resizing one leaves the others as they were.
    std::seed_seq seeds{seed, seed >> 32, uint64_t{tensors.size()}};
    std::mt19937_64 random(seeds);
    const Tensor& tensor = tensors.emplace_back(allocate_input(graph[id]));
    if (is_float(tensor.dtype) && floats == Floats::kConstant) {
      std::memset(tensor.data, 0x3c, tensor.span_bytes());  // finite and positive in every type
    } else if (is_float(tensor.dtype)) {
      fill_floats(graph[id], tensor, random);
    } else {
      fill_integers(graph[id], tensor, ranges[tensors.size() - 1], random);
    }
  }
  return tensors;
}

void bind_dims(const Graph& graph, const NamedTensors& tensors, Binding& binding) {
  const auto& dims = graph.symbols()->dims();
  for (NodeId id : graph.inputs()) {
    const Extents& shape = graph[id].attributes.get<TensorType>(Key::kType).shape;
    const auto given = tensors.find(graph[id].name);
    if (given == tensors.end() || given->second.sizes.size() != shape.size()) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto dim = std::ranges::find(dims, shape[axis], &Symbols::Dim::extent);
      if (dim != dims.end() && !shape[axis].is_constant()) binding.dims[dim - dims.begin()] = given->second.sizes[axis];
    }
  }
}

std::vector<Tensor> take_inputs(const Graph& graph, const NamedTensors& tensors, const std::string& source) {
  std::vector<Tensor> inputs;
  for (NodeId id : graph.inputs()) {
    const Node& input = graph[id];
    const auto found = tensors.find(input.name);
    if (found == tensors.end()) refuse("{}: there is no tensor named '{}'", source, input.name);
    const Tensor& given = found->second;
    if (given.dtype != input.type.dtype || given.sizes != hints_of(input.type.shape)) {
      refuse("{}: {} is {}, and the graph takes {}", source, input.name, given.type().text(), input.type.text());
    }
    const Tensor& tensor = inputs.emplace_back(allocate_input(input));
    copy_elements(given, tensor);
    for (int64_t flat = 0, count = tensor.elements(); flat < count; ++flat) {
      if (std::memcmp(given.address_of(flat), tensor.address_of(flat), size_of(tensor.dtype)) != 0) {
        refuse("{}: elements of {} differ, though its strides give them one address", source, input.name);
      }
    }
  }
  return inputs;
}

}  // namespace fuser
