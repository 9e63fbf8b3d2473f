#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "ir/files.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::StartsWith;

TEST(WhyCommand, PrintsTextOrJson) {
  const Outcome text = run_fuser("why examples/adagrad.fuse rate0 scaled0");
  EXPECT_EQ(text.status, 0);
  EXPECT_THAT(text.out, AllOf(HasSubstr("device mismatch (node1: cpu, node2: cuda:0)"), HasSubstr("hint: keep")));
  const json answer = json::parse(run_fuser("why examples/adagrad.fuse rate0 scaled0 --json").out);
  EXPECT_EQ(answer, (json{{"verdict", "refused"}, {"reason", "device-mismatch"}, {"text", text.out}}));
  const Outcome mistyped = run_fuser("why examples/adagrad.fuse rate0 scald0");
  EXPECT_EQ(mistyped.status, 2);
  EXPECT_THAT(mistyped.err, HasSubstr("the nearest are scaled0"));
}

TEST(ScheduleCommand, FailsAboveALimitOnKernels) {
  EXPECT_EQ(run_fuser("schedule examples/skip_connection.fuse --max-kernels 2").status, 0);
  const Outcome outcome = run_fuser("schedule examples/skip_connection.fuse --max-kernels 1");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("active -> y (cycle)"));
  EXPECT_THAT(outcome.err, HasSubstr("--max-kernels allows 1, and the schedule has 2"));
}

TEST(BenchCommand, AlsoTimesWhatWasRefusedAsUnprofitable) {
  const std::string file = "bench/unprofitable/costly_broadcast.fuse";
  EXPECT_THAT(run_fuser("schedule " + file).out, HasSubstr("(unprofitable)"));
  EXPECT_THAT(run_fuser("schedule --force " + file).out, HasSubstr("0 boundaries"));
  EXPECT_THAT(run_fuser("bench " + file).out, HasSubstr("\nforced "));
}

class Traces : public testing::Test {
 protected:
  std::string trace(const std::string& name, const std::string& arguments) const {
    const std::string path = folder_.path(name);
    EXPECT_EQ(run_fuser(arguments, "FUSER_TRACE=" + path).status, 0);
    return path;
  }
  std::string trace_of_graph(const std::string& name, const std::string& lines) const {
    return trace(name, "schedule " + folder_.write(name + ".fuse", "x = input(f32[512, 512], cuda:0)\n" + lines));
  }

  TemporaryFolder folder_;
};

TEST_F(Traces, OfTwoRunsAreEqualAndDoNotDifferWithTheSizes) {
  const std::string first = trace("first", "schedule examples/rmsnorm.fuse");
  EXPECT_EQ(read_file(first), read_file(trace("second", "schedule examples/rmsnorm.fuse")));
  const Outcome outcome =
      run_fuser(fmt::format("diff {} {}", first, trace("larger", "schedule examples/rmsnorm.fuse --set N=700")));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "");
}

TEST_F(Traces, DiffShowsTheDecisionsThatChanged) {
  const Outcome outcome =
      run_fuser(fmt::format("diff {} {}", trace_of_graph("fused", "a = sin(x)\nb = neg(a)\nc = cos(b)\noutput(c)"),
                            trace_of_graph("apart", "a = sin(x)\nb = barrier(a)\nc = cos(b)\noutput(c)")));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(lines_of(outcome.out), testing::ElementsAre("[0/0] b -> c: was fused, is barrier (b is a barrier)",
                                                          AllOf(HasSubstr("- kernel"), HasSubstr(": a b c")),
                                                          AllOf(HasSubstr("+ kernel"), HasSubstr(": a b")),
                                                          AllOf(HasSubstr("+ kernel"), HasSubstr(": c"))));
}

TEST_F(Traces, DiffRefusesWhatIsNoTrace) {
  const std::string good = trace("good", "schedule examples/rmsnorm.fuse");
  for (const char* bad : {"===== attempting fusion", "[1]", R"({"event":"fused","graph":0})",
                          R"({"event":"fused","graph":0,"version":2})"}) {
    const std::string path = folder_.write("bad", fmt::format("\n{}\n", bad));
    const Outcome outcome = run_fuser(fmt::format("diff {} {}", good, path));
    EXPECT_EQ(outcome.status, 2) << bad;
    EXPECT_THAT(outcome.err, StartsWith(path + ":2:")) << bad;
  }
}

TEST_F(Traces, HaveOnlyTheEventsAndKeysThatAreDocumented) {
  const std::vector<std::string> manual = lines_of(read_file(repository_path("docs/logging.md")));
  const std::string path = folder_.path("trace");
  const std::string environment = fmt::format("FUSER_CACHE_DIR={} FUSER_TRACE={}", folder_.path("cache"), path);
  ASSERT_EQ(run_fuser("run examples/skip_connection.fuse --check --executor emulator", environment).status, 0);
  trace("trace", "schedule examples/adagrad.fuse");
  for (const std::string& line : lines_of(read_file(path))) {
    json event = json::parse(line);
    const std::string start =
        fmt::format("| `{}` | `{}` |", event.at("channel").get<std::string>(), event.at("event").get<std::string>());
    const auto row = std::ranges::find_if(manual, [&](const std::string& text) { return text.starts_with(start); });
    ASSERT_NE(row, manual.end()) << start;
    for (const char* key : {"event", "channel", "graph", "specialization", "version"}) EXPECT_EQ(event.erase(key), 1);
    for (const auto& [key, value] : event.items()) EXPECT_THAT(row->substr(start.size()), HasSubstr("`" + key + "`"));
  }
}

TEST_F(Traces, AndLogsKeepOddNamesAsText) {
  const std::string file = folder_.write("a \"b\"\nc.fuse", R"(x = input(f32[8], cuda:0)
    a = sin(x)
    p = extern("say \"no\"\n{}", a, result=f32[8])
    output(p))");
  const Outcome outcome =
      run_fuser(fmt::format("schedule '{}'", file), "FUSER_LOGS=fusion FUSER_TRACE=" + folder_.path("trace"));
  EXPECT_THAT(lines_of(outcome.out),
              Contains(AllOf(HasSubstr(R"((say "no"\x0a{}))"), HasSubstr(R"(a "b"\x0ac.fuse:3)"))));
  EXPECT_THAT(lines_of(outcome.err), Each(HasSubstr("fuser.fusion: [DEBUG] ")));
  EXPECT_EQ(json::parse(lines_of(read_file(folder_.path("trace"))).back()).at("location"), file + ":3");
}

}  // namespace
}  // namespace fuser::test
