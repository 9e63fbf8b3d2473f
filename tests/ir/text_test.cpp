#include "ir/text.h"

#include <absl/strings/str_replace.h>

#include <set>

#include "ir/files.h"
#include "tests/support/random_graph.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string reprinted(const std::string& text) { return graph_text(parse_graph(text)); }

TEST(Text, PrintsCanonicalTextUnchanged) {
  const std::string text = R"(dim N = 12
x = input(f32[N, 2 * N + 1], cuda:1, range=[-0.5, 2], strides=[1, N])
scale = input(f64[], cpu)
half = slice(x, dim=0, stop=(N // 2))
y = fma(x, scale, -1e-10)
flags = where(true, x, -inf)
narrow = cast(y, bf16)
total = var(y, dims=[-1], keepdim=true, correction=0)
pair = extern("a \"quoted\"\nname", x, y)
first = result(pair, i64[3], index=0)
store(x, y)
output(total, first, total)
)";
  EXPECT_EQ(reprinted(text), text);
}

TEST(Text, ExamplesAndRandomGraphsRoundTrip) {
  for (const std::string& path : example_paths()) {
    const std::string text = graph_text(load_graph(path));
    EXPECT_EQ(reprinted(text), text) << path;
  }
  for (uint64_t seed : random_seeds(300)) {
    const std::string text = random_graph_text(seed);
    EXPECT_EQ(reprinted(text), text);
  }
}

TEST(Text, RandomGraphsUseEveryOperationAndType) {
  std::set<Op> ops = {Op::kResult};  // only PyTorch has calls with several results
  std::set<DType> types = {DType::kOpaque};
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    const Graph graph = parse_graph(random_graph_text(seed));
    for (NodeId id = 0; id < graph.size(); ++id) {
      ops.insert(graph[id].op);
      types.insert(graph[id].type.dtype);
    }
  }
  for (const OpInfo& op : all_ops()) EXPECT_TRUE(ops.contains(op.op)) << op.name;
  EXPECT_EQ(types.size(), static_cast<size_t>(DType::kOpaque) + 1);
}

TEST(Text, KeywordsAndTypesAreOnlyNames) {
  const std::string text = R"(dim = input(f32[2], cuda:0)
output = neg(dim)
f32 = add(dim, output)
cpu = cast(f32, dtype=f32)
sum = to(cpu, device=cpu)
output(output, sum)
)";
  EXPECT_EQ(reprinted(text), text);
}

TEST(Text, EditorsVariantsGiveTheSameGraph) {
  const std::string clean = read_file(repository_path("examples/rmsnorm.fuse"));
  const std::vector<std::string> variants = {
      absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
      absl::StrReplaceAll(clean, {{"\n", "\r"}}),
      absl::StrReplaceAll(clean, {{"\n", " \t\n\n  "}}),
      absl::StrReplaceAll(clean, {{" ", "\t"}}),
      absl::StrReplaceAll(clean, {{", ", ","}, {" = ", "="}}),
      absl::StrReplaceAll(clean, {{")\n", ",)  # größer, 大きい\n"}}),
      "\xEF\xBB\xBF" + clean,
      clean.substr(0, clean.size() - 1),
  };
  for (const std::string& variant : variants) EXPECT_EQ(reprinted(variant), reprinted(clean)) << variant;
}

TEST(Text, AnErrorQuotesItsLineAndPointsAtTheCause) {
  EXPECT_EQ(error_of([] { parse_graph("# one\r\nx = input(f32[2], cpu)\r\n\ty = frob(x)\r\n", "a.fuse"); }),
            "a.fuse:3:6: unknown operation 'frob'\n  \ty = frob(x)\n  \t    ^");
}

struct BadLine {
  std::string line;
  int column;
  const char* cause;
};

void expect_errors(const std::vector<BadLine>& cases) {
  const std::string start = R"(dim N = 4
x = input(f32[N, 3], cuda:0)
v = input(f32[5], cuda:0)
h = input(f32[3], cpu)
i = input(i32[N, 3], cuda:0)
e = input(f32[0], cuda:0)
b = input(f32[5], cuda:0, strides=[0])
o = input(opaque[], cuda:0)
s = store(i, i)
)";
  for (const auto& [line, column, cause] : cases) {
    const std::string text = start + line;
    const std::string error = error_of([&] { parse_graph(text, "g.fuse"); });
    EXPECT_THAT(error, StartsWith(fmt::format("g.fuse:10:{}: ", column))) << line;
    EXPECT_THAT(lines_of(error).front(), HasSubstr(cause)) << line;
  }
}

TEST(Text, SyntaxErrorsHaveTheirPosition) {
  expect_errors({
      {"= neg(x)", 1, "expected an operation"},
      {"y = neg x", 9, "expected '('"},
      {"y = neg(x", 10, "expected ',' or ')'"},
      {"y = neg(x) z", 12, "expected the end of the line"},
      {"y = neg(z)", 9, "unknown name 'z'"},
      {"y = add(x, )", 5, "add takes 2 operands, not 1"},
      {"neg(x)", 1, "the result needs a name"},
      {"x = neg(v)", 1, "'x' is already defined"},
      {"dim N = 5", 5, "'N' is already defined"},
      {"dim M = 1.5", 9, "expected an integer, not 1.5"},
      {"nan = neg(x)", 1, "'nan' is a literal"},
      {"output(z)", 8, "unknown value 'z'"},
      {"output(s)", 8, "an output must be a tensor"},
      {"y = sum(x, axis=0)", 12, "sum takes no 'axis'"},
      {"y = sum(x, [0])", 12, "a list needs a name"},
      {"y = sum(x, dims=[0], dims=[1])", 27, "'dims' is given twice"},
      {"y = input(float[2], cpu)", 11, "unknown element type 'float'"},
      {"y = input(f32[x], cpu)", 15, "'x' is a tensor"},
      {"y = input(f32[2], cuda:999)", 24, "there is no device cuda:999"},
      {"y = add(x, 99999999999999999999)", 12, "out of range"},
      {"y = add(x, 1 // 0)", 17, "divided by zero"},
      {"y = extern(\"open", 12, "no closing quote"},
      {R"(y = extern("\q"))", 12, "bad escape"},
      {"y = add(x, " + std::string(100, '('), 75, "nests at most 64 deep"},
  });
}

TEST(Text, TypeErrorsPointAtTheOperation) {
  expect_errors({
      {"y = add(x, v)", 5, "the shapes of x (f32[N, 3]) and v (f32[5]) do not match"},
      {"y = add(x, h)", 5, "h is on cpu, and this add runs on cuda:0"},
      {"y = add(1, 2)", 5, "needs a tensor"},
      {"y = neg(s)", 5, "s has no value"},
      {"y = neg(o)", 5, "only an extern can read the opaque o"},
      {"y = neg(x, dim=0)", 5, "neg takes no 'dim'"},
      {"y = cast(x)", 5, "cast needs 'dtype'"},
      {"y = cast(x, opaque)", 5, "cannot make an opaque value"},
      {"y = where(x, x, x)", 5, "must be bool"},
      {"y = bitwise_and(x, x)", 5, "takes integers"},
      {"y = sum(1)", 5, "takes tensors, not the literal 1"},
      {"y = sum(x, dims=0)", 5, "'dims' must be a list of integers"},
      {"y = sum(x, dims=[2])", 5, "dim 2 is out of range for rank 2"},
      {"y = sum(x, dims=[1, -1])", 5, "dim 1 is given twice"},
      {"y = mean(i)", 5, "takes floats"},
      {"y = amax(e)", 5, "of no elements"},
      {"y = reshape(x, shape=[5, -1])", 5, "cannot take the shape [5, -1]"},
      {"y = permute(x, dims=[0])", 5, "each of the 2 dims"},
      {"y = expand(x, shape=[N, 6])", 5, "cannot expand"},
      {"y = slice(x, dim=0, step=0)", 5, "must be positive"},
      {"y = pad(x, low=[1], high=[1])", 5, "an entry for each"},
      {"y = pad(v, low=[-4], high=[-4])", 5, "negative extent"},
      {"y = cat(dim=0)", 5, "needs an operand"},
      {"y = cat(x, v, dim=0)", 5, "do not match"},
      {"y = gather(x, x, dim=0)", 5, "an index is i64 or i32"},
      {"y = gather(v, i, dim=0)", 5, "cannot index"},
      {"y = arange(i64[2, 2], cpu)", 5, "one dimension"},
      {"y = result(x, f32[1], index=0)", 5, "result takes an extern"},
      {"store(x, v)", 1, "does not fit"},
      {"store(i, i)", 1, "stored into twice"},
      {"store(b, v)", 1, "share an address"},
      {"y = input(f32[2], cpu, range=[2, 1])", 5, "[lowest, highest]"},
      {"y = input(f32[2], cpu, strides=[1, 1])", 5, "an entry for each"},
      {"y = input(f32[2], cpu, strides=[-1])", 5, "a stride is negative"},
      {"y = neg(x, strides=[1, 1])", 5, "share an address"},
      {"y = input(f32[1000000000, 1000000], cpu)", 5, "larger than the limit"},
      {"y = input(f32[4000000000, 4000000000], cpu)", 5, "overflows"},
      {"y = input(u8[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1], cpu)", 5, "at most 16 dimensions"},
  });
}

TEST(Text, FilesThatAreNoGraphsAreRefused) {
  const TemporaryFolder folder;
  EXPECT_EQ(error_of([&] { load_graph(folder.path("none")); }), folder.path("none") + ": No such file or directory");
  EXPECT_THAT(error_of([&] { load_graph(folder.path("")); }), HasSubstr("a folder"));
  EXPECT_THAT(error_of([&] { load_graph(folder.write("empty", "")); }), HasSubstr("has no operations"));
  const std::string utf16 = folder.write("wide", std::string("\xFF\xFEx\0", 4));
  EXPECT_EQ(error_of([&] { load_graph(utf16); }), utf16 + ":1:1: this is not UTF-8 text");
}

}  // namespace
}  // namespace fuser::test
