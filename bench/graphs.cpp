#include "bench/graphs.h"

#include <fmt/core.h>

#include <array>
#include <string>
#include <vector>

#include "ir/text.h"

namespace fuser::bench {
namespace {

using Name = std::string;

// Builds a graph from right-hand sides in the text format.
class Writer {
 public:
  template <class... Args>
  Name operator()(fmt::format_string<Args...> format, Args&&... args) {
    Name name = fmt::format("v{}", graph_.size());
    const NodeId id = parse_line(graph_, name + " = " + fmt::format(format, std::forward<Args>(args)...), {});
    operations_ += graph_[id].op == Op::kInput || graph_.is_view(id) ? 0 : 1;
    return name;
  }
  Name input(std::string_view type) { return (*this)("input({}, cuda:0)", type); }
  void output(const Name& name) { graph_.add_output(*graph_.find(name)); }

  Name matmul(const Name& left, const Name& right) {
    const TensorType result = {type(left).dtype, {type(left).shape[0], type(right).shape[1]}};
    return (*this)(R"(extern("aten.mm.default", {}, {}, result={}))", left, right, result.text());
  }
  Name transposed(const Name& matrix) { return (*this)("permute({}, dims=[1, 0])", matrix); }
  const TensorType& type(const Name& name) const { return graph_[*graph_.find(name)].type; }

  int64_t operations() const { return operations_; }
  Graph finish() { return std::move(graph_); }

 private:
  Graph graph_;
  int64_t operations_ = 0;
};

constexpr std::string_view kMatrix = "f32[1024, 1024]";

Graph chain(int64_t operations) {
  constexpr std::array kSteps = {"add", "mul", "maximum", "sub"};
  Writer op;
  Name x = op.input(kMatrix);
  while (op.operations() < operations) x = op("{}({}, 0.5)", kSteps[op.operations() % kSteps.size()], x);
  op.output(x);
  return op.finish();
}

Graph fan_out(int64_t operations) {
  Writer op;
  const Name shared = op("tanh({})", op.input(kMatrix));
  while (op.operations() < operations) op.output(op("mul({}, {})", shared, op.operations() + 1));
  return op.finish();
}

Graph diamonds(int64_t operations) {
  Writer op;
  Name x = op.input(kMatrix);
  while (op.operations() < operations) {
    const Name left = op("relu({})", x);
    x = op("sub({}, {})", left, op("mul({}, 0.5)", x));
  }
  op.output(x);
  return op.finish();
}

// A chain whose second half reads the first in reverse, as a gradient does. Each such read is a cycle to be found.
Graph skips(int64_t operations) {
  Writer op;
  std::vector<Name> saved = {op.input(kMatrix)};
  while (op.operations() < operations / 2) saved.push_back(op("tanh({})", saved.back()));
  Name x = saved.back();
  for (; saved.size() > 1; saved.pop_back()) x = op("mul({}, {})", x, saved.back());
  op.output(x);
  return op.finish();
}

// Half of a transformer layer: x + activation(norm(x) @ up) @ down, where the activation is a softmax for attention
// and a SiLU for the MLP. The members are what its gradient needs.
struct Block {
  bool attends;
  Name gain, up, down, scale, unit, normed, inner, gate, active, result;
};

Block forward(Writer& op, const Name& x, bool attends) {
  const int width = attends ? 1024 : 3072;
  Block block = {attends, op.input("bf16[768]"), op.input(fmt::format("bf16[768, {}]", width)),
                 op.input(fmt::format("bf16[{}, 768]", width))};
  const Name wide = op("cast({}, f32)", x);
  const Name centred = op("sub({}, {})", wide, op("mean({}, dims=[1], keepdim=true)", wide));
  block.scale = op("rsqrt({})", op("add({}, 1e-5)", op("var({}, dims=[1], keepdim=true, correction=0)", wide)));
  block.unit = op("mul({}, {})", centred, block.scale);
  block.normed = op("cast({}, bf16)", op("mul({}, {})", block.unit, block.gain));
  block.inner = op.matmul(block.normed, block.up);
  if (attends) {
    const Name peak = op("amax({}, dims=[1], keepdim=true)", block.inner);
    const Name weights = op("exp({})", op("sub({}, {})", block.inner, peak));
    block.active = op("div({}, {})", weights, op("sum({}, dims=[1], keepdim=true)", weights));
  } else {
    block.gate = op("sigmoid({})", block.inner);
    block.active = op("mul({}, {})", block.inner, block.gate);
  }
  block.result = op("add({}, {})", x, op.matmul(block.active, block.down));
  return block;
}

// Makes the parameters' gradients outputs, and returns that of the block's input.
Name backward(Writer& op, const Block& block, const Name& gradient) {
  op.output(op.matmul(op.transposed(block.active), gradient));
  const Name active = op.matmul(gradient, op.transposed(block.down));
  Name inner;
  if (block.attends) {
    const Name along = op("sum({}, dims=[1], keepdim=true)", op("mul({}, {})", active, block.active));
    inner = op("mul({}, {})", op("sub({}, {})", active, along), block.active);
  } else {
    const Name slope = op("fma({}, {}, {})", op("sub(1, {})", block.gate), block.active, block.gate);
    inner = op("mul({}, {})", active, slope);
  }
  op.output(op.matmul(op.transposed(block.normed), inner));
  const Name normed = op("cast({}, f32)", op.matmul(inner, op.transposed(block.up)));
  op.output(op("sum({}, dims=[0])", op("mul({}, {})", normed, block.unit)));
  const Name unit = op("mul({}, {})", normed, block.gain);
  const Name centred = op("sub({}, {})", unit, op("mean({}, dims=[1], keepdim=true)", unit));
  const Name along = op("mean({}, dims=[1], keepdim=true)", op("mul({}, {})", unit, block.unit));
  const Name across = op("sub({}, {})", centred, op("mul({}, {})", block.unit, along));
  return op("add({}, {})", gradient, op("cast({}, bf16)", op("mul({}, {})", across, block.scale)));
}

Name forward_stack(Writer& op, int64_t operations, std::vector<Block>& blocks) {
  Name x = op.input("bf16[1024, 768]");
  while (op.operations() < operations) x = blocks.emplace_back(forward(op, x, blocks.size() % 2 == 0)).result;
  return x;
}

Graph transformer(int64_t operations) {
  Writer op;
  std::vector<Block> blocks;
  op.output(forward_stack(op, operations, blocks));
  return op.finish();
}

Graph transformer_training(int64_t operations) {
  Writer op;
  std::vector<Block> blocks;
  // The gradient is about four sevenths of the work.
  Name gradient = forward_stack(op, operations * 3 / 7, blocks);
  for (auto block = blocks.rbegin(); block != blocks.rend(); ++block) gradient = backward(op, *block, gradient);
  op.output(gradient);
  return op.finish();
}

// Adagrad with its step counters on the host, over parameters that all differ in size.
Graph optimizer(int64_t operations) {
  Writer op;
  while (op.operations() < operations) {
    const std::string type = fmt::format("f32[{}]", 1000 + op.operations());
    const Name parameter = op.input(type);
    const Name gradient = op.input(type);
    const Name history = op.input(type);
    const Name step = op("input(f32[], cpu)");
    const Name rate = op("div(0.01, {})", op("add({}, 1)", op("mul({}, 0.001)", step)));
    const Name total = op("add({}, {})", history, op("mul({0}, {0})", gradient));
    const Name root = op("add({}, 1e-10)", op("sqrt({})", total));
    const Name update = op("div({}, {})", op("mul({}, {})", gradient, rate), root);
    op("store({}, {})", parameter, op("sub({}, {})", parameter, update));
    op("store({}, {})", history, total);
    op("store({}, {})", step, op("add({}, 1)", step));
  }
  return op.finish();
}

}  // namespace

std::span<const Family> families() {
  static constexpr std::array<Family, 7> kFamilies = {{{"chain", chain},
                                                       {"fan_out", fan_out},
                                                       {"diamonds", diamonds},
                                                       {"skips", skips},
                                                       {"transformer", transformer},
                                                       {"transformer_training", transformer_training},
                                                       {"optimizer", optimizer}}};
  return kFamilies;
}

}  // namespace fuser::bench
