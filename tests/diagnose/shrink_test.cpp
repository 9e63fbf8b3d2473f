#include "diagnose/shrink.h"

#include <fmt/core.h>

#include <cmath>

#include "diagnose/inputs.h"
#include "ir/reference.h"
#include "ir/text.h"
#include "tests/support/random_graph.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Pointwise operations, reductions and views with skip connections, and one `cosh` at `planted`.
std::string haystack(int nodes, int planted) {
  std::string text = "dim N = 24\nv0 = input(f32[N, 40], cuda:0)\nv1 = sin(v0)\n";
  for (int id = 2; id < nodes; ++id) {
    const std::string last = fmt::format("v{}", id - 1);
    const std::array<std::string, 5> forms = {fmt::format("flip({}, dims=[1])", last), fmt::format("tanh({})", last),
                                              fmt::format("mean({}, dims=[1], keepdim=true)", last),
                                              fmt::format("sub(v{}, {})", id - 2, last),
                                              fmt::format("add({}, v{})", last, id / 10 * 5 + 1)};
    text += fmt::format("v{} = {}\n", id, id == planted ? "cosh(" + last + ")" : forms[id % 5]);
  }
  return text + fmt::format("output(v{})\n", nodes - 1);
}

bool has(const Case& each, const char* text) { return graph_text(each.graph).contains(text); }

TEST(Shrink, FiveHundredNodesComeDownToTheOneThatFails) {
  int tests = 0;
  const Case smallest =
      shrink({parse_graph(haystack(500, 316))}, [&](const Case& each) { return ++tests, has(each, "cosh("); });
  EXPECT_EQ(graph_text(smallest.graph), "v315 = input(f32[1, 1], cuda:0)\nv316 = cosh(v315)\noutput(v316)\n");
  EXPECT_LE(tests, 40);
}

TEST(Shrink, AFailureMayNeedTwoDistantNodesAndAnExtent) {
  auto fails = [](const Case& each) {
    const Graph& graph = each.graph;
    const auto first = graph.find("v101");
    const auto last = graph.find("v316");
    if (!first || !last || graph[*first].op != Op::kTanh || graph[*last].op != Op::kCosh) return false;
    return graph[*last].type.shape[1].hint() > 32;
  };
  const Case smallest = shrink({parse_graph(haystack(500, 316))}, fails);
  EXPECT_LE(count_nodes(smallest.graph), 4);
  EXPECT_TRUE(has(smallest, "f32[1, 33]")) << graph_text(smallest.graph);
}

TEST(Shrink, KeepsTheValuesThatAFailureNeeds) {
  const Graph graph =
      parse_graph("x = input(f32[9, 7], cuda:0)\nlow = sub(x, 1)\nroot = sqrt(low)\ny = neg(root)\noutput(y)");
  std::vector<double> values(63, 5);
  values[38] = -2;
  const Case smallest = shrink({graph, {tensor_of(DType::kF32, {9, 7}, values)}}, [](const Case& each) {
    const std::vector<double> results = values_of(evaluate(each.graph, each.inputs).outputs.back());
    return has(each, "sqrt(") && std::ranges::any_of(results, [](double value) { return std::isnan(value); });
  });
  EXPECT_EQ(count_nodes(smallest.graph), 2);
  EXPECT_THAT(values_of(smallest.inputs.at(0)), testing::ElementsAre(-3));
}

TEST(Shrink, EveryCandidateOfARandomGraphIsAGraphFileWithItsInputs) {
  for (uint64_t seed : random_seeds(40)) {
    const Graph graph = parse_graph(random_graph_text(seed));
    NodeId last = graph.size() - 1;
    while (last >= 0 && graph[last].kind() == OpKind::kSource) --last;
    if (last < 0) continue;
    const Case smallest = shrink({graph, generate_inputs(graph, seed)}, [&](const Case& each) {
      EXPECT_EQ(parse_graph(graph_text(each.graph)).inputs().size(), each.inputs.size()) << seed;
      const auto found = each.graph.find(graph[last].name);
      return found && each.graph[*found].op == graph[last].op;
    });
    EXPECT_LE(count_nodes(smallest.graph), 2 + graph[last].operands.size()) << seed;
  }
}

TEST(ShrinkCommand, FindsAKernelThatTheCompilerGetsWrong) {
  const TemporaryFolder folder;
  const std::string file = folder.write("g.fuse", haystack(500, 316));
  const std::string broken =
      "FUSER_EMULATOR_CXX='c++ -D__builtin_coshf=__builtin_sinhf' FUSER_CHECK_DIR=" + folder.path("saved");
  const Outcome outcome = run_fuser("shrink --executor emulator " + file, broken);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(count_nodes(parse_graph(outcome.out)), 2);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("cosh("), HasSubstr("f32[1, 1]")));
  const std::string command = lines_of(outcome.err).back().substr(std::strlen("to repeat it: fuser "));
  EXPECT_EQ(run_fuser(command + " --executor emulator", broken).status, 1) << outcome.err;
}

TEST(ShrinkCommand, TakesATestAndSaysWhenNothingFails) {
  const TemporaryFolder folder;
  const std::string file = folder.write("g.fuse", haystack(60, 31));
  EXPECT_EQ(lines_of(run_fuser("shrink --test '! grep cosh' " + file).out).size(), 3);
  for (const auto& [options, message] : {std::pair("--test true", "nothing to shrink"),
                                         {"--test /no/such/test", "cannot run the test"},
                                         {"--executor reference", "nothing to shrink"}}) {
    const Outcome outcome = run_fuser(fmt::format("shrink {} {}", file, options));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace fuser::test
