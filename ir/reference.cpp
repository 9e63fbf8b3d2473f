#include "ir/reference.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ir/inference.h"
#include "ir/scalar_math.h"

namespace fuser {
namespace {

// What the expressions of the operation table refer to.
using namespace math;  // NOLINT(google-build-using-namespace)
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil, std::copysign,
    std::cos, std::cosh, std::erf, std::erfc, std::exp, std::exp2, std::expm1, std::fabs, std::floor, std::fma,
    std::fmod, std::hypot, std::isinf, std::lgamma, std::log, std::log10, std::log1p, std::log2, std::pow, std::rint,
    std::round, std::sin, std::sinh, std::sqrt, std::tan, std::tanh, std::trunc;
constexpr int never = 0;  // NOLINT(readability-identifier-naming)
template <class T>
T rsqrt(T a) {
  return T(1 / std::sqrt(static_cast<double>(a)));
}

template <class T>
T apply(Op op, T a, T b, T c) {
  switch (op) {
#define FUSER_ROW(id, name, operands, rule, cost, floats, integers) \
  case Op::id:                                                      \
    if constexpr (std::is_floating_point_v<T>) {                    \
      return floats;                                                \
    } else {                                                        \
      return integers;                                              \
    }
    FUSER_POINTWISE_OPS(FUSER_ROW)  // NOLINT
#undef FUSER_ROW
    default:
      throw InternalError("not a pointwise operation");
  }
}

template <class T>
Element apply(Op op, const std::array<Element, 3>& operands) {
  if constexpr (std::is_floating_point_v<T>) {
    return {.real = apply<T>(op, operands[0].real, operands[1].real, operands[2].real)};
  } else {
    return {.integer = apply<T>(op, operands[0].integer, operands[1].integer, operands[2].integer)};
  }
}

// Calls `visit` with each position of a shape, in row-major order.
template <class Visit>
void for_each_position(const Sizes& sizes, Visit visit) {
  if (std::ranges::contains(sizes, 0)) return;
  Sizes position(sizes.size(), 0);
  while (true) {
    visit(position);
    size_t dim = sizes.size();
    for (; dim > 0 && ++position[dim - 1] == sizes[dim - 1]; --dim) position[dim - 1] = 0;
    if (dim == 0) return;
  }
}

Element read_as(const Tensor& tensor, const Sizes& position, DType type) {
  return convert(read_element(tensor.address(position), tensor.dtype), tensor.dtype, type);
}

// The position in `tensor` that broadcasts to `position`.
Sizes broadcast_position(const Tensor& tensor, const Sizes& position) {
  Sizes own(position.end() - std::ssize(tensor.sizes), position.end());
  for (size_t dim = 0; dim < own.size(); ++dim) own[dim] = tensor.sizes[dim] == 1 ? 0 : own[dim];
  return own;
}

class NodeEvaluator {
 public:
  NodeEvaluator(const Graph& graph, const Node& node, std::span<const Tensor> operands, const Tensor& result, bool wide)
      : graph_(graph), node_(node), operands_(operands), result_(result), wide_(wide) {}

  void run() const {
    switch (node_.kind()) {
      case OpKind::kPointwise:
        return pointwise();
      case OpKind::kReduction:
        return reduction();
      case OpKind::kScan:
        return scan();
      case OpKind::kScatter:
        return scatter();
      default:
        return move_elements();
    }
  }

 private:
  DType held(DType type) const { return wide_ && is_float(type) ? DType::kF64 : type; }
  int rank() const { return static_cast<int>(operands_[0].sizes.size()); }

  template <class Compute>
  void fill(Compute compute) const {
    for_each_position(result_.sizes, [&](const Sizes& position) {
      write_element(result_.address(position), result_.dtype, compute(position));
    });
  }

  Element operand_at(int index, const Sizes& position) const {
    const Node& operand = graph_[node_.operands[index]];
    const DType entry = entry_type(graph_, node_, index);
    Element element;
    DType type = entry;
    if (operand.op == Op::kLiteral) {
      element = convert(operand.attributes.get<Number>(Key::kValue), entry);
    } else {
      if (operand.type.dtype == entry && node_.op != Op::kCast) type = held(entry);
      element = read_as(operands_[index], broadcast_position(operands_[index], position), type);
    }
    return convert(element, type, held(arithmetic_type(node_.operand_type)));
  }

  void pointwise() const {
    const DType type = held(arithmetic_type(node_.operand_type));
    fill([&](const Sizes& position) {
      std::array<Element, 3> values;
      for (int index = 0; index < std::ssize(operands_); ++index) values[index] = operand_at(index, position);
      if (reinterprets(node_.op)) return reinterpret(node_.op, values[0]);
      return convert(apply_pointwise(node_.op, type, values), type, result_.dtype);
    });
  }

  void reduction() const {
    const Tensor& source = operands_[0];
    Sizes kept = source.sizes;
    Sizes reduced(source.sizes.size(), 1);
    for (int dim : dims_of(node_, rank())) std::swap(kept[dim], reduced[dim]);
    const DType type = is_float(node_.operand_type) ? DType::kF64 : node_.operand_type;
    std::vector<Element> row;
    int64_t flat = 0;
    for_each_position(kept, [&](const Sizes& first) {
      row.clear();
      Tensor part = source;
      part.data = source.address(first);
      for_each_position(reduced, [&](const Sizes& position) { row.push_back(read_as(part, position, type)); });
      result_.set(flat++, reduce(row, type));
    });
  }

  void scan() const {
    const int dim = dim_of(node_, rank());
    const DType type = is_float(node_.operand_type) ? DType::kF64 : node_.operand_type;
    const bool adds = node_.op == Op::kCumsum;
    Sizes kept = result_.sizes;
    kept[dim] = 1;
    for_each_position(kept, [&](Sizes position) {
      for (Element total = adds ? Element() : Element{1, 1}; position[dim] < result_.sizes[dim]; ++position[dim]) {
        total = apply_pointwise(adds ? Op::kAdd : Op::kMul, type, {total, read_as(operands_[0], position, type)});
        write_element(result_.address(position), result_.dtype, total);
      }
    });
  }

  Element reduce(const std::vector<Element>& row, DType type) const {
    auto fold = [&](Op op, Element total) {
      for (const Element& element : row) total = apply_pointwise(op, type, {total, element});
      return total;
    };
    const auto count = static_cast<double>(row.size());
    switch (node_.op) {
      case Op::kSum:
      case Op::kAny:
        return fold(Op::kAdd, {});
      case Op::kProd:
      case Op::kAll:
        return fold(Op::kMul, {1, 1});
      case Op::kAmax:
        return fold(Op::kMaximum, row.front());
      case Op::kAmin:
        return fold(Op::kMinimum, row.front());
      case Op::kMean:
        return {.real = fold(Op::kAdd, {}).real / count};
      case Op::kVar: {
        const double mean = fold(Op::kAdd, {}).real / count;
        double squares = 0;
        for (const Element& element : row) squares += (element.real - mean) * (element.real - mean);
        const double correction = to_double(node_.attributes.number(Key::kCorrection, Extent(1)));
        return {.real = row.empty() ? NAN : squares / std::max(count - correction, 0.0)};
      }
      default:
        return {.integer = best_position(row, node_.op == Op::kArgmax)};
    }
  }

  // The first NaN, or else the first of the best.
  static int64_t best_position(const std::vector<Element>& row, bool largest) {
    const auto nan = std::ranges::find_if(row, [](const Element& element) { return std::isnan(element.real); });
    if (nan != row.end()) return nan - row.begin();
    auto key = [](const Element& element) { return std::pair(element.real, element.integer); };
    return (largest ? std::ranges::max_element(row, {}, key) : std::ranges::min_element(row, {}, key)) - row.begin();
  }

  // Fills the result from the first operand, at the position that `move` makes of the result's.
  template <class Move>
  void fill_from(Move move) const {
    fill([&](Sizes position) {
      move(position);
      return read_as(operands_[0], position, result_.dtype);
    });
  }

  Element fill_value() const {
    const Element value = convert(node_.attributes.number(Key::kValue, Extent(0)), node_.type.dtype);
    return convert(value, node_.type.dtype, result_.dtype);
  }

  void move_elements() const {
    switch (node_.op) {
      case Op::kFull:
        return fill([value = fill_value()](const Sizes&) { return value; });
      case Op::kArange:
        return fill([&](const Sizes& position) { return convert(Extent(position[0]), result_.dtype); });
      case Op::kStore:
        return fill([&](const Sizes& position) { return read_as(operands_[1], position, result_.dtype); });
      case Op::kReshape:
        return fill([&, flat = int64_t{0}](const Sizes&) mutable { return operands_[0].get(flat++); });
      case Op::kPermute:
        return fill_from([dims = dims_of(node_, rank())](Sizes& position) {
          const Sizes permuted = position;
          for (size_t dim = 0; dim < dims.size(); ++dim) position[dims[dim]] = permuted[dim];
        });
      case Op::kSlice:
        return slice();
      case Op::kFlip:
        return fill_from([&, dims = dims_of(node_, rank())](Sizes& position) {
          for (int dim : dims) position[dim] = result_.sizes[dim] - 1 - position[dim];
        });
      case Op::kPad:
        return pad();
      case Op::kCat:
        return cat();
      case Op::kGather:
        return gather();
      default:
        return fill_from([&](Sizes& position) { position = broadcast_position(operands_[0], position); });
    }
  }

  void slice() const {
    const int dim = dim_of(node_, rank());
    const int64_t start = slice_start(node_, graph_[node_.operands[0]].type.shape[dim]).hint();
    const int64_t step = node_.attributes.extent(Key::kStep, 1).hint();
    fill_from([&](Sizes& position) { position[dim] = start + position[dim] * step; });
  }

  void pad() const {
    const Sizes low = hints_of(node_.attributes.extents(Key::kLow));
    fill([&, value = fill_value()](Sizes position) {
      for (int dim = 0; dim < rank(); ++dim) {
        position[dim] -= low[dim];
        if (position[dim] < 0 || position[dim] >= operands_[0].sizes[dim]) return value;
      }
      return read_as(operands_[0], position, result_.dtype);
    });
  }

  void cat() const {
    const int dim = dim_of(node_, rank());
    fill([&](Sizes position) {
      size_t part = 0;
      while (position[dim] >= operands_[part].sizes[dim]) position[dim] -= operands_[part++].sizes[dim];
      const bool same = graph_[node_.operands[part]].type.dtype == node_.type.dtype;
      const DType type = same ? result_.dtype : node_.type.dtype;
      return convert(read_as(operands_[part], position, type), type, result_.dtype);
    });
  }

  void follow_index(Sizes& position, int dim) const {
    position[dim] = read_as(operands_[1], position, DType::kI64).integer;
    if (position[dim] < 0 || position[dim] >= operands_[0].sizes[dim]) {
      refuse_at(node_.location, fmt::format("index {} is out of range in {}", position[dim], node_.name));
    }
  }

  void gather() const {
    fill_from([&, dim = dim_of(node_, rank())](Sizes& position) { follow_index(position, dim); });
  }

  void scatter() const {
    const DType type = result_.dtype;
    fill_from([](Sizes&) {});
    for_each_position(operands_[1].sizes, [&, dim = dim_of(node_, rank())](Sizes position) {
      Element element = read_as(operands_[2], position, type);
      follow_index(position, dim);
      if (node_.op == Op::kScatterAdd)
        element = apply_pointwise(Op::kAdd, type, {read_as(result_, position, type), element});
      write_element(result_.address(position), type, element);
    });
  }

  const Graph& graph_;
  const Node& node_;
  std::span<const Tensor> operands_;
  const Tensor& result_;
  bool wide_;
};

}  // namespace

Element reinterpret(Op op, Element operand) {
  if (op == Op::kToBits) return {.integer = std::bit_cast<int32_t>(static_cast<float>(operand.real))};
  return {.real = std::bit_cast<float>(static_cast<int32_t>(operand.integer))};
}

Element apply_pointwise(Op op, DType type, const std::array<Element, 3>& operands) {
  switch (arithmetic_type(type)) {
    case DType::kBool:
      return apply<bool>(op, operands);
    case DType::kI32:
      return apply<int32_t>(op, operands);
    case DType::kI64:
      return apply<int64_t>(op, operands);
    case DType::kF32:
      return apply<float>(op, operands);
    default:
      return apply<double>(op, operands);
  }
}

void evaluate_node(const Graph& graph, const Node& node, std::span<const Tensor> operands, const Tensor& result,
                   bool wide) {
  NodeEvaluator(graph, node, operands, result, wide).run();
}

void call_builtin_library(const Node& node, std::span<const Tensor> operands, const Tensor& result) {
  const auto& target = node.attributes.get<std::string>(Key::kTarget);
  if (target != "aten.mm.default" || !has_value(node)) {
    refuse_at(node.location, fmt::format("only PyTorch can run \"{}\"; without it there is aten.mm.default", target));
  }
  auto is_matrix = [](const Tensor& tensor) { return tensor.sizes.size() == 2 && is_float(tensor.dtype); };
  if (operands.size() != 2 || !std::ranges::all_of(operands, is_matrix) || !is_matrix(result) ||
      operands[0].sizes[1] != operands[1].sizes[0] ||
      result.sizes != Sizes{operands[0].sizes[0], operands[1].sizes[1]}) {
    refuse_at(node.location, "aten.mm.default takes float matrices [M, K] and [K, N], and makes [M, N]");
  }
  const int64_t depth = operands[0].sizes[1];
  const int64_t width = result.sizes[1];
  std::vector<double> right(depth * width);
  for (int64_t flat = 0; flat < depth * width; ++flat) right[flat] = operands[1].as_double(flat);
  for (int64_t row = 0; row < result.sizes[0]; ++row) {
    std::vector<double> sums(width);
    for (int64_t k = 0; k < depth; ++k) {
      const double left = operands[0].as_double(row * depth + k);
      for (int64_t column = 0; column < width; ++column) sums[column] += left * right[k * width + column];
    }
    for (int64_t column = 0; column < width; ++column) result.set(row * width + column, {.real = sums[column]});
  }
}

Evaluation evaluate(const Graph& graph, std::span<const Tensor> inputs, bool wide, const LibraryCall& library) {
  return interpret(graph, inputs, [&](const Node& node, std::span<const Tensor> operands) {
    const DType dtype = wide && is_float(node.type.dtype) ? DType::kF64 : node.type.dtype;
    Tensor result = Tensor::allocate(dtype, hints_of(node.type.shape));
    if (node.kind() == OpKind::kLibrary) {
      library(node, operands, result);
    } else {
      evaluate_node(graph, node, operands, result, wide);
    }
    return result;
  });
}

}  // namespace fuser
