#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <regex>
#include <set>

#include "diagnose/safetensors.h"
#include "ir/files.h"
#include "runtime/program.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using nlohmann::json;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

json schedule_of(const std::string& example) {
  return json::parse(run_fuser(fmt::format("schedule examples/{}.fuse --json", example)).out);
}

int64_t gpu_kernels(const json& schedule) {
  return std::ranges::count(schedule.at("kernels"), "cuda:0",
                            [](const json& kernel) { return kernel.at("device").get<std::string>(); });
}

std::set<std::string> reasons_of(const json& schedule) {
  std::set<std::string> reasons;
  for (const json& boundary : schedule.at("boundaries")) reasons.insert(boundary.at("reason").get<std::string>());
  return reasons;
}

TEST(Examples, PassTheirCheck) {
  for (const std::string& path : example_paths()) {
    const bool has_rows = read_file(path).contains("\ndim N =");
    const Outcome outcome = run_fuser(fmt::format("run '{}' --check {}", path, has_rows ? "--set N=9" : ""));
    EXPECT_EQ(outcome.status, 0) << path << outcome.out << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("check passed")) << path;
  }
}

TEST(Examples, DoWhatTheirCommentsSay) {
  const json adagrad = schedule_of("adagrad");
  EXPECT_EQ(gpu_kernels(adagrad), 1);
  EXPECT_THAT(reasons_of(adagrad), ElementsAre("device-mismatch"));
  const json clip = schedule_of("clip_on_host");
  EXPECT_EQ(gpu_kernels(clip), 2);
  EXPECT_THAT(reasons_of(clip), Contains("device-mismatch"));
  EXPECT_EQ(gpu_kernels(schedule_of("rmsnorm")), 1);
  const json skip = schedule_of("skip_connection");
  EXPECT_EQ(gpu_kernels(skip), 2);
  EXPECT_THAT(reasons_of(skip), ElementsAre("cycle", "extern"));
  EXPECT_EQ(run_fuser("run examples/padded_empty.fuse").out, "y: f64[3, 2, 3] min=-3.7 max=-3.7 mean=-3.7\n");
}

TEST(CommandLine, TheJsonHasTheFixedKeys) {
  auto keys = [](const json& object) {
    std::vector<std::string> names;
    for (const auto& item : object.items()) names.push_back(item.key());
    return names;
  };
  const json schedule = schedule_of("adagrad");
  EXPECT_THAT(keys(schedule), IsSupersetOf({"nodes", "pass_us", "rounds", "kernels", "boundaries"}));
  EXPECT_THAT(keys(schedule["rounds"][0]), IsSupersetOf({"before", "after"}));
  EXPECT_THAT(keys(schedule["kernels"][0]), IsSupersetOf({"name", "device", "nodes", "bytes", "predicted_us"}));
  EXPECT_THAT(keys(schedule["boundaries"][0]),
              IsSupersetOf({"producer", "consumer", "reason", "kind", "message", "cost_us", "hint"}));
}

// The lines of the fusion log, without their prefix, taken one by one.
class FusionLog {
 public:
  explicit FusionLog(const std::string& text) {
    const std::regex prefixed(R"(\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}\] \[0/0\] fuser\.fusion: \[DEBUG\] (.*))");
    for (const std::string& line : lines_of(text)) {
      EXPECT_TRUE(std::regex_match(line, match_, prefixed)) << line;
      lines_.push_back(match_[1]);
    }
  }

  bool take(const std::string& pattern) {
    const bool found = next_ < lines_.size() && std::regex_match(lines_[next_], match_, std::regex(pattern));
    next_ += found ? 1 : 0;
    return found;
  }
  std::string captured() const { return match_[1]; }
  std::string next() const { return next_ < lines_.size() ? lines_[next_] : "the end"; }

 private:
  std::vector<std::string> lines_;
  size_t next_ = 0;
  std::smatch match_;
};

TEST(CommandLine, TheFusionLogHasItsForm) {
  const Outcome outcome = run_fuser("run examples/adagrad.fuse --executor emulator", "FUSER_LOGS=fusion");
  EXPECT_THAT(
      outcome.err,
      HasSubstr("cannot fuse (device-mismatch): device mismatch (node1: cpu, node2: cuda:0) for rate0 -> scaled0\n"));
  FusionLog log(outcome.err);
  std::string nodes = schedule_of("adagrad").at("nodes").dump();
  int rounds = 0;
  while (log.take(fmt::format(R"(===== attempting fusion \({}/10\): {} nodes =====)", rounds + 1, nodes))) {
    const std::string rejection = R"(cannot fuse \([a-z-]+\): .+)";
    while (log.take(rejection)) {
    }
    ASSERT_TRUE(log.take(R"((\d+) possible fusions:)")) << log.next();
    for (int pairs = std::stoi(log.captured()); pairs > 0; --pairs) {
      ASSERT_TRUE(log.take(R"(\(.+, .+\) saves [0-9.]+ us)")) << log.next();
    }
    while (log.take(rejection)) {
    }
    const char* end = R"(completed fusion round \({}/10\): fused {} nodes into (\d+) nodes)";
    ASSERT_TRUE(log.take(fmt::format(fmt::runtime(end), ++rounds, nodes))) << log.next();
    nodes = log.captured();
  }
  EXPECT_TRUE(log.take(fmt::format(R"(===== fusion complete \({} iterations\) =====)", rounds))) << log.next();
  EXPECT_EQ(log.next(), "the end");
}

TEST(CommandLine, IsSilentUnlessAskedAndTracesWhateverTheChannels) {
  const TemporaryFolder folder;
  EXPECT_EQ(run_fuser("schedule examples/adagrad.fuse", "FUSER_TRACE=" + folder.path("trace")).err, "");
  std::set<std::string> events;
  for (const std::string& line : lines_of(read_file(folder.path("trace")))) {
    events.insert(json::parse(line).at("event").get<std::string>());
  }
  EXPECT_THAT(events, IsSupersetOf({"round_start", "rejected", "candidate", "fused", "round_end", "boundary"}));
  const std::string logged = "RANK=2 FUSER_LOGS=fusion FUSER_LOGS_OUT=" + folder.path("log{rank}");
  EXPECT_EQ(run_fuser("schedule examples/adagrad.fuse", logged).err, "");
  EXPECT_THAT(read_file(folder.path("log2")), StartsWith("[rank2] ["));
}

TEST(CommandLine, ReadsAndSavesTensors) {
  const TemporaryFolder folder;
  const std::string graph =
      folder.write("g.fuse", "dim N = 9\nx = input(i32[N], cuda:0)\ny = sum(x)\nz = neg(x)\nstore(x, z)\noutput(y)");
  write_safetensors(folder.path("in"), {{"x", tensor_of(DType::kI32, {3}, {1, 2, 4})}});
  const Outcome outcome =
      run_fuser(fmt::format("run {} --inputs {} --save {}", graph, folder.path("in"), folder.path("out")),
                "FUSER_EXECUTOR=reference");
  EXPECT_EQ(outcome.out + outcome.err, "y: i64[] values=[7]\nx: i32[3] values=[-1, -2, -4]\n");
  const NamedTensors saved = read_safetensors(folder.path("out"));
  EXPECT_THAT(values_of(saved.at("y")), ElementsAre(7));
  EXPECT_THAT(values_of(saved.at("x")), ElementsAre(-1, -2, -4));
}

TEST(CommandLine, SetsDimsAndTheSeed) {
  const std::string command = "run --set A=1 --set C=2 examples/padded_empty.fuse --set B=5 --executor reference";
  const std::string first = run_fuser(command).out;
  EXPECT_THAT(first, StartsWith("y: f64[2, 7, 2] "));
  EXPECT_EQ(run_fuser(command + " --seed 0").out, first);
  EXPECT_NE(run_fuser(command + " --seed 1").out, first);
}

TEST(CommandLine, EmitsSourceAndCubins) {
  const TemporaryFolder folder;
  const Outcome outcome = run_fuser("emit examples/rmsnorm.fuse --gpu a100 --cubin " + folder.path("new/cubins"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("__global__"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("#include")));
  EXPECT_THAT(read_file(std::filesystem::directory_iterator(folder.path("new/cubins"))->path()), StartsWith("\177ELF"));
}

TEST(CommandLine, ListsReasonsAndHasHelp) {
  const std::vector<std::string> reasons = lines_of(run_fuser("reasons").out);
  EXPECT_EQ(reasons.size(), all_reasons().size());
  for (const char* code : {"device-mismatch ", "cycle ", "extern ", "foreach-"})
    EXPECT_THAT(reasons, Contains(StartsWith(code)));
  for (const char* command : {"", "run", "schedule", "emit", "reasons"}) {
    const Outcome outcome = run_fuser(fmt::format("{} --help", command));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.out, HasSubstr(fmt::format("Usage: fuser {}", command)));
  }
}

TEST(CommandLine, BadInputGetsOneMessageAndStatusTwo) {
  const TemporaryFolder folder;
  const std::string bad = folder.write("bad.fuse", "x = input(f32[2], cuda:0)\ny = frob(x)\n");
  const std::string library =
      folder.write("library.fuse", "x = input(f32[2], cuda:0)\ny = extern(\"f\", x, result=f32[2])\noutput(y)");
  const std::string huge =
      folder.write("huge.fuse", "x = input(f32[1000000, 10000000], cuda:0)\ny = neg(x)\noutput(y)");
  const std::string run = "run examples/rmsnorm.fuse --executor reference --set N=1 ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "a command is needed"},
      {"frob", "frob"},
      {"run", "FILE is required; see 'fuser run --help'"},
      {"run " + bad, bad + ":2:5: unknown operation 'frob'"},
      {"schedule " + bad, bad + ":2:5: "},
      {"emit none.fuse", "none.fuse: No such file"},
      {"run --executor reference " + library, library + ":2:5: only PyTorch"},
      {"run " + huge, "does not fit in this machine's memory"},
      {"run examples/padded_empty.fuse --executor fast", "fast"},
      {run + "--frob", "--frob"},
      {run + "--set M=1", "no dim named 'M'"},
      {run + "--set N=many", "as in N=4096"},
      {run + "--set N=-1", "examples/rmsnorm.fuse:3:5: "},
      {run + "--seed -1", "--seed takes"},
      {run + "--gpu z80", "z80"},
      {run + "--inputs " + bad, "not a safetensors file"},
      {run + "--save " + folder.path("none/out"), "cannot write"},
      {"emit examples/rmsnorm.fuse --cubin " + bad, "cannot make this folder"},
      {"reasons >/dev/full", "cannot write"},
  };
  for (const auto& [arguments, message] : cases) {
    const Outcome outcome = run_fuser(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(message)) << arguments;
  }
}

TEST(CommandLine, SaysWhenThereIsNoGpu) {
  const std::string hidden = "CUDA_VISIBLE_DEVICES=";
  EXPECT_THAT(lines_of(run_fuser("run examples/padded_empty.fuse", hidden).err), ElementsAre(HasSubstr("emulator")));
  const Outcome outcome = run_fuser("run examples/padded_empty.fuse --executor cuda", hidden);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(lines_of(outcome.err), ElementsAre(HasSubstr("needs a GPU")));
}

}  // namespace
}  // namespace fuser::test
