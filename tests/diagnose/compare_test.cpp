#include "diagnose/compare.h"

#include <cmath>

#include "diagnose/inputs.h"
#include "ir/text.h"
#include "tests/support/random_graph.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// A graph, its inputs, and correct results for a test to spoil.
struct Trial {
  explicit Trial(const std::string& text)
      : graph(parse_graph(text, "g.fuse")), inputs(generate_inputs(graph, 1)), results(evaluate(graph, inputs)) {}

  Comparison compare() const { return compare_with_reference(graph, inputs, results); }
  const Tensor& output() const { return results.outputs.front(); }

  Graph graph;
  std::vector<Tensor> inputs;
  Evaluation results;
};

// Adds up the first `count` elements in one loop, with a running total of the given type.
Element plain_sum(const Tensor& tensor, int64_t count, DType accumulator) {
  Element total;
  for (int64_t flat = count; flat-- > 0;) total = convert(total.real + tensor.get(flat).real, accumulator);
  return total;
}

TEST(Compare, NamesTheValueTheWorstElementAndTheError) {
  const Trial trial("x = input(f32[2, 3], cuda:0, range=[2, 2])\ny = add(x, 1)\noutput(y)");
  EXPECT_EQ(trial.compare().text(), "check passed: 6 elements match the reference");
  trial.output().set(1, {.real = 3.25});
  trial.output().set(5, {.real = 2.5});
  EXPECT_EQ(trial.compare().text(),
            "check failed:\n  y (g.fuse:2): 2 of 6 elements are wrong; the worst, at [1, 2], is 2.5 and should be 3 "
            "(error 0.5; rounding allows 3 to 3)");
}

TEST(Compare, CatchesADroppedTailAmongMuchLargerElements) {
  const Trial trial("x = input(bf16[20001], cuda:0, range=[-30, 30])\ny = exp(x)\noutput(y)");
  trial.output().set(20000, {});
  EXPECT_THAT(trial.compare().mismatches,
              ElementsAre(HasSubstr("1 of 20001 elements are wrong; the worst, at [20000]")));
}

TEST(Compare, CatchesSwappedStrides) {
  Trial trial("x = input(f16[16, 16], cuda:0)\ny = tanh(x)\noutput(y)");
  std::ranges::reverse(trial.results.outputs.front().strides);
  EXPECT_FALSE(trial.compare().passed());
}

TEST(Compare, AllowsASumInAnotherOrderButNotAShortOne) {
  for (const char* range : {"", ", range=[1, 2]", ", range=[0.1, 0.1]"}) {
    const Trial trial(fmt::format("x = input(f32[4097], cuda:0{})\ny = sum(x)\noutput(y)", range));
    trial.output().set(0, plain_sum(trial.inputs[0], 4097, DType::kF32));
    EXPECT_TRUE(trial.compare().passed()) << trial.compare().text();
    trial.output().set(0, plain_sum(trial.inputs[0], 4096, DType::kF32));
    EXPECT_FALSE(trial.compare().passed()) << range;
  }
}

TEST(Compare, CatchesANarrowAccumulator) {
  const Trial trial("x = input(f16[2000], cuda:0)\ny = sum(x)\noutput(y)");
  trial.output().set(0, plain_sum(trial.inputs[0], 2000, DType::kF16));
  EXPECT_FALSE(trial.compare().passed());
}

TEST(Compare, CatchesAVarianceThatIsUnstableFarFromZero) {
  const Trial trial("x = input(f32[1000], cuda:0, range=[10000, 10004])\ny = var(x, correction=0)\noutput(y)");
  EXPECT_TRUE(trial.compare().passed());
  const Graph naive = parse_graph(
      "x = input(f32[1000], cuda:0)\ns = mul(x, x)\na = mean(s)\nm = mean(x)\nb = mul(m, m)\ny = sub(a, b)\noutput(y)");
  EXPECT_FALSE(compare_with_reference(trial.graph, trial.inputs, evaluate(naive, trial.inputs)).passed());
}

TEST(Compare, AllowsASkippedRoundingButNotASkippedCast) {
  const std::string start = "x = input(bf16[], cuda:0, range=[256, 256])\ny = add(x, 1)\n";
  const Trial fused(start + "z = sub(y, x)\noutput(z)");
  fused.output().set(0, {.real = 1});
  EXPECT_TRUE(fused.compare().passed());
  const Trial cast(start + "c = cast(y, bf16)\nz = sub(c, x)\noutput(z)");
  cast.output().set(0, {.real = 1});
  EXPECT_FALSE(cast.compare().passed());
}

TEST(Compare, IntegersAreExact) {
  const Trial trial("x = input(i64[3], cuda:0)\ny = add(x, 4611686018427387904)\noutput(y)");
  trial.output().set(0, {.integer = trial.output().get(0).integer + 1});
  EXPECT_FALSE(trial.compare().passed());
}

TEST(Compare, NanAndInfinityMustBeInTheSamePlaces) {
  for (const char* value : {"-1", "0", "2"}) {
    const Trial trial(fmt::format("x = input(f32[], cuda:0, range=[{0}, {0}])\ny = log(x)\noutput(y)", value));
    const std::string right = element_text(trial.output().get(0), DType::kF32);
    for (double other : {NAN, -INFINITY, INFINITY, -3e38F}) {
      trial.output().set(0, {.real = other});
      EXPECT_EQ(trial.compare().passed(), element_text({.real = other}, DType::kF32) == right) << value << " " << other;
    }
  }
}

TEST(Compare, JudgesStoredAndUntouchedInputs) {
  Trial trial("a = input(f32[4], cuda:0)\nb = input(f32[4], cuda:0)\ny = add(a, b)\nstore(a, y)");
  std::swap(trial.results.inputs[0], trial.results.inputs[1]);
  EXPECT_THAT(trial.compare().mismatches, ElementsAre(HasSubstr("a (g.fuse:1)"), HasSubstr("b (g.fuse:2)")));
  trial.results.inputs[0] = Tensor::allocate(DType::kF16, {4});
  EXPECT_EQ(trial.compare().mismatches.front(), "a is f16[4], and should be f32[4]");
}

// The unfused run rounds everywhere, and the wide one nowhere. A fused one lies between.
TEST(Compare, RaisesNoFalseAlarmAndJudgesNearlyEveryElement) {
  int64_t elements = 0;
  int64_t undecided = 0;
  for (uint64_t seed : random_seeds(300)) {
    const std::string text = random_graph_text(seed, seed % 30 == 0);
    Trial trial(text);
    const Comparison unfused = trial.compare();
    EXPECT_TRUE(unfused.passed()) << seed << unfused.text() << "\n" << text;
    elements += unfused.elements;
    undecided += unfused.undecided;

    const Evaluation wide = evaluate(trial.graph, trial.inputs, true);
    for (size_t position = 0; position < wide.outputs.size(); ++position) {
      Tensor& output = trial.results.outputs[position];
      output = Tensor::allocate(output.dtype, output.sizes);
      for (int64_t flat = 0, count = output.elements(); flat < count; ++flat)
        output.set(flat, wide.outputs[position].get(flat));
    }
    const Comparison unrounded = trial.compare();
    EXPECT_TRUE(unrounded.passed()) << seed << unrounded.text() << "\n" << text;
  }
  EXPECT_LT(undecided, elements / 20);
}

}  // namespace
}  // namespace fuser::test
