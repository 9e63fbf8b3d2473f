#include <fmt/core.h>

#include "codegen/source.h"
#include "ir/files.h"
#include "ir/specialize.h"
#include "ir/text.h"
#include "logging/log.h"
#include "scheduler/plan.h"
#include "scheduler/summary.h"
#include "tests/support/random_graph.h"
#include "tests/support/scheduling.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::MatchesRegex;
using testing::SizeIs;
using testing::StartsWith;
using testing::UnorderedElementsAre;

Schedule example(const std::string& name) {
  return schedule_from(read_file(repository_path("examples/" + name + ".fuse")));
}

int64_t bytes_of(const Schedule& schedule) {
  int64_t bytes = 0;
  for (const Step& step : schedule.steps) bytes += step.bytes;
  return bytes;
}

TEST(Fusion, AScanSharesAKernelWithReductionsAlongItsDim) {
  const std::string scan = kMatrix + "y = exp(x)\nz = cumsum(y, dim=1)\n";
  EXPECT_THAT(kernels_of(schedule_from(scan + "s = sum(y, dims=[1], keepdim=true)\nr = div(z, s)\noutput(r)")),
              ElementsAre("y z s r"));
  EXPECT_THAT(boundaries_of(schedule_from(scan + "s = sum(z, dims=[0])\noutput(s)")),
              ElementsAre("z -> s: reduction-axes"));
}

TEST(Fusion, StatisticsJoinAReaderOfOtherRowsOrOfAnotherLength) {
  const std::string norm = "x = input(f32[65536, 1024], cuda:0)\ns = var(x, dims=[1], keepdim=true)\ny = mul(x, s)\n";
  for (const char* reader : {"z = pad(y, low=[3, 0], high=[0, 0])", "z = pad(y, low=[0, 0], high=[0, 64])",
                             "a = slice(y, dim=1, stop=512)\nb = slice(y, dim=1, start=512)\nz = mul(a, b)"}) {
    const Schedule schedule = schedule_from(norm + reader + "\noutput(z)");
    ASSERT_THAT(schedule.steps, SizeIs(1)) << reader;
    EXPECT_THAT(schedule.steps[0].plans[0]->stages, SizeIs(1)) << reader;
  }
  // Only a kernel with the same rows can write them for others.
  EXPECT_THAT(kernels_of(schedule_from(norm + "z = pad(y, low=[0, 0], high=[0, 64])\noutput(z, s)")), SizeIs(1));
  EXPECT_THAT(boundaries_of(schedule_from(norm + "z = pad(y, low=[3, 0], high=[0, 0])\noutput(z, s)")),
              ElementsAre("s -> y: index-mismatch"));
}

TEST(Fusion, AReductionOverWindowsIsPointwiseWork) {
  auto passes = [](const std::string& dims) {
    const std::string text = "x = input(f32[4096, 2, 512, 2], cuda:0)\ny = mean(x, dims=" + dims + ")\noutput(y)";
    return schedule_from(text).steps[0].plans[0]->stages[0].work.passes;
  };
  EXPECT_EQ(passes("[1, 3]"), 0);
  EXPECT_EQ(passes("[3]"), 1);
}

TEST(Fusion, WindowsAreFoundBehindACopy) {
  const Schedule schedule = schedule_from(R"(
    x = input(f32[4096, 2, 512, 2], cuda:0)
    planes = permute(x, dims=[1, 3, 0, 2])
    stacked = reshape(planes, shape=[4, 4096, 512])
    y = mean(stacked, dims=[0])
    output(y))");
  ASSERT_THAT(schedule.steps, SizeIs(1));
  EXPECT_EQ(schedule.steps[0].plans[0]->stages[0].work.passes, 0);
}

TEST(Fusion, CodesArePackedInTheKernelThatFindsTheirScales) {
  auto bytes = [](const std::string& outputs) {
    return bytes_of(schedule_from(R"(
      x = input(bf16[4194304, 16], cuda:0)
      top = amax(x, dims=[1], keepdim=true)
      scale = mul(top, 0.125)
      scaled = div(x, scale)
      codes = cast(scaled, u8)
      even = slice(codes, dim=1, step=2)
      odd = slice(codes, dim=1, start=1, step=2)
      y = bitwise_or(even, odd)
      output()" + outputs + ")"));
  };
  EXPECT_EQ(bytes("y"), 4194304 * (32 + 8));
  EXPECT_EQ(bytes("y, scale"), 4194304 * (32 + 8 + 2));
  EXPECT_EQ(bytes("y, top"), 4194304 * (32 + 8 + 2));
  EXPECT_EQ(bytes("y, codes"), 4194304 * (32 + 8 + 2 * 16));
}

TEST(Fusion, AKernelWritesItsStatisticsSoThatAnotherCanRecompute) {
  const Schedule schedule = schedule_from(R"(
    x = input(bf16[8192, 4096], cuda:0)
    f = cast(x, f32)
    top = amax(f, dims=[1], keepdim=true)
    below = sub(f, top)
    power = exp(below)
    total = sum(power, dims=[1])
    shift = extern("f", total, result=f32[8192, 1])
    shifted = sub(below, shift)
    y = cast(shifted, bf16)
    output(y))");
  EXPECT_THAT(boundaries_of(schedule), Contains("top -> below: cycle"));
  EXPECT_LT(bytes_of(schedule), 1.01 * 3 * 2 * 8192 * 4096);
}

TEST(Fusion, AReductionThatASliceCutsOffACatIsNotComputed) {
  const std::string cut = R"(
    x = input(f32[4, 8, 16396, 64], cuda:0)
    position = argmax(x, dims=[1], keepdim=true)
    moved = sub(x, position)
    middle = mean(x, dims=[0], keepdim=true)
    y = sub(moved, middle)
    unused = sum(y, dims=[3], keepdim=true)
    longer = cat(y, unused, dim=3)
    kept = slice(longer, dim=3, stop=64)
    larger = maximum(kept, x)
  )";
  for (const char* rest : {"z = pad(larger, low=[0, 0, 0, 0], high=[0, 0, 0, 1])",
                           "s = var(larger, dims=[3], keepdim=true)\nc = cat(larger, s, dim=3)\nd = slice(c, dim=3, "
                           "stop=64)\nz = neg(d)"}) {
    EXPECT_THAT(kernels_of(schedule_from(cut + rest + "\noutput(z)")), Each(testing::Not(HasSubstr("unused")))) << rest;
  }
}

TEST(Fusion, ScalesOfRowsAndOfColumnsTakeNoLongerThanAKernelForEach) {
  auto us = [](const std::string& outputs) {
    const Schedule schedule = schedule_from(R"(
      x = input(bf16[512, 32, 128, 32], cuda:0)
      along = amax(x, dims=[3], keepdim=true)
      by_row = div(x, along)
      across = amax(x, dims=[1], keepdim=true)
      by_column = div(x, across, strides=[32, 1, 524288, 16384])
      output()" + outputs + ")");
    double total = 0;
    for (const Step& step : schedule.steps) total += step.predicted_us;
    return total;
  };
  EXPECT_LE(us("by_row, by_column"), 1.01 * (us("by_row") + us("by_column")));
}

TEST(Fusion, AKernelOfFewBlocksDoesNotRecomputeCostlyValues) {
  const Schedule schedule = schedule_from(R"(
    x = input(f32[6803, 8], cuda:0)
    y = atanh(x)
    rest = slice(y, dim=1, start=1)
    z = cumsum(rest, dim=0)
    output(y, z))");
  EXPECT_THAT(kernels_of(schedule), ElementsAre("y", EndsWith("z")));
}

TEST(Fusion, AMaskThatNearlyAlwaysHoldsIsNotTestedWhereTheLoadIsSafe) {
  auto is_masked = [](int length) {
    const Schedule schedule = schedule_from(
        kMatrix +
        fmt::format("y = slice(x, dim=1, stop={0})\nz = pad(y, low=[0, 0], high=[0, 1024 - {0}])\noutput(z)", length));
    const std::vector<Value>& values = schedule.steps[0].plans[0]->stages[0].body.values;
    return std::ranges::find(values, Value::Kind::kLoad, &Value::kind)->mask != kNoValue;
  };
  EXPECT_FALSE(is_masked(1001));
  EXPECT_TRUE(is_masked(101));
}

TEST(Fusion, ASumOverCoordinatesSharesAKernelWithTheNextReduction) {
  const Schedule schedule = schedule_from(R"(
    points = input(f32[65536, 1, 3], cuda:0)
    centres = input(f32[512, 3], cuda:0)
    apart = sub(points, centres)
    squares = mul(apart, apart)
    distances = sum(squares, dims=[2])
    nearest = argmin(distances, dims=[1])
    output(nearest))");
  ASSERT_THAT(schedule.steps, SizeIs(1));
  EXPECT_EQ(schedule.steps[0].bytes, 12 * (65536 + 512) + 8 * 65536);
}

TEST(Fusion, ASumOverEachSamplesTokensSharesAKernelWithTheirNorm) {
  const Schedule schedule = schedule_from(R"(
    x = input(bf16[32, 1024, 1152], cuda:0)
    m = mean(x, dims=[2], keepdim=true)
    y = sub(x, m)
    s = sum(y, dims=[1])
    output(y, s))");
  ASSERT_THAT(kernels_of(schedule), ElementsAre("m y s"));
  EXPECT_LT(schedule.steps[0].bytes, 1.05 * 4 * 32 * 1024 * 1152);
}

TEST(Fusion, SumsOverPixelsShareAPassWithASoftmaxOverChannels) {
  const Schedule schedule = schedule_from(R"(
    x = input(f32[8, 6, 262144], cuda:0)
    plain = sum(x, dims=[2])
    e = exp(x)
    total = sum(e, dims=[1], keepdim=true)
    p = div(e, total)
    s = sum(p, dims=[2])
    output(plain, s))");
  ASSERT_THAT(schedule.steps, SizeIs(1));
  EXPECT_LT(schedule.steps[0].bytes, 1.05 * 4 * 8 * 6 * 262144);
}

TEST(Fusion, ScalesOfSegmentsShareAPassWithTheNormOfTheirRow) {
  for (int length : {16, 32, 128}) {
    const Schedule schedule = schedule_from(fmt::format(R"(
      x = input(f32[8192, 7168], cuda:0)
      spread = var(x, dims=[1], keepdim=true)
      normal = div(x, spread)
      blocks = reshape(normal, shape=[8192, {}, {}])
      scale = amax(blocks, dims=[2], keepdim=true)
      scaled = div(blocks, scale)
      y = cast(scaled, f8e4m3)
      output(y, scale))",
                                                        7168 / length, length));
    ASSERT_THAT(schedule.steps, SizeIs(1));
    EXPECT_EQ(schedule.steps[0].bytes, 8192 * (5 * 7168 + 4 * 7168 / length));
  }
}

TEST(Fusion, AGatherStaysWithItsRowsAndNotWithTheSumOfThem) {
  const Schedule schedule = schedule_from(R"(
    x = input(f32[8, 21, 262144], cuda:0)
    labels = input(i64[8, 1, 262144], cuda:0, range=[0, 20])
    top = amax(x, dims=[1], keepdim=true)
    below = sub(x, top)
    power = exp(below)
    total = sum(power, dims=[1], keepdim=true)
    shift = log(total)
    logs = sub(below, shift)
    picked = gather(logs, labels, dim=1)
    loss = sum(picked)
    output(logs, loss))");
  EXPECT_THAT(kernels_of(schedule), ElementsAre(EndsWith("logs picked"), "loss"));
}

TEST(Fusion, AScatterOfOneElementIsNotChargedForItsFillAtThatOnePoint) {
  const Schedule schedule = schedule_from(R"(
    x = input(f32[1000000], cuda:0)
    place = input(i64[1], cuda:0)
    part = input(f32[1], cuda:0)
    y = scatter(x, place, part, dim=0)
    output(y))");
  EXPECT_LT(summarize(schedule.graph, *schedule.graph.find("y"), schedule.gpu).predicted_us,
            2 * schedule.steps[0].predicted_us);
}

TEST(Fusion, TheStepsOfARecurrenceThatAreStackedReadTheirInputOnce) {
  std::string text = "x = input(f32[64, 32, 4096], cuda:0)\nh0 = slice(x, dim=1, stop=1)\n";
  std::string parts = "h0";
  for (int step = 1; step < 32; ++step) {
    text += fmt::format("x{0} = slice(x, dim=1, start={0}, stop={1})\nh{0} = fma(h{2}, 0.5, x{0})\n", step, step + 1,
                        step - 1);
    parts += fmt::format(", h{}", step);
  }
  EXPECT_EQ(bytes_of(schedule_from(fmt::format("{}y = cat({}, dim=1)\noutput(y)", text, parts))),
            2 * 64 * 32 * 4096 * 4);
}

TEST(Fusion, TheComponentsOfAVectorAreLoadedAndStoredAsOneWord) {
  const Schedule schedule = schedule_from(R"(
    q = input(f32[1000000, 4], cuda:0)
    w = slice(q, dim=1, stop=1)
    x = slice(q, dim=1, start=1, stop=2)
    a = hypot(w, x)
    b = sin(a)
    c = tan(b)
    d = erf(c)
    y = cat(a, b, c, d, dim=1)
    output(y))");
  ASSERT_THAT(schedule.steps, SizeIs(1));
  const Stage& stage = schedule.steps[0].plans[0]->stages[0];
  EXPECT_EQ(std::ranges::count(stage.loads, 4, &Access::width), 2);
  ASSERT_THAT(stage.stores, SizeIs(1));
  EXPECT_EQ(stage.stores[0].access.width, 4);
}

TEST(Fusion, AButterflyIsNotRecomputedUntilItIsSlowerThanItsStages) {
  std::string text = "x0 = input(f32[65536, 256], cuda:0)\n";
  for (int stage = 0; stage < 8; ++stage) {
    text += fmt::format(R"(
      a{0} = slice(x{0}, dim=1, step=2)
      b{0} = slice(x{0}, dim=1, start=1, step=2)
      p{0} = add(a{0}, b{0})
      m{0} = sub(a{0}, b{0})
      x{1} = cat(p{0}, m{0}, dim=1))",
                        stage, stage + 1);
  }
  auto time_of = [&](const ScheduleOptions& options) {
    double total = 0;
    for (const Step& step : schedule_from(text + "\noutput(x8)", options).steps) total += step.predicted_us;
    return total;
  };
  EXPECT_LT(time_of({}), time_of({.fuse = false}) / 2);
}

TEST(Fusion, ShortKernelsDoNotComeBetweenALossAndItsGradient) {
  const Schedule schedule = schedule_from(R"(
    x = input(f32[4096, 32000], cuda:0)
    weights = input(f32[4096, 1], cuda:0)
    top = amax(x, dims=[1], keepdim=true)
    below = sub(x, top)
    power = exp(below)
    total = sum(power, dims=[1], keepdim=true)
    logged = log(total)
    log_p = sub(below, logged)
    losses = mul(logged, weights)
    all = sum(losses)
    count = sum(weights)
    loss = div(all, count)
    p = exp(log_p)
    gradient = div(p, count)
    output(loss, gradient))");
  EXPECT_LT(bytes_of(schedule), 1.01 * 2 * 4 * 4096 * 32000);
}

TEST(Fusion, ThePiecesOfCatsWithVaryingSizesFitInTheirLaunches) {
  std::string text = "dim N = 3\ndim H = 5\ndim W = 7\ndim C = 9\n";
  for (int cat = 0; cat < 3; ++cat) {
    std::string parts;
    for (int part = 120 * cat; part < 120 * (cat + 1); ++part) {
      text += fmt::format(
          "x{0} = input(f32[N, H, W, C], cuda:0)\np{0} = permute(x{0}, dims=[0, 3, 1, 2])\nf{0} = flip(p{0}, dims=[2, "
          "3])\n",
          part);
      parts += fmt::format("f{}, ", part);
    }
    text += fmt::format("y{} = cat({}dim=1)\n", cat, parts);
  }
  const Graph graph = parse_graph(text + "output(y0, y1, y2)");
  const Schedule schedule = make_schedule(specialize(graph, usual_binding(graph), true), find_gpu("h100"));
  for (const Step& step : schedule.steps)
    EXPECT_LE(generate(schedule, step).launches[0].arguments.size(), kMaxArgumentWords);
}

TEST(Fusion, ADiamondIsOneKernel) {
  const Schedule schedule = schedule_from(kMatrix + R"(
    top = exp(x)
    left = sin(top)
    right = cos(top)
    bottom = add(left, right)
    output(bottom))");
  EXPECT_THAT(kernels_of(schedule), ElementsAre("top left right bottom"));
  EXPECT_THAT(schedule.boundaries, IsEmpty());
  EXPECT_EQ(schedule.steps[0].bytes, 2 * 4 * 1024 * 1024);
}

TEST(Fusion, AChainIsCutByTheSizeOfItsCodeAndNotByItsLength) {
  auto chain = [](const std::string& operation, int length) {
    std::string text = "v0 = input(f32[1024, 1024], cuda:0)\n";
    for (int step = 0; step < length; ++step) text += fmt::format("v{} = {}(v{})\n", step + 1, operation, step);
    return schedule_from(text + fmt::format("output(v{})", length));
  };
  EXPECT_THAT(kernels_of(chain("neg", 600)), SizeIs(1));
  EXPECT_THAT(boundaries_of(chain("sin", 80)), ElementsAre(EndsWith("too-large")));
}

TEST(Fusion, ReadersOfOneTensorLoadItOnce) {
  const Schedule schedule =
      schedule_from(kMatrix + "a = sin(x)\nb = cos(x)\nc = exp(x)\nd = tanh(x)\noutput(a, b, c, d)");
  EXPECT_THAT(kernels_of(schedule), ElementsAre("a b c d"));
  EXPECT_EQ(schedule.steps[0].bytes, 5 * 4 * 1024 * 1024);
}

TEST(Fusion, ASoftmaxIsOneKernel) {
  EXPECT_THAT(kernels_of(schedule_from(kMatrix + R"(
    peak = amax(x, dims=[1], keepdim=true)
    shifted = sub(x, peak)
    weight = exp(shifted)
    total = sum(weight, dims=[1], keepdim=true)
    y = div(weight, total)
    output(y))")),
              ElementsAre("peak shifted weight total y"));
}

TEST(Fusion, AValueReadThroughASliceIsRecomputed) {
  const Schedule schedule = schedule_from(kMatrix + R"(
    scaled = mul(x, 2)
    left = slice(scaled, dim=1, stop=512)
    right = slice(scaled, dim=1, start=512)
    y = add(left, right)
    output(y))");
  EXPECT_THAT(kernels_of(schedule), ElementsAre("scaled left right y"));
}

TEST(Fusion, TheGradientOfASplitIsOneKernel) {
  const Schedule schedule = schedule_from(R"(
    both = input(bf16[8192, 4096], cuda:0)
    gradient = input(bf16[8192, 2048], cuda:0)
    gate = slice(both, dim=1, stop=2048)
    up = slice(both, dim=1, start=2048)
    open = sigmoid(gate)
    d_up = mul(gradient, open)
    scaled = mul(d_up, up)
    closed = sub(1, open)
    d_gate = mul(scaled, closed)
    d_both = cat(d_gate, d_up, dim=1)
    output(d_both))");
  EXPECT_THAT(kernels_of(schedule), SizeIs(1));
}

TEST(Fusion, IndependentKernelsShareALaunch) {
  const Schedule schedule = schedule_from(R"(
    p = input(f32[100], cuda:0)
    q = input(f32[7, 9], cuda:0)
    a = sin(p)
    b = cos(q)
    output(a, b))");
  EXPECT_THAT(kernels_of(schedule), ElementsAre("a b"));
  EXPECT_THAT(schedule.steps[0].plans, SizeIs(2));
}

TEST(Fusion, AFusionThatWouldBeSlowerIsRefusedWithBothPredictions) {
  const Schedule schedule = schedule_from(R"(
    x = input(bf16[8192, 4096], cuda:0)
    w = input(f32[4096], cuda:0)
    power = pow(w, w)
    scale = lgamma(power)
    y = mul(x, scale)
    output(y))");
  ASSERT_THAT(boundaries_of(schedule), ElementsAre("scale -> y: unprofitable"));
  EXPECT_THAT(schedule.boundaries[0].rejection.message(schedule.graph),
              MatchesRegex(".* one kernel would take [0-9.]+ us, and the two take [0-9.]+ us"));
}

TEST(Fusion, ACostlyTableIsNotComputedForEachRowOfAReduction) {
  const std::string text = R"(
    x = input(bf16[128, 1024, 128], cuda:0)
    angles = input(f32[1024, 128], cuda:0)
    turned = cos(angles)
    table = sin(turned)
    weighted = mul(x, table)
    total = sum(weighted, dims=[2], keepdim=true)
    share = div(weighted, total)
    y = cast(share, bf16)
  )";
  for (const char* result : {"output(total)", "output(y)"})
    EXPECT_THAT(kernels_of(schedule_from(text + result)), ElementsAre("turned table", StartsWith("weighted")))
        << result;
}

TEST(Fusion, OnlyAShortCopySharesALaunchWithAReduction) {
  auto beside_a_sum = [](int rows) {
    return kernels_of(schedule_from(fmt::format(R"(
      x = input(f32[64, 256], cuda:0)
      w = input(f32[{}, 1024], cuda:0)
      total = sum(x, dims=[1])
      narrow = cast(w, bf16)
      output(total, narrow))",
                                                rows)));
  };
  EXPECT_THAT(beside_a_sum(64), ElementsAre("total narrow"));
  EXPECT_THAT(beside_a_sum(65536), UnorderedElementsAre("total", "narrow"));
}

TEST(Fusion, LargeKernelsShareALaunchPastOneThatCannot) {
  const Schedule schedule = schedule_from(R"(
    q = input(f32[65536, 128], cuda:0)
    v = input(f32[65536, 128], cuda:0)
    k = input(f32[32768, 256], cuda:0)
    q_sum = sum(q, dims=[1], keepdim=true)
    q_out = div(q, q_sum)
    v_out = neg(v)
    k_sum = sum(k, dims=[1], keepdim=true)
    k_out = div(k, k_sum)
    output(q_out, v_out, k_out))");
  EXPECT_THAT(kernels_of(schedule), ElementsAre("q_sum q_out k_sum k_out", "v_out"));
}

TEST(Fusion, ABarrierIsNeitherFusedNorRecomputedAcross) {
  const Schedule schedule = schedule_from(kMatrix + R"(
    a = neg(x)
    held = barrier(a)
    part = slice(held, dim=0, stop=512)
    b = neg(part)
    output(b))");
  EXPECT_THAT(kernels_of(schedule), ElementsAre("a held", "part b"));
  EXPECT_THAT(boundaries_of(schedule), ElementsAre("held -> b: barrier"));
}

TEST(Fusion, KernelNamesComeFromTheirContent) {
  auto name = [](const std::string& lines) { return schedule_from(kMatrix + lines).steps.back().name; };
  EXPECT_EQ(name("a = sin(x)\noutput(a)"), name("unused = cos(x)\nb = sin(x)\noutput(b)"));
  EXPECT_NE(name("a = sin(x)\noutput(a)"), name("a = cos(x)\noutput(a)"));
}

TEST(Boundaries, AreRankedByCostAndHaveTheUsersLine) {
  const Schedule schedule = schedule_from(kMatrix + R"(w = input(f32[1024, 8], cuda:0)
    a = sin(x)
    p = extern("aten.mm.default", a, w, result=f32[1024, 8])
    b = cos(p)
    output(b))");
  ASSERT_THAT(boundaries_of(schedule), ElementsAre("a -> p: extern", "p -> b: extern"));
  EXPECT_GT(schedule.boundaries[0].cost_us, schedule.boundaries[1].cost_us);
  EXPECT_EQ(schedule.boundaries[1].location(schedule.graph), "g.fuse:5");
  const std::vector<std::string> lines = lines_of(schedule_text(schedule));
  EXPECT_THAT(lines, Contains(MatchesRegex(
                         R"(  [0-9.]+ us  a -> p \(extern\): p is a library call \(aten.mm.default\) at g.fuse:4)")));
  EXPECT_THAT(lines.back(), StartsWith("2 x extern (illegal)"));
}

TEST(Boundaries, IncludeAValueBetweenLibraryCallsButNotTheirOrder) {
  EXPECT_THAT(boundaries_of(schedule_from(kMatrix + R"(
    p = extern("f", x, result=f32[4])
    q = extern("f", x, result=f32[4])
    r = extern("f", q, result=f32[4])
    output(p, r))")),
              ElementsAre("q -> r: extern"));
}

TEST(Examples, HaveTheKernelsAndBoundariesThatTheyDescribe) {
  const Schedule adagrad = example("adagrad");
  EXPECT_THAT(kernels_of(adagrad), SizeIs(1));
  EXPECT_THAT(boundaries_of(adagrad), testing::AllOf(SizeIs(4), Each(EndsWith("device-mismatch"))));
  EXPECT_THAT(kernels_of(example("clip_on_host")), ElementsAre("square total", "clipped"));
  EXPECT_THAT(boundaries_of(example("clip_on_host")),
              ElementsAre("total -> on_host: device-mismatch", "factor -> clipped: device-mismatch"));
  EXPECT_THAT(kernels_of(example("padded_empty")), ElementsAre("y"));
  EXPECT_THAT(kernels_of(example("rmsnorm")), ElementsAre("hidden wide square power guarded scale normed narrow y"));
  EXPECT_THAT(boundaries_of(example("skip_connection")),
              UnorderedElementsAre("active -> product: extern", "product -> y: extern", "active -> y: cycle"));
}

// The fusion log of a graph, without the lines' prefixes.
std::vector<std::string> fusion_log(const std::string& text, const ScheduleOptions& options = {}) {
  const TemporaryFolder folder;
  log::configure({"fusion", folder.path("log")});
  schedule_from(text, options);
  log::configure({});
  std::vector<std::string> lines = lines_of(read_file(folder.path("log")));
  const std::string prefix_end = "fuser.fusion: [DEBUG] ";
  for (std::string& line : lines) line = line.substr(line.find(prefix_end) + prefix_end.size());
  return lines;
}

// The rules of docs/logging.md.
void expect_well_formed(const std::vector<std::string>& lines, int limit) {
  int round = 0;
  int nodes = -1;
  auto line = lines.begin();
  auto skip_rejections = [&] {
    for (; line->starts_with("cannot fuse"); ++line)
      EXPECT_THAT(*line, MatchesRegex(R"(cannot fuse \([a-z-]+\): .+ for \w+ -> \w+)"));
  };
  auto number_after = [&](const std::string& words) {
    return std::stoi(line->substr(line->find(words) + words.size()));
  };
  ASSERT_THAT(lines.back(), StartsWith("===== fusion complete"));
  while (line != lines.end() - 1) {
    if (++round == 1) nodes = number_after("): ");
    ASSERT_EQ(*line++, fmt::format("===== attempting fusion ({}/{}): {} nodes =====", round, limit, nodes));
    skip_rejections();
    ASSERT_THAT(*line, EndsWith(" possible fusions:"));
    for (int count = std::stoi(*line++); count > 0; --count)
      ASSERT_THAT(*line++, MatchesRegex(R"(\(\w+, \w+\) saves [0-9]+\.[0-9] us)"));
    skip_rejections();
    ASSERT_THAT(*line,
                StartsWith(fmt::format("completed fusion round ({}/{}): fused {} nodes into ", round, limit, nodes)));
    nodes = number_after(" into ");
    ++line;
  }
  EXPECT_LE(round, limit);
  EXPECT_EQ(*line, fmt::format("===== fusion complete ({} iterations) =====", round));
}

TEST(FusionLog, FollowsItsFormat) {
  const std::vector<std::string> adagrad = fusion_log(read_file(repository_path("examples/adagrad.fuse")));
  expect_well_formed(adagrad, 10);
  EXPECT_EQ(adagrad.front(), "===== attempting fusion (1/10): 56 nodes =====");
  // Each round repeats a rejection that still stands.
  EXPECT_EQ(
      std::ranges::count(
          adagrad, "cannot fuse (device-mismatch): device mismatch (node1: cpu, node2: cuda:0) for rate0 -> scaled0"),
      3);
  EXPECT_EQ(adagrad.back(), "===== fusion complete (3 iterations) =====");
  for (uint64_t seed : random_seeds(40)) {
    SCOPED_TRACE(seed);
    const int limit = seed % 4 == 0 ? 3 : 10;
    expect_well_formed(fusion_log(random_graph_text(seed), {.rounds = limit}), limit);
  }
}

TEST(FusionLog, IsTheSameOnAWarmCacheAndSoIsTheTrace) {
  const TemporaryFolder folder;
  auto run = [&](const std::string& trace) {
    const std::string environment =
        fmt::format("FUSER_CACHE_DIR={} FUSER_TRACE={}", folder.path("cache"), folder.path(trace));
    EXPECT_EQ(run_fuser("run examples/skip_connection.fuse --executor emulator", environment).status, 0);
    return lines_of(read_file(folder.path(trace)));
  };
  std::vector<std::string> cold = run("cold");
  std::vector<std::string> warm = run("warm");
  EXPECT_THAT(cold, Contains(testing::AllOf(HasSubstr(R"("event":"miss")"), HasSubstr(R"("why":)"))));
  EXPECT_THAT(warm, Contains(HasSubstr(R"("event":"hit")")));
  EXPECT_THAT(warm, Contains(HasSubstr(R"("event":"rejected")")));
  for (auto* lines : {&cold, &warm})
    std::erase_if(*lines, [](const std::string& line) { return line.contains(R"("channel":"cache")"); });
  EXPECT_EQ(cold, warm);
}

}  // namespace
}  // namespace fuser::test
