#include "diagnose/screen.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/text.h"
#include "runtime/host_call.h"

namespace fuser {
namespace {

constexpr double kMultiple = 4;
// The order of a long sum alone is worth this many of its type's roundings, and the unfused one may have been lucky.
constexpr double kReorderings = 64;

// The same graph with every float in f64. It stores nothing: its outputs are the graph's `results_of`.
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

// Errors are relative to an element's size plus the tensor's typical size.
constexpr std::string_view kScale = R"(
  truth = cast(wide, f64)
  other = cast(unfused, f64)
  size = abs(truth)
  is_ordinary = lt(size, inf)
  ordinary = where(is_ordinary, size, 0)
  square = mul(ordinary, ordinary)
  mean_square = mean(square)
  typical = sqrt(mean_square)
  scale = add(size, typical)
  truth_nan = isnan(truth)
  other_nan = isnan(other))";

// A value that is not finite is right if the unfused run has it too.
constexpr std::string_view kErrors = R"(
  {0}_value = cast({0}, f64)
  {0}_nan = isnan({0}_value)
  {0}_equal = eq({0}{1}, wide)
  {0}_right = where({0}_nan, truth_nan, {0}_equal)
  {0}_equals_other = eq({0}_value, other)
  {0}_like_other = where({0}_nan, other_nan, {0}_equals_other)
  {0}_difference = sub({0}_value, truth)
  {0}_distance = abs({0}_difference)
  {0}_relative = div({0}_distance, scale)
  {0}_is_measured = lt({0}_relative, inf)
  {0}_unmeasured = where({0}_like_other, 0.0, inf)
  {0}_if_wrong = where({0}_is_measured, {0}_relative, {0}_unmeasured)
  {0}_errors = where({0}_right, 0, {0}_if_wrong)
  {0}_error = amax({0}_errors)
  {0}_is_wrong = logical_not({0}_right)
  {0}_count = sum({0}_is_wrong))";

enum Figure : uint8_t { kFoundError, kUnfusedError, kFoundCount, kUnfusedCount, kWorst, kFinite };
constexpr std::string_view kFigures = R"(
  worst = argmax(found_errors)
  found_size = abs(found_value)
  is_finite = lt(found_size, inf)
  finite = all(is_finite)
  output(found_error, unfused_error, found_count, unfused_count, worst, finite))";

// For results of any sizes and strides.
Graph judge_for(const Node& result) {
  std::string text;
  std::vector<std::string> dims;
  for (Extent extent : result.type.shape)
    text += fmt::format("dim {} = {}\n", dims.emplace_back(fmt::format("size{}", dims.size())), extent.hint());
  const DType type = result.type.dtype;
  for (const auto& [name, own] :
       {std::pair("found", type), {"unfused", type}, {"wide", is_float(type) ? DType::kF64 : type}})
    text += fmt::format("{} = input({}[{}], {})\n", name, name_of(own), fmt::join(dims, ", "), result.device.text());
  text += kScale;
  for (std::string_view name : {"found", "unfused"}) text += fmt::format(kErrors, name, is_float(type) ? "_value" : "");
  return parse_graph(text.append(kFigures));
}

Evaluation run_in_place(Program& program, std::span<const Tensor> inputs, std::span<const int64_t> dims) {
  PlainCaller caller(program, inputs, dims, PlainCaller::Memory::kFreed);
  caller.run();
  return caller.results_in_place();
}

std::string text_at(const Tensor& tensor, int64_t flat, const Node& result, Executor executor) {
  const Tensor element = Tensor::allocate(tensor.dtype, {});
  (executor == Executor::kCuda ? cuda_target() : emulator_target())
      .copy(element.data, tensor.address_of(flat), element.span_bytes(), result.device, nullptr);
  return element_text(element.get(0), result.type.dtype);
}

}  // namespace

Screen::Screen(Program& unfused) : unfused_(unfused), wide_(in_double_precision(unfused.graph()), unfused.options()) {
  const ProgramOptions fused{.executor = unfused.options().executor, .gpu = unfused.options().gpu};
  for (NodeId id : result_nodes(unfused.graph())) judges_.emplace_back(judge_for(unfused.graph()[id]), fused);
}

Screening Screen::run(std::span<const Tensor> inputs, std::span<const int64_t> dims, const Evaluation& actual,
                      const Precisions& precisions) {
  const Graph& graph = unfused_.graph();
  const auto results = results_of(graph, actual);
  const auto others = results_of(graph, run_in_place(unfused_, inputs, dims));
  const std::vector<Tensor> wide = run_in_place(wide_, inputs, dims).outputs;
  Screening screening;
  for (size_t position = 0; position < results.size(); ++position) {
    const auto& [id, found] = results[position];
    const Node& node = graph[id];
    const std::array compared = {found, others[position].second, wide[position]};
    PlainCaller judge(judges_[position], compared, {}, PlainCaller::Memory::kFreed);
    judge.run();
    const std::vector<Tensor> figures = judge.outputs();
    auto figure = [&](Figure which) { return figures[which].as_double(0); };
    screening.comparison.elements += found.elements();
    screening.finite = screening.finite && figure(kFinite) != 0;
    if (is_float(found.dtype)) {
      const double least = std::max(epsilon_of(node.op == Op::kStore ? found.dtype : precisions[id]),
                                    kReorderings * epsilon_of(arithmetic_type(found.dtype)));
      if (figure(kFoundError) <= kMultiple * std::max(figure(kUnfusedError), least)) continue;
    } else if (figure(kFoundCount) <= kMultiple * figure(kUnfusedCount)) {
      continue;
    }
    const int64_t worst = figures[kWorst].get(0).integer;
    const Executor executor = unfused_.options().executor;
    screening.comparison.mismatches.push_back(
        fmt::format("{}: the worst element, at {}, is {} and should be {} (relative error {:.3g}; unfused, {:.3g})",
                    value_text(node), position_text(found.sizes, worst), text_at(found, worst, node, executor),
                    text_at(wide[position], worst, node, executor), figure(kFoundError), figure(kUnfusedError)));
  }
  return screening;
}

}  // namespace fuser
