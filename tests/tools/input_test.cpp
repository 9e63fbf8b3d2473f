#include <absl/strings/str_split.h>

#include <filesystem>

#include "ir/files.h"
#include "ir/text.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using std::string_literals::operator""s;
using testing::HasSubstr;
using testing::StartsWith;

std::string repeated(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

std::string parse_error(const std::string& text) {
  return error_of([&] { parse_graph(text, "g"); });
}

TEST(Input, NamesOfCudaAndOfCppAreOnlyNames) {
  const std::vector<std::string> names = absl::StrSplit(
      "int float return template threadIdx blockIdx warpSize __global__ __syncthreads NULL NAN assert expf main entry "
      "value linux _ _1 operator",
      ' ');
  std::string text = "dim gridDim = 5\nfor = input(f32[gridDim, 33], cuda:0)\n";
  std::string last = "for";
  for (const std::string& name : names) text += fmt::format("{} = add({}, 1)\n", name, std::exchange(last, name));
  text += fmt::format("class = sum({}, dims=[1])\noutput(class, int, threadIdx)\n", last);
  const TemporaryFolder folder;
  const std::string path = folder.write("names.fuse", text);
  EXPECT_THAT(run_fuser(fmt::format("run {} --check", path)).out, HasSubstr("check passed"));
  EXPECT_EQ(run_fuser(fmt::format("emit {} --cubin {}", path, folder.path("cubins"))).status, 0);
}

TEST(Input, ALongChainNeedsNoStack) {
  constexpr int kLength = 80'000;
  std::string text = "v0 = input(f32[3], cuda:0)\n";
  for (int step = 0; step < kLength; ++step) text += fmt::format("v{} = sin(v{})\n", step + 1, step);
  const TemporaryFolder folder;
  const std::string path = folder.write("chain.fuse", text + fmt::format("output(v{})\n", kLength));
  // That leaves 26 bytes a node, less than any function's frame.
  for (const char* command : {"emit", "run --executor reference --check"}) {
    EXPECT_EQ(run_fuser(fmt::format("{} {}", command, path), "prlimit --stack=2097152").status, 0) << command;
  }
}

TEST(Input, WhatWouldTakeTooLongIsRefused) {
  std::string dims;
  for (int dim = 0; dim <= 10'000; ++dim) dims += fmt::format("dim d{} = 1\n", dim);
  EXPECT_THAT(parse_error(dims), StartsWith("g:10001:1: a graph has at most 10000 dims"));
  const std::string start = "dim A = 1\ndim B = 1\ndim C = 1\ndim D = 1\nx = input(f32[A";
  EXPECT_THAT(parse_error(start + repeated(" // B", 100'000)), HasSubstr("at most 256 operators"));
  EXPECT_THAT(parse_error(start + repeated(" * (A + B - C + D - 1)", 40)), HasSubstr("at most 1024 terms"));
  EXPECT_THAT(parse_error(repeated("a", 2000) + " = input(f32[], cpu)"), StartsWith("g:1:1: a name has at most"));

  const TemporaryFolder folder;
  const std::string huge = folder.write("huge.fuse", "");
  std::filesystem::resize_file(huge, uintmax_t{3} << 30);
  EXPECT_THAT(error_of([&] { load_graph(huge); }), HasSubstr("larger than the limit"));
  EXPECT_THAT(error_of([&] { read_file("/dev/zero", 100'000); }), HasSubstr("larger than the limit"));
}

TEST(Input, WhatExceedsMemoryIsRefused) {
  const TemporaryFolder folder;
  const Outcome outcome =
      run_fuser("run " + folder.write("g.fuse", "x = input(f32[1000000, 1000000], cuda:0)\ny = neg(x)\noutput(y)"));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("does not fit"));
}

TEST(Input, AnErrorShowsWhatIsHardToSee) {
  EXPECT_THAT(parse_error("x = input(f32[2],\u00a0cpu)"),
              StartsWith("g:1:18: expected a value or a number (this character is not printable ASCII"));
  EXPECT_THAT(parse_error("\x1b[2J"), testing::EndsWith("must be)\n  ?[2J\n  ^"));
  EXPECT_EQ(parse_error("# fine\n\0"s), "g:2:1: this is not UTF-8 text");
  const std::vector<std::string> lines = lines_of(parse_error(repeated(" ", 300) + "?" + repeated(" ", 300)));
  EXPECT_EQ(lines.at(1), "  ..." + repeated(" ", 100) + "?" + repeated(" ", 99) + "...");
  EXPECT_EQ(lines.at(2).find('^'), lines.at(1).find('?'));
}

}  // namespace
}  // namespace fuser::test
