#include <fmt/core.h>
#include <sys/wait.h>

#include <filesystem>

#include "diagnose/report_folder.h"
#include "diagnose/safetensors.h"
#include "ir/files.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Report : public testing::Test {
 protected:
  Outcome report(const std::string& text, const std::string& options = "") const {
    return run_fuser(
        fmt::format("report {} --executor reference --out '{}' {}", folder.write("g.fuse", text), out, options));
  }
  // The exit status of a script, and what it printed.
  std::pair<int, std::string> run_script(const std::string& command) const {
    const int status = std::system(fmt::format("'{}'/{} >{} 2>&1", out, command, folder.path("printed")).c_str());
    return {WEXITSTATUS(status), read_file(folder.path("printed"))};
  }

  TemporaryFolder folder;
  std::string out = folder.path("a report");
};

constexpr const char* kGraph =
    "dim N = 64\nx = input(f32[N], cuda:0)\ny = sin(x)\nz = barrier(y)\nw = mul(z, y)\noutput(w)";

TEST_F(Report, HasChecksPredictionsAndScriptsThatRun) {
  const Outcome outcome = report(kGraph, "--set N=7");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("check passed: 7"), HasSubstr("us predicted"), testing::EndsWith(out + "\n")));
  EXPECT_THAT(read_file(out + "/index.html"), AllOf(HasSubstr("\"predicted\":true"), HasSubstr("__global__")));
  EXPECT_FALSE(fs::exists(out + "/inputs"));
  EXPECT_THAT(run_script("consistency/graph0.sh --executor reference").second, HasSubstr("check passed: 7"));
  EXPECT_THAT(run_script("benchmark/graph0.sh --compute-type forward --check-consistency --executor reference").second,
              AllOf(HasSubstr("check passed: 7"), HasSubstr("unfused")));
  EXPECT_EQ(run_script("benchmark/graph0.sh --compute-type forward+backward").first, 2);
}

TEST_F(Report, AFailureLeavesItsErrorAndAScriptWithTheRealInputs) {
  write_safetensors(folder.path("in"), {{"x", tensor_of(DType::kF32, {2}, {4, 5})}});
  const Outcome outcome =
      report("x = input(f32[2], cuda:0)\ny = extern(\"</script>$(false)\", x, result=f32[2])\noutput(y)",
             "--save-inputs --inputs " + folder.path("in"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(read_file(out + "/failures/graph0.txt"), HasSubstr("</script>$(false)"));
  EXPECT_THAT(read_file(out + "/index.html"), Not(HasSubstr("</script>$")));
  EXPECT_THAT(run_script("failures/graph0.sh --executor reference").second, HasSubstr("</script>$(false)"));
  EXPECT_THAT(values_of(read_safetensors(out + "/inputs/graph0.safetensors").at("x")), testing::ElementsAre(4, 5));
}

TEST_F(Report, ReplacesAnEarlierOneAndNothingOfTheUsers) {
  ASSERT_EQ(report(kGraph, "--save-inputs").status, 0);
  write_file(out + "/benchmark/notes.txt", "mine");
  ASSERT_EQ(report(kGraph).status, 0);
  EXPECT_FALSE(fs::exists(out + "/inputs/graph0.safetensors"));
  EXPECT_EQ(read_file(out + "/benchmark/notes.txt"), "mine");

  for (const char* name : {"/index.html", "/consistency/graph7.py"}) {
    write_file(out + name, "mine");
    const Outcome outcome = report(kGraph);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(out + name));
    EXPECT_EQ(read_file(out + name), "mine");
    EXPECT_TRUE(fs::exists(out + "/report.json"));
    fs::remove(out + name);
  }
}

TEST_F(Report, TheFolderIsCheckedFirst) {
  EXPECT_THAT(error_of([&] { ReportFolder(folder.write("file", "")); }), HasSubstr("cannot make this folder"));
  fs::create_directory(out);
  fs::create_symlink(folder.path("elsewhere"), out + "/index.html");
  EXPECT_THAT(error_of([&] { ReportFolder{out}; }), HasSubstr("index.html"));
}

}  // namespace
}  // namespace fuser::test
