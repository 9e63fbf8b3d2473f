#include <fmt/core.h>

#include "tests/support/scheduling.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

constexpr int64_t kMiB = 1 << 20;

// The lines once for each number, which they have as {0}, and the one before it as {1}.
std::string repeated(int count, const std::string& lines) {
  std::string text;
  for (int number = 1; number <= count; ++number) text += fmt::format(fmt::runtime(lines + "\n"), number, number - 1);
  return text;
}

std::vector<std::string> steps_of(const Schedule& schedule) {
  std::vector<std::string> last_nodes;
  for (const Step& step : schedule.steps) last_nodes.push_back(schedule.graph[step.nodes.back()].name);
  return last_nodes;
}

TEST(Memory, ChainsWithLargeIntermediatesRunOneAfterAnotherAndSmallOnesTogether) {
  auto chains = [](int rows) {
    return schedule_from(repeated(10, fmt::format("x{{0}} = input(f32[{}, 1024], cuda:0)\n", rows) + R"(
      held{0} = barrier(x{0})
      y{0} = sum(held{0}, dims=[1])
      output(y{0}))"));
  };
  EXPECT_LT(chains(16384).peak_bytes, 65 * kMiB);
  EXPECT_THAT(kernels_of(chains(16)), SizeIs(2));
}

TEST(Memory, AListOfLargeOutputsIsOneLaunch) {
  const Schedule schedule =
      schedule_from(repeated(10, "x{0} = input(f32[{0}, 16777216], cuda:0)\ny{0} = neg(x{0})\noutput(y{0})"));
  EXPECT_THAT(kernels_of(schedule), SizeIs(1));
  EXPECT_EQ(schedule.peak_bytes, 55 * 64 * kMiB);
}

TEST(Memory, AKernelThatFreesMemoryRunsAtOnceAndOneThatTakesItWaits) {
  const Schedule schedule = schedule_from(R"(
    x = input(bf16[8192, 4096], cuda:0)
    wide = cast(x, f32)
    p = extern("f", x, result=f32[8192, 4096])
    q = extern("f", x, result=f32[8192, 4096])
    total = sum(p, dims=[1])
    r = extern("g", q, result=f32[8])
    s = extern("h", wide, r, result=f32[8])
    output(total, s))");
  EXPECT_THAT(steps_of(schedule), ElementsAre("p", "total", "q", "r", "wide", "s"));
  EXPECT_LT(schedule.peak_bytes, 129 * kMiB);
}

TEST(Memory, CastsOfWeightsRunEarlyToShareLaunchesWithinTheAllowance) {
  auto layers = [](int width) {
    return schedule_from(fmt::format("h0 = input(bf16[8, {}], cuda:0)\n", width) +
                         repeated(32, fmt::format(R"(w{{0}} = input(f32[{0}, {0}], cuda:0)
                           c{{0}} = cast(w{{0}}, bf16)
                           h{{0}} = extern("aten.mm.default", h{{1}}, c{{0}}, result=bf16[8, {0}]))",
                                                  width)) +
                         "output(h32)");
  };
  EXPECT_THAT(kernels_of(layers(256)), SizeIs(1));
  const Schedule medium = layers(1024);  // 2 MiB for each cast
  EXPECT_THAT(kernels_of(medium), SizeIs(4));
  EXPECT_LT(medium.peak_bytes, 19 * kMiB);
  EXPECT_LT(layers(8192).peak_bytes, 129 * kMiB);
}

TEST(Memory, SmallResultsThatNothingWaitsForShareALaunchAtTheEnd) {
  const Schedule schedule = schedule_from("h0 = input(bf16[8, 64], cuda:0)\n" + repeated(8, R"(
    h{0} = extern("f", h{1}, result=bf16[8, 64])
    g{0} = extern("g", h{0}, result=bf16[64, 64])
    wide{0} = cast(g{0}, f32)
    output(wide{0}))"));
  EXPECT_THAT(kernels_of(schedule), SizeIs(1));
}

}  // namespace
}  // namespace fuser::test
