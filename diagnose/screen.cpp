#include "diagnose/screen.h"

#include <algorithm>
#include <cmath>

namespace fuser {
namespace {

constexpr double kMultiple = 4;
// The order of a long sum alone is worth this many of its type's roundings, and the unfused one may have been lucky.
constexpr double kReorderings = 64;

struct Worst {
  double error = 0;
  int64_t flat = 0;
  int64_t count = 0;  // of the elements with any error
};

// Of the errors relative to an element's size plus the tensor's typical size. A value that is not finite is right if
// `other` has it too.
Worst worst_error(const Tensor& found, const Tensor& wide, const Tensor& other, double typical) {
  auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  Worst worst;
  for (int64_t flat = 0, count = found.elements(); flat < count; ++flat) {
    const Element value = found.get(flat);
    const Element wanted = wide.get(flat);
    if (value.integer == wanted.integer && same(value.real, wanted.real)) continue;
    double error = is_float(found.dtype) ? std::fabs(value.real - wanted.real) / (std::fabs(wanted.real) + typical) : 1;
    if (!std::isfinite(error)) error = same(value.real, other.get(flat).real) ? 0 : INFINITY;
    ++worst.count;
    if (error > worst.error) std::tie(worst.error, worst.flat) = std::pair(error, flat);
  }
  return worst;
}

double root_mean_square(const Tensor& tensor) {
  double squares = 0;
  const int64_t count = tensor.elements();
  for (int64_t flat = 0; flat < count; ++flat) {
    if (const double value = tensor.get(flat).real; std::isfinite(value)) squares += value * value;
  }
  return std::sqrt(squares / static_cast<double>(std::max<int64_t>(count, 1)));
}

std::optional<std::string> judge(const Node& node, DType precision, const Tensor& actual, const Tensor& unfused,
                                 const Tensor& wide) {
  // The three have one layout.
  const Tensor wide_run = in_memory_order(wide);
  const Tensor unfused_run = in_memory_order(unfused);
  const double typical = root_mean_square(wide_run);
  const Worst own = worst_error(unfused_run, wide_run, unfused_run, typical);
  const Worst found = worst_error(in_memory_order(actual), wide_run, unfused_run, typical);
  if (is_float(actual.dtype)) {
    const double least = std::max(epsilon_of(precision), kReorderings * epsilon_of(arithmetic_type(actual.dtype)));
    if (found.error <= kMultiple * std::max(own.error, least)) return std::nullopt;
  } else if (static_cast<double>(found.count) <= kMultiple * static_cast<double>(own.count)) {
    return std::nullopt;
  }
  const int64_t worst = worst_error(actual, wide, unfused, typical).flat;
  return fmt::format("{}: the worst element, at {}, is {} and should be {} (relative error {:.3g}; unfused, {:.3g})",
                     value_text(node), position_text(actual.sizes, worst),
                     element_text(actual.get(worst), actual.dtype), element_text(wide.get(worst), actual.dtype),
                     found.error, own.error);
}

}  // namespace

Graph in_double_precision(const Graph& graph) {
  Graph wide(graph.symbols());
  std::vector<NodeId> copies;
  for (NodeId id = 0; id < graph.size(); ++id) {
    // Without names, the casts in between clash with nothing.
    Node node{graph[id].op, graph[id].operands, graph[id].attributes};
    for (NodeId& operand : node.operands) operand = copies[operand];
    const bool is_real = is_float(graph[id].type.dtype) && node.op != Op::kLiteral;
    if (node.op == Op::kStore) node = {Op::kCopy, {node.operands[1]}};
    if (is_real && node.op == Op::kCast) node.attributes.set(Key::kDType, DType::kF64);
    NodeId copy = wide.add(std::move(node));
    if (is_real && wide[copy].type.dtype != DType::kF64)
      copy = wide.add(Op::kCast, {copy}, {{Key::kDType, DType::kF64}});
    copies.push_back(copy);
  }
  for (NodeId id : result_nodes(graph))
    wide.add_output(wide.add(Op::kCopy, {copies[id]}, {{Key::kStrides, to_numbers(graph[id].layout.strides)}}));
  return wide;
}

Comparison screen(const Graph& graph, const Evaluation& actual, const Evaluation& unfused, const Evaluation& wide,
                  const Precisions& precisions) {
  const auto found = results_of(graph, actual);
  const auto others = results_of(graph, unfused);
  Comparison comparison;
  for (size_t position = 0; position < found.size(); ++position) {
    const auto& [id, tensor] = found[position];
    comparison.elements += tensor.elements();
    if (auto mismatch = judge(graph[id], graph[id].op == Op::kStore ? tensor.dtype : precisions[id], tensor,
                              others[position].second, wide.outputs[position]))
      comparison.mismatches.push_back(*std::move(mismatch));
  }
  return comparison;
}

}  // namespace fuser
