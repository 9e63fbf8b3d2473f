#include "scheduler/why.h"

#include <fmt/core.h>

#include "ir/files.h"
#include "tests/support/scheduling.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

Answer ask(const std::string& text, std::string_view one, std::string_view other) {
  return why(schedule_from(text), one, other);
}

TEST(Why, FusedSaysInWhichRoundAndSavingWhat) {
  const Answer answer = ask(kMatrix + "a = sin(x)\nb = cos(a)\nc = exp(b)\noutput(c)", "c", "a");
  EXPECT_EQ(answer.verdict, "fused");
  EXPECT_THAT(answer.text, ContainsRegex("in the kernel fused_.*was merged with . in round 1, saving [0-9.]+ us"));
}

TEST(Why, FusedTellsPackingAndRecomputingFromMerging) {
  EXPECT_THAT(ask(kMatrix + "y = input(f32[7], cuda:0)\na = sin(x)\nb = cos(y)\noutput(a, b)", "a", "b").text,
              HasSubstr("a was packed into one launch with that of b"));
  EXPECT_THAT(ask(kMatrix + "a = neg(x)\nhalf = slice(a, dim=1, stop=512)\nb = cos(half)\noutput(b)", "a", "b").text,
              HasSubstr("a was recomputed in the kernel of b before the first round"));
}

TEST(Why, ACycleComesWithItsPath) {
  const Answer answer = ask(read_file(repository_path("examples/skip_connection.fuse")), "active", "y");
  EXPECT_EQ(answer.verdict, "refused");
  EXPECT_EQ(answer.reason, Reason::kCycle);
  EXPECT_THAT(answer.text, ContainsRegex("the path:\n[^\n]*active -> product[^\n]*g.fuse:6\n[^\n]*product -> y"));
}

TEST(Why, ALoserNamesTheBetterFusion) {
  const Answer answer = ask(R"(
    x = input(f32[64, 64, 64], cuda:0)
    b = input(f32[64, 64, 64], cuda:0)
    c = input(f32[64, 64, 64], cuda:0)
    d = fma(x, b, c)
    first = sum(d, dims=[0])
    second = sum(d, dims=[1])
    output(first, second))",
                            "d", "second");
  EXPECT_EQ(answer.verdict, "lost");
  EXPECT_THAT(answer.text, ContainsRegex("lost to a better fusion: .* but first d was merged with first in round 1"));
}

TEST(Why, KernelsThatOnlyShareALaunchSayWhyEachLoadsTheTensor) {
  const Answer answer =
      ask("x = input(f32[64, 64, 64], cuda:0)\na = sum(x, dims=[0])\nb = sum(x, dims=[1])\noutput(a, b)", "a", "b");
  EXPECT_EQ(answer.reason, Reason::kReductionAxes) << answer.text;
}

TEST(Why, SimplificationSaysWhatBecameOfAValue) {
  const std::string text = kMatrix + R"(
    a = sin(x)
    again = sin(x)
    same = copy(again)
    unused = cos(x)
    b = add(a, same)
    output(b))";
  for (const auto& [name, cause] : {std::pair("again", "it repeats a"), std::pair("same", "it only hands on a"),
                                    std::pair("unused", "no result depends on it")}) {
    const Answer answer = ask(text, name, "b");
    EXPECT_EQ(answer.verdict, "removed");
    EXPECT_THAT(answer.text, HasSubstr(fmt::format("{} was removed by simplification: {}", name, cause)));
  }
  EXPECT_THAT(ask(text, "again", "b").text, HasSubstr("a and b are fused"));
}

TEST(Why, FarApartListsTheBoundariesBetween) {
  const Answer answer = ask(read_file(repository_path("examples/clip_on_host.fuse")), "square", "clipped");
  EXPECT_THAT(answer.text, AllOf(HasSubstr("total -> on_host"), HasSubstr("factor -> clipped")));
  const Answer far = ask(kMatrix + R"(
    a = sin(x)
    p = extern("f", a, result=f32[8])
    q = extern("g", p, result=f32[8])
    b = cos(q)
    output(b))",
                         "b", "a");
  EXPECT_EQ(far.verdict, "far-apart");
  EXPECT_THAT(far.text, ContainsRegex("a -> p .*p -> q .*q -> b .*hint for extern"));
}

TEST(Why, InputsAndViewsAreSaidToTakeNoWork) {
  const std::string text = kMatrix + "t = permute(x, dims=[1, 0])\na = sin(t)\noutput(a)";
  EXPECT_EQ(ask(text, "t", "a").verdict, "not-computed");
  EXPECT_THAT(ask(text, "t", "a").text, AllOf(HasSubstr("t is a view of x"), HasSubstr("x is an input")));
  EXPECT_EQ(ask(text, "a", "a").verdict, "same");
}

TEST(Why, AMistypedNameGetsTheNearestOnes) {
  const std::string adagrad = read_file(repository_path("examples/adagrad.fuse"));
  EXPECT_THAT(error_of([&] { ask(adagrad, "rate0", "scalde0"); }),
              HasSubstr("no value named 'scalde0'; the nearest are scaled0, "));
  EXPECT_THAT(error_of([&] { ask(adagrad, "next_hist", "rate0"); }), HasSubstr("the nearest are next_history0, "));
}

}  // namespace
}  // namespace fuser::test
