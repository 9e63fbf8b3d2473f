#include "diagnose/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "diagnose/bounds.h"
#include "ir/layout.h"
#include "logging/log.h"

namespace fuser {
namespace {

double as_real(Element element) { return element.real + static_cast<double>(element.integer); }

// How far an element lies outside its interval, if it does.
std::optional<double> excess(Element element, const Interval& allowed, DType type) {
  if (allowed.contains(element)) return std::nullopt;
  const double distance = std::max(as_real(allowed.low) - as_real(element), as_real(element) - as_real(allowed.high));
  // Math libraries differ on where a result underflows to zero.
  const double least =
      type == DType::kF64 ? std::numeric_limits<double>::denorm_min() : std::numeric_limits<float>::denorm_min();
  if (is_float(type) && distance <= least) return std::nullopt;
  return std::isnan(distance) ? std::numeric_limits<double>::infinity() : distance;
}

class Judge {
 public:
  Judge(const Graph& graph, std::span<const Tensor> inputs, const Evaluation& actual, const Precisions& precisions)
      : graph_(graph), inputs_(inputs), actual_(actual), bounds_(bound_results(graph, inputs, precisions)) {}

  Comparison run() {
    expect(actual_.outputs.size() == bounds_.outputs.size() && actual_.inputs.size() == bounds_.inputs.size(),
           "a run gives each output and each input");
    for (size_t position = 0; position < actual_.outputs.size(); ++position) judge(true, position);
    for (size_t position = 0; position < actual_.inputs.size(); ++position) judge(false, position);
    return std::move(comparison_);
  }

 private:
  template <class Value>
  static const Value& pick(const Results<Value>& results, bool output, size_t position) {
    return (output ? results.outputs : results.inputs)[position];
  }

  void judge(bool output, size_t position) {
    const NodeId id = (output ? graph_.outputs() : graph_.inputs())[position];
    const Node& node = graph_[id];
    const Tensor& tensor = pick(actual_, output, position);
    const Bounds& bounds = pick(bounds_, output, position);
    if (tensor.dtype != node.type.dtype || tensor.sizes != bounds.low.sizes) {
      comparison_.mismatches.push_back(
          fmt::format("{} is {}, and should be {}", node.name, tensor.type().text(), node.type.text()));
      return;
    }
    const int64_t elements = tensor.elements();
    int64_t wrong = 0;
    int64_t worst = 0;
    double worst_excess = -1;
    for (int64_t flat = 0; flat < elements; ++flat) {
      const Interval allowed = bounds.at(flat);
      comparison_.undecided += is_anything(allowed, tensor.dtype) ? 1 : 0;
      const auto distance = excess(tensor.get(flat), allowed, tensor.dtype);
      if (!distance) continue;
      ++wrong;
      if (*distance > worst_excess) std::tie(worst, worst_excess) = std::pair(flat, *distance);
    }
    if (output || graph_.store_into(id) != kNoNode) comparison_.elements += elements;
    FUSER_LOG(kCheck, kNormal, "compared", fmt::format("{}: {} of {} elements are wrong", node.name, wrong, elements),
              {{"value", node.name}, {"wrong", wrong}, {"elements", elements}});
    if (wrong == 0) return;

    if (!wide_) wide_ = evaluate(graph_, inputs_, /*wide=*/true);
    const Element found = tensor.get(worst);
    const Element wanted = pick(*wide_, output, position).get(worst);
    const auto [low, high] = bounds.at(worst);
    auto text = [&](Element element) { return element_text(element, tensor.dtype); };
    comparison_.mismatches.push_back(fmt::format(
        "{}: {} of {} elements are wrong; the worst, at {}, is {} and should be {} (error {:.3g}; rounding allows "
        "{} to {})",
        value_text(node), wrong, elements, position_text(tensor.sizes, worst), text(found), text(wanted),
        std::fabs(as_real(found) - as_real(wanted)), text(low), text(high)));
  }

  const Graph& graph_;
  std::span<const Tensor> inputs_;
  const Evaluation& actual_;
  Results<Bounds> bounds_;
  std::optional<Evaluation> wide_;  // only a message needs it
  Comparison comparison_;
};

}  // namespace

std::string Comparison::text() const {
  if (!passed()) return fmt::format("check failed:\n  {}", fmt::join(mismatches, "\n  "));
  const std::string doubt =
      undecided == 0 ? "" : fmt::format("; {} more hang on a rounding and cannot be judged", undecided);
  return fmt::format("check passed: {} elements match the reference{}", elements - undecided, doubt);
}

Comparison compare_with_reference(const Graph& graph, std::span<const Tensor> inputs, const Evaluation& actual,
                                  const Precisions& precisions) {
  return Judge(graph, inputs, actual, precisions.empty() ? needed_precisions(graph) : precisions).run();
}

std::vector<NodeId> result_nodes(const Graph& graph) {
  std::vector<NodeId> nodes = graph.outputs();
  for (NodeId input : graph.inputs()) {
    if (graph.store_into(input) != kNoNode) nodes.push_back(graph.store_into(input));
  }
  return nodes;
}

std::vector<std::pair<NodeId, Tensor>> results_of(const Graph& graph, const Evaluation& evaluation) {
  std::vector<std::pair<NodeId, Tensor>> results;
  for (NodeId id : graph.outputs()) results.emplace_back(id, evaluation.outputs[results.size()]);
  for (size_t position = 0; position < graph.inputs().size(); ++position) {
    const NodeId store = graph.store_into(graph.inputs()[position]);
    if (store != kNoNode) results.emplace_back(store, evaluation.inputs[position]);
  }
  return results;
}

Tensor in_memory_order(const Tensor& tensor) {
  const Dims order = memory_order(tensor.type().shape, Extents(tensor.strides.begin(), tensor.strides.end()));
  int64_t dense = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); dense *= tensor.sizes[*dim++]) {
    if (tensor.sizes[*dim] != 1 && tensor.strides[*dim] != dense) return tensor;
  }
  return {tensor.dtype, {dense}, {1}, tensor.data, tensor.owner};
}

std::string value_text(const Node& node) {
  return node.location.file ? fmt::format("{} ({})", node.name, node.location.text()) : node.name;
}

std::string position_text(const Sizes& sizes, int64_t flat) {
  Sizes position(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0; flat /= sizes[dim]) position[dim] = flat % sizes[dim];
  return fmt::format("[{}]", fmt::join(position, ", "));
}

std::string element_text(Element element, DType type) {
  if (!is_float(type)) return std::to_string(element.integer);
  if (std::isnan(element.real)) return "nan";
  return type == DType::kF64 ? fmt::format("{}", element.real) : fmt::format("{}", static_cast<float>(element.real));
}

}  // namespace fuser
