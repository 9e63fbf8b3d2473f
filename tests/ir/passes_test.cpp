#include <random>

#include "diagnose/inputs.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "ir/specialize.h"
#include "ir/text.h"
#include "tests/support/random_graph.h"
#include "tests/support/testing.h"

// Extents, layouts, specialization and simplification.

namespace fuser::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> guards_of(const Symbols& symbols) {
  std::vector<std::string> texts;
  for (const Guard& guard : symbols.guards()) texts.push_back(guard.text());
  return texts;
}

TEST(Extents, EqualPolynomialsAreEqual) {
  Symbols symbols;
  const Extent n = symbols.declare("N", 6, true);
  const Extent m = symbols.declare("M", 6, true);
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ(n + 2 - n, Extent(2));
  EXPECT_NE(n, m);
  EXPECT_EQ(exact_div(n * n - 1, n + 1), n - 1);
  EXPECT_EQ(exact_div(n, 2), std::nullopt);
  EXPECT_EQ((floor_div(n + 1, 4) * 2 - m).text(), "2 * ((N + 1) // 4) - M");
  EXPECT_THAT(guards_of(symbols), ElementsAre());
}

TEST(Extents, DecisionsLeaveGuards) {
  Symbols symbols;
  const Extent n = symbols.declare("N", 8, true);
  EXPECT_FALSE(assume_equal(n, 7));
  EXPECT_FALSE(assume_multiple(n, 3));
  EXPECT_THAT(guards_of(symbols), ElementsAre());
  EXPECT_FALSE(equal(n, 1));
  EXPECT_FALSE(equal(n, 1));
  EXPECT_TRUE(less(n, 100));
  EXPECT_FALSE(less(n, 2));
  EXPECT_THAT(guards_of(symbols), ElementsAre("N - 1 != 0", "-N + 99 >= 0", "N - 2 >= 0"));
  EXPECT_TRUE(assume_multiple(n, 4));
  const Guard& multiple = symbols.guards().back();
  EXPECT_TRUE(multiple.holds(substitute(multiple.extent, std::array{Extent(12)}).hint()));
  EXPECT_FALSE(multiple.holds(substitute(multiple.extent, std::array{Extent(14)}).hint()));
}

TEST(Extents, FormulasAgreeWithArithmetic) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    Symbols symbols;
    std::vector<Extent> formulas = {symbols.declare("N", 12, true), symbols.declare("M", 5, true), 3, -2};
    std::vector<Extent> values = {7, 30, 3, -2};
    for (int step = 0; step < 5; ++step) {
      const size_t a = random() % values.size();
      const size_t b = random() % values.size();
      const auto choice = random() % 4;
      if (choice == 3 && (values[b] == 0 || formulas[b].hint() == 0)) continue;
      for (auto* list : {&formulas, &values}) {
        const Extent x = (*list)[a];
        const Extent y = (*list)[b];
        list->push_back(choice == 0 ? x + y : choice == 1 ? x - y : choice == 2 ? x * y : floor_div(x, y));
      }
      EXPECT_EQ(substitute(formulas.back(), std::span(values).first(2)).hint(), values.back().hint())
          << formulas.back().text();
    }
  }
}

std::string layout_of(const char* operation) {
  const Graph graph =
      parse_graph(fmt::format("dim N = 4\nx = input(f32[N, 6], cuda:0)\n"
                              "t = permute(x, dims=[1, 0])\ny = {}",
                              operation));
  const Layout& layout = graph[*graph.find("y")].layout;
  return fmt::format("{} {} + {}", graph[layout.base].name, list_text(layout.strides), layout.offset.text());
}

TEST(Layouts, ViewsShareMemoryWhereStridesAllow) {
  EXPECT_EQ(layout_of("reshape(x, shape=[2 * N, 3])"), "x [3, 1] + 0");
  EXPECT_EQ(layout_of("reshape(t, shape=[2, 3, N])"), "x [3, 1, 6] + 0");
  EXPECT_EQ(layout_of("slice(t, dim=1, start=-3, step=2)"), "x [1, 12] + 6 * N - 18");
  EXPECT_EQ(layout_of("expand(x, shape=[2, N, 6])"), "x [0, 6, 1] + 0");
  EXPECT_EQ(layout_of("reshape(t, shape=[-1])"), "y [1] + 0");
  EXPECT_EQ(layout_of("flip(x, dims=[0])"), "y [6, 1] + 0");
}

TEST(Layouts, ResultsFollowTheirOperandUnlessTold) {
  EXPECT_EQ(layout_of("neg(t)"), "y [1, 6] + 0");
  EXPECT_EQ(layout_of("copy(t, strides=[N, 1])"), "y [N, 1] + 0");
  EXPECT_EQ(layout_of("cat(t, t, dim=0)"), "y [N, 1] + 0");
}

TEST(Layouts, AViewsStridesReachTheElementsThatItEvaluatesTo) {
  int views = 0;
  for (uint64_t seed : random_seeds(150)) {
    Graph graph = parse_graph(random_graph_text(seed));
    const size_t first = graph.outputs().size();
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!graph.is_view(id) || graph[id].type.elements().hint() == 0) continue;
      graph.add_output(id);
      graph.add_output(graph.base(id));
    }
    if (graph.outputs().size() == first) continue;
    const std::vector<Tensor> outputs = evaluate(graph, generate_inputs(graph, seed)).outputs;
    for (size_t position = first; position < outputs.size(); position += 2, ++views) {
      const Layout& layout = graph[graph.outputs()[position]].layout;
      const Tensor& base = outputs[position + 1];
      Tensor view = Tensor::allocate(base.dtype, base.sizes, hints_of(graph[layout.base].layout.strides));
      copy_elements(base, view);
      view.sizes = outputs[position].sizes;
      view.strides = hints_of(layout.strides);
      view.data += layout.offset.hint() * size_of(view.dtype);
      EXPECT_TRUE(bits_of(view) == bits_of(outputs[position])) << graph_text(graph);
    }
  }
  EXPECT_GT(views, 0);
}

TEST(Specialize, TypesTheGraphAgain) {
  const Graph graph = parse_graph("dim N = 4\nx = input(f32[N, 3], cpu)\ny = reshape(x, shape=[2, -1])", "g.fuse");
  Binding binding = usual_binding(graph);
  set_dim(graph, binding, "N", 10);
  EXPECT_EQ(specialize(graph, binding)[1].type.text(), "f32[2, 15]");
  binding.strides = {{1, 10}};
  EXPECT_EQ(list_text(specialize(graph, binding, true)[0].layout.strides), "[1, N]");
  EXPECT_THAT(error_of([&] { specialize(graph, {{5}}); }), HasSubstr("g.fuse:3:5: x (f32[5, 3]) cannot take"));
  EXPECT_EQ(error_of([&] { set_dim(graph, binding, "M", 1); }), "the graph has no dim named 'M'");
}

TEST(Simplify, DropsDeadRepeatedAndIdleOperations) {
  const Graph graph = parse_graph(R"(x = input(f32[4], cuda:0)
none = input(f32[0], cuda:0)
dead = exp(x)
same = cast(x, f32)
a = sin(same)
b = sin(x)
zero = sum(none)
y = fma(a, b, zero)
output(y))");
  EXPECT_EQ(graph_text(simplify(graph)), R"(x = input(f32[4], cuda:0)
none = input(f32[0], cuda:0)
a = sin(x)
zero = full(f32[], cuda:0, value=0, strides=[])
y = fma(a, a, zero)
output(y)
)");
}

TEST(Simplify, ARepeatIsOneWithTheSameLayoutHoweverThatIsWritten) {
  const Graph graph = simplify(parse_graph(R"(x = input(f32[4, 8], cuda:0)
a = sin(x)
same = sin(x, strides=[8, 1])
turned = sin(x, strides=[1, 4])
y = fma(a, same, turned)
output(y))"));
  EXPECT_FALSE(graph.find("same"));
  EXPECT_TRUE(graph.find("turned"));
}

TEST(Simplify, SharesALibrarysOperandUnlessAnOutputCouldBeAViewOfIt) {
  const std::string calls = R"(x = input(f32[4, 8], cuda:0)
turned = permute(x, dims=[1, 0])
back = permute(turned, dims=[1, 0])
a = sin(x)
b = sin(back)
p = extern("f", a, result=f32[4, 8])
q = extern("f", b, result=f32[4, 8])
)";
  EXPECT_FALSE(simplify(parse_graph(calls + "y = add(p, q)\noutput(y)")).find("b"));
  EXPECT_TRUE(simplify(parse_graph(calls + "output(p, q)")).find("b"));
}

TEST(Simplify, BuildsAVeryWideCatFromNarrowOnes) {
  std::string text = "a = input(i64[1], cpu)\nb = input(f16[2], cpu)\nc = input(f32[3], cpu)\ny = cat(";
  for (int part = 0; part < 3000; ++part) text += "a, b, ";
  const Graph graph = parse_graph(text + "c, dim=0)\noutput(y)");
  const Graph simple = simplify(graph);
  for (NodeId id = 0; id < simple.size(); ++id) EXPECT_LE(simple[id].operands.size(), 32);
  const std::vector<Tensor> inputs = {tensor_of(DType::kI64, {1}, {4097}), tensor_of(DType::kF16, {2}, {1, 2}),
                                      tensor_of(DType::kF32, {3}, {3, 4, 5})};
  EXPECT_EQ(bits_of(evaluate(simple, inputs).outputs[0]), bits_of(evaluate(graph, inputs).outputs[0]));
}

TEST(Simplify, CopiesWhatAStoreWouldOverwrite) {
  const Graph graph = parse_graph("a = input(f32[4], cpu)\nb = input(f32[4], cpu)\nstore(a, b)\nstore(b, a)");
  EXPECT_THAT(graph_text(simplify(graph)), HasSubstr("b_before = copy(b)\nstore(a, b_before)\na_before = copy(a)"));
}

TEST(Simplify, KeepsEveryBitOfRandomGraphs) {
  for (uint64_t seed : random_seeds(200)) {
    const Graph declared = parse_graph(random_graph_text(seed));
    const Graph graph = specialize(declared, usual_binding(declared));
    const std::vector<Tensor> inputs = generate_inputs(graph, seed);
    auto bits = [&](const Graph& version) {
      const Evaluation results = evaluate(version, inputs);
      std::vector<std::string> all;
      for (const auto& tensors : {results.outputs, results.inputs}) {
        // NaNs may differ in their payload and sign.
        for (const Tensor& tensor : tensors) {
          const Tensor copy = tensor.clone();
          for (int64_t flat = 0, count = copy.elements(); flat < count; ++flat) {
            if (std::isnan(copy.get(flat).real)) copy.set(flat, {.real = NAN});
          }
          all.push_back(bits_of(copy));
        }
      }
      return all;
    };
    EXPECT_TRUE(bits(graph) == bits(simplify(graph))) << graph_text(graph);
  }
}

}  // namespace
}  // namespace fuser::test
