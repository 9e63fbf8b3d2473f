#include "ir/reference.h"

#include <cmath>
#include <limits>

#include "ir/text.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::NanSensitiveDoubleEq;
using testing::Pointwise;
using Values = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double rounded(double value, DType type) { return convert(value, type).real; }

TEST(NarrowFloats, EveryCodeSurvivesAndTiesGoToEven) {
  for (DType type : {DType::kF8E4M3, DType::kF8E5M2, DType::kF16, DType::kBF16}) {
    const uint32_t sign = 1U << (8 * size_of(type) - 1);
    for (uint32_t code = 0; code + 1 < sign; ++code) {
      const uint32_t next_code = code + 1;
      const uint32_t negative_code = code | sign;
      const double value = read_element(&code, type).real;
      const double next = read_element(&next_code, type).real;
      if (!std::isfinite(value)) continue;
      uint32_t written = 0;
      write_element(&written, type, {.real = -value});
      ASSERT_EQ(written, negative_code) << name_of(type);
      if (!std::isfinite(next)) continue;
      const auto middle = static_cast<float>((value + next) / 2);
      ASSERT_EQ(rounded(middle, type), code % 2 == 0 ? value : next) << name_of(type) << " " << code;
      ASSERT_EQ(rounded(std::nextafter(middle, 0.0F), type), value) << name_of(type) << " " << code;
      ASSERT_EQ(rounded(std::nextafter(middle, INFINITY), type), next) << name_of(type) << " " << code;
    }
  }
}

TEST(NarrowFloats, HaveTheStandardRanges) {
  EXPECT_EQ(rounded(65519, DType::kF16), 65504);
  EXPECT_EQ(rounded(65520, DType::kF16), kInf);
  EXPECT_EQ(rounded(6e-8, DType::kF16), std::ldexp(1, -24));
  EXPECT_EQ(rounded(3.14159, DType::kBF16), 3.140625);
  EXPECT_EQ(rounded(-3.4e38, DType::kBF16), -kInf);
  EXPECT_EQ(rounded(464, DType::kF8E4M3), 448);
  EXPECT_TRUE(std::isnan(rounded(465, DType::kF8E4M3)));
  EXPECT_EQ(rounded(0.002, DType::kF8E4M3), std::ldexp(1, -9));
  EXPECT_EQ(rounded(60000, DType::kF8E5M2), 57344);
  EXPECT_EQ(rounded(62000, DType::kF8E5M2), kInf);
  EXPECT_TRUE(std::isnan(rounded(kNan, DType::kBF16)));
}

// `y = operation` over an input `x` and, if there are values for it, an input `z`.
struct Case {
  const char* operation;
  const char* type;
  Values expected;
};

void expect_results(const Tensor& x, const Tensor& z, const std::vector<Case>& cases) {
  for (const auto& [operation, type, expected] : cases) {
    const Graph graph = parse_graph(fmt::format("x = input({}, cpu)\nz = input({}, cpu)\ny = {}\noutput(y)",
                                                x.type().text(), z.type().text(), operation));
    const Tensor y = evaluate(graph, std::array{x, z}).outputs.front();
    EXPECT_EQ(y.type().text(), type) << operation;
    EXPECT_THAT(values_of(y), Pointwise(NanSensitiveDoubleEq(), expected)) << operation;
  }
}

TEST(Reference, FloatsFollowPyTorch) {
  expect_results(tensor_of(DType::kF32, {5}, {-2.5, 0.5, 7, kInf, kNan}), tensor_of(DType::kF32, {5}, {2, 0, -2, 1, 1}),
                 {
                     {"div(x, z)", "f32[5]", {-1.25, kInf, -3.5, kInf, kNan}},
                     {"round(x)", "f32[5]", {-2, 0, 7, kInf, kNan}},
                     {"remainder(x, z)", "f32[5]", {1.5, kNan, -1, kNan, kNan}},
                     {"fmod(x, z)", "f32[5]", {-0.5, kNan, 1, kNan, kNan}},
                     {"floor_divide(x, z)", "f32[5]", {-2, kInf, -4, kNan, kNan}},
                     {"maximum(z, x)", "f32[5]", {2, 0.5, 7, kInf, kNan}},
                     {"relu(x)", "f32[5]", {0, 0.5, 7, kInf, kNan}},
                     {"sign(x)", "f32[5]", {-1, 1, 1, 1, 0}},
                     {"pow(x, 2)", "f32[5]", {6.25, 0.25, 49, kInf, kNan}},
                     {"ne(x, x)", "bool[5]", {0, 0, 0, 0, 1}},
                     {"logical_and(x, z)", "bool[5]", {1, 0, 1, 1, 1}},
                     {"cast(x, i32)", "i32[5]", {-2, 0, 7, 2147483647, 0}},
                     {"amin(x)", "f32[]", {kNan}},
                     {"argmax(x)", "i64[]", {4}},
                 });
}

TEST(Reference, IntegersWrapAndPromote) {
  expect_results(tensor_of(DType::kI8, {4}, {-128, -7, 7, 127}), tensor_of(DType::kU8, {4}, {1, 2, 0, 255}),
                 {
                     {"add(x, 1)", "i8[4]", {-127, -6, 8, -128}},
                     {"abs(x)", "i8[4]", {-128, 7, 7, 127}},
                     {"neg(z)", "u8[4]", {255, 254, 0, 1}},
                     {"add(x, z)", "i16[4]", {-127, -5, 7, 382}},
                     {"mul(x, 0.5)", "f32[4]", {-64, -3.5, 3.5, 63.5}},
                     {"floor_divide(x, z)", "i16[4]", {-128, -4, 0, 0}},
                     {"trunc_divide(x, 2)", "i8[4]", {-64, -3, 3, 63}},
                     {"remainder(x, -3)", "i8[4]", {-2, -1, -2, -2}},
                     {"bitwise_right_shift(x, 40)", "i8[4]", {-1, -1, 0, 0}},
                     {"bitwise_not(z)", "u8[4]", {254, 253, 255, 0}},
                     {"sum(z)", "i64[]", {258}},
                     {"all(z)", "bool[]", {0}},
                 });
}

TEST(Reference, ReductionsAndIndexMaps) {
  expect_results(tensor_of(DType::kF64, {2, 3}, {1, 5, 3, 4, 2, 4}), tensor_of(DType::kI64, {2, 2}, {2, 0, 1, 1}),
                 {
                     {"sum(x, dims=[0])", "f64[3]", {5, 7, 7}},
                     {"cumsum(x, dim=1)", "f64[2, 3]", {1, 6, 9, 4, 6, 10}},
                     {"cumprod(x, dim=-2)", "f64[2, 3]", {1, 5, 3, 4, 10, 12}},
                     {"prod(x, dims=[-1], keepdim=true)", "f64[2, 1]", {15, 32}},
                     {"mean(x, dims=[0])", "f64[3]", {2.5, 3.5, 3.5}},
                     {"var(x, dims=[0])", "f64[3]", {4.5, 4.5, 0.5}},
                     {"var(x, dims=[0], correction=0)", "f64[3]", {2.25, 2.25, 0.25}},
                     {"argmax(x, dims=[1])", "i64[2]", {1, 0}},
                     {"argmin(x)", "i64[]", {0}},
                     {"permute(x, dims=[1, 0])", "f64[3, 2]", {1, 4, 5, 2, 3, 4}},
                     {"reshape(x, shape=[-1, 2])", "f64[3, 2]", {1, 5, 3, 4, 2, 4}},
                     {"expand(z, shape=[2, -1, 2])", "i64[2, 2, 2]", {2, 0, 1, 1, 2, 0, 1, 1}},
                     {"slice(x, dim=1, start=-9, stop=9, step=2)", "f64[2, 2]", {1, 3, 4, 4}},
                     {"flip(x, dims=[1])", "f64[2, 3]", {3, 5, 1, 4, 2, 4}},
                     {"pad(x, low=[0, 1], high=[-1, 0], value=9)", "f64[1, 4]", {9, 1, 5, 3}},
                     {"cat(z, x, dim=1)", "f64[2, 5]", {2, 0, 1, 5, 3, 1, 1, 4, 2, 4}},
                     {"gather(x, z, dim=1)", "f64[2, 2]", {3, 1, 2, 2}},
                     {"arange(i16[3], cpu)", "i16[3]", {0, 1, 2}},
                 });
}

TEST(Reference, ScattersGoInOrder) {
  expect_results(tensor_of(DType::kF32, {4}, {1, 2, 4, 8}), tensor_of(DType::kI64, {4}, {2, 0, 2, 2}),
                 {
                     {"scatter(x, z, x, dim=0)", "f32[4]", {2, 2, 8, 8}},
                     {"scatter_add(x, z, x, dim=0)", "f32[4]", {3, 2, 17, 8}},
                 });
}

// The first of Random123's known answers for Philox4x32-10.
TEST(Reference, PhiloxGivesTheKnownAnswer) {
  expect_results(tensor_of(DType::kI64, {1}, {0}), tensor_of(DType::kI64, {4}, {0, 1, 2, 3}),
                 {{"philox(x, z)", "i64[4]", {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}});
}

TEST(Reference, BitsAreThoseOfAnF32) {
  expect_results(tensor_of(DType::kBF16, {2}, {1, -2}), tensor_of(DType::kI64, {2}, {0x3f000000, 0xc0400000}),
                 {{"to_bits(x)", "i32[2]", {0x3f800000, -0x40000000}}, {"from_bits(z)", "f32[2]", {0.5, -3}}});
}

TEST(Reference, ReductionsOfNothingGiveTheirIdentity) {
  const Tensor empty = tensor_of(DType::kF32, {0, 2}, {});
  expect_results(empty, empty,
                 {
                     {"sum(x, dims=[0])", "f32[2]", {0, 0}},
                     {"prod(x)", "f32[]", {1}},
                     {"mean(x)", "f32[]", {kNan}},
                     {"all(x)", "bool[]", {1}},
                     {"amax(x, dims=[1])", "f32[0]", {}},
                 });
}

TEST(Reference, AStoreComesAfterEveryRead) {
  const Graph graph = parse_graph("x = input(f32[2], cpu)\ny = neg(x)\nstore(x, y)\nz = add(x, 1)\noutput(z)");
  const Tensor x = tensor_of(DType::kF32, {2}, {1, 2});
  const Evaluation results = evaluate(graph, std::array{x});
  EXPECT_THAT(values_of(results.outputs[0]), ElementsAre(2, 3));
  EXPECT_THAT(values_of(results.inputs[0]), ElementsAre(-1, -2));
  EXPECT_THAT(values_of(x), ElementsAre(1, 2));
}

TEST(Reference, WideEvaluationRoundsOnlyAtCasts) {
  const Graph graph = parse_graph("x = input(bf16[], cpu)\ny = add(x, 1)\nz = cast(y, f8e4m3)\noutput(y, z)");
  const std::array inputs = {tensor_of(DType::kBF16, {}, {256})};
  EXPECT_THAT(values_of(evaluate(graph, inputs).outputs[0]), ElementsAre(256));
  EXPECT_THAT(values_of(evaluate(graph, inputs, true).outputs[0]), ElementsAre(257));
  EXPECT_THAT(values_of(evaluate(graph, inputs, true).outputs[1]), ElementsAre(256));
}

TEST(Reference, KnowsOneLibraryCall) {
  const std::array inputs = {tensor_of(DType::kF32, {2, 2}, {1, 2, 3, 4})};
  auto call = [&](const char* target) {
    const char* text = "x = input(f32[2, 2], cpu)\ny = extern(\"{}\", x, x, result=f32[2, 2])\noutput(y)";
    return evaluate(parse_graph(fmt::format(fmt::runtime(text), target)), inputs).outputs[0];
  };
  EXPECT_THAT(values_of(call("aten.mm.default")), ElementsAre(7, 10, 15, 22));
  EXPECT_THAT(error_of([&] { call("aten.bmm.default"); }), HasSubstr(":2:5: only PyTorch can run"));
}

TEST(Reference, RefusesAnIndexOutOfRange) {
  const Graph graph = parse_graph("i = input(i64[2], cpu)\ny = gather(i, i, dim=0)\noutput(y)");
  const std::array inputs = {tensor_of(DType::kI64, {2}, {0, 2})};
  EXPECT_THAT(error_of([&] { evaluate(graph, inputs); }), HasSubstr(":2:5: index 2 is out of range in y"));
}

}  // namespace
}  // namespace fuser::test
