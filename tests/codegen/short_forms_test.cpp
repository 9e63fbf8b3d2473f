#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "codegen/source.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "runtime/host_call.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

constexpr int kCodes = 1 << 16;

// Each function of every value `x` of a 16-bit type, and of values closer to 1 than that type has.
Graph functions_of(DType type) {
  std::string text = fmt::format(
      "codes = input({}[{}], cuda:0)\nx = cast(codes, f32)\nsmall = mul(x, {})\n"
      "near = add(small, 1)\nturned = flip(x, dims=[0])\nothers = flip(codes, dims=[0])\n",
      name_of(type), kCodes, 1.0 / 4096);
  std::vector<std::string> outputs;
  for (const char* call : {"exp(x)",         "expm1(x)",        "log(x)",
                           "log(near)",      "log2(x)",         "log2(near)",
                           "log10(x)",       "log1p(x)",        "sigmoid(x)",
                           "tanh(x)",        "erf(x)",          "sqrt(x)",
                           "reciprocal(x)",  "div(x, turned)",  "pow(codes, 3.3)",
                           "pow(codes, -5)", "pow(codes, 0)",   "pow(codes, 60)",
                           "pow(1, codes)",  "pow(0.7, codes)", "pow(codes, others)"}) {
    text += fmt::format("wide{0} = {1}\ny{0} = cast(wide{0}, {2})\n", outputs.size(), call, name_of(type));
    outputs.push_back(fmt::format("y{}", outputs.size()));
  }
  return parse_graph(fmt::format("{}output({})", text, fmt::join(outputs, ", ")));
}

class ShortForms : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (executor_ == Executor::kCuda && !has_gpu()) GTEST_SKIP() << "there is no GPU";
  }

  const Executor executor_ = find_executor(GetParam());
};

TEST_P(ShortForms, AreWithinOneStepOfTheReferenceForEveryNarrowFloat) {
  auto codes = [](const Tensor& tensor) { return std::span(reinterpret_cast<uint16_t*>(tensor.data), kCodes); };
  for (DType type : {DType::kF16, DType::kBF16}) {
    const Graph graph = functions_of(type);
    const std::vector<Tensor> inputs = {Tensor::allocate(type, {kCodes})};
    std::iota(codes(inputs[0]).begin(), codes(inputs[0]).end(), 0);
    Program program(graph, {.executor = executor_});
    const Evaluation found = run_on_host_tensors(program, inputs, {});
    const Evaluation wanted = evaluate(graph, inputs);
    for (size_t output = 0; output < found.outputs.size(); ++output) {
      const Tensor& ours = found.outputs[output];
      const Tensor& right = wanted.outputs[output];
      for (int code = 0; code < kCodes; ++code) {
        const bool agrees = std::isnan(right.as_double(code)) ? std::isnan(ours.as_double(code))
                                                              : std::abs(codes(ours)[code] - codes(right)[code]) <= 1;
        ASSERT_TRUE(agrees) << name_of(type) << " y" << output << " of " << inputs[0].as_double(code) << " is "
                            << ours.as_double(code) << ", not " << right.as_double(code);
      }
    }
  }
}

TEST_P(ShortForms, KeepTheTiesOfAQuotientByAPowerOfTwo) {
  const Graph graph = parse_graph(R"(
    ties = input(f32[2, 1], cuda:0)
    steps = arange(f32[120], cuda:0)
    exponent = sub(steps, 60)
    exact = exp2(exponent)
    x = mul(ties, exact)
    narrow = cast(exponent, bf16)
    scale = pow(2, narrow)
    scaled = div(x, scale)
    y = cast(scaled, f8e4m3)
    output(y))");
  const std::vector<Tensor> inputs = {tensor_of(DType::kF32, {2, 1}, {1.0625, 1.1875})};
  Program program(graph, {.executor = executor_});
  EXPECT_EQ(values_of(run_on_host_tensors(program, inputs, {}).outputs[0]),
            values_of(evaluate(graph, inputs).outputs[0]));
}

TEST(LongForms, GiveAnglesAndWidePowers) {
  for (const char* calls : {"a = exp(x)\nb = cos(a)", "a = log(x)\nb = sin(a)", "a = pow(0.9999, x)\nb = sub(1, a)"}) {
    const Graph graph = parse_graph(fmt::format("x = input(f32[64], cuda:0)\n{}\ny = cast(b, f16)\noutput(y)", calls));
    const Schedule schedule = make_schedule(graph, find_gpu("h100"));
    EXPECT_THAT(generate(schedule, schedule.steps[0]).launches[0].source,
                testing::Not(testing::HasSubstr("approximate_")));
  }
}

TEST_P(ShortForms, CastsToIntegersSaturate) {
  const Graph graph = parse_graph("x = input(f32[8], cuda:0)\na = cast(x, i32)\nb = cast(x, i64)\noutput(a, b)");
  const std::vector<Tensor> inputs = {tensor_of(DType::kF32, {8}, {-1.9, 2.9, 3e9, -3e9, 1e30, -INFINITY, NAN, -0.0})};
  Program program(graph, {.executor = executor_});
  const Evaluation found = run_on_host_tensors(program, inputs, {});
  for (int output = 0; output < 2; ++output)
    EXPECT_EQ(values_of(found.outputs[output]), values_of(evaluate(graph, inputs).outputs[output]));
}

INSTANTIATE_TEST_SUITE_P(On, ShortForms, testing::Values("emulator", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace fuser::test
