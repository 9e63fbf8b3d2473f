#include <fmt/core.h>

#include "diagnose/inputs.h"
#include "diagnose/verdict.h"
#include "ir/text.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

constexpr int64_t kCacheBytes = 64 * 8 * 4;

struct Update {
  const char* name;
  const char* lines;  // over `cache`, `index` and `rows`
  bool is_in_place;
  const char* strides = "[8, 1]";
  int64_t offset = 0;
};

class ScatterIntoAnInput : public testing::TestWithParam<Update> {};

TEST_P(ScatterIntoAnInput, IsRightAndWritesOnlyItsRowsWhereItMay) {
  const Update& update = GetParam();
  const Graph graph = parse_graph(fmt::format(R"(dim N = 64
cache = input(f32[N, 8], cuda:0, strides={})
places = input(i64[2, 1], cuda:0)
rows = input(f32[2, 8], cuda:0)
index = expand(places, shape=[2, 8])
{})",
                                              update.strides, update.lines));
  std::vector<Tensor> inputs = generate_inputs(graph, 1);
  const Tensor moved = Tensor::allocate(inputs[0].dtype, inputs[0].sizes, inputs[0].strides, update.offset);
  copy_elements(std::exchange(inputs[0], moved), moved);
  for (Executor executor : {has_gpu() ? Executor::kCuda : Executor::kEmulator, Executor::kReference}) {
    const Verdict verdict =
        check_graph(graph, inputs, std::nullopt, {.executor = executor, .check = Check::kWrong, .saves = false});
    EXPECT_EQ(verdict.kind, Verdict::Kind::kPassed) << verdict.text;
  }
  const auto schedule = Program(graph, {.executor = Executor::kEmulator}).schedule();
  const Step& scatter = *std::ranges::find_if(schedule->steps, [&](const Step& step) {
    return std::ranges::contains(step.nodes, schedule->graph.find("new").value());
  });
  EXPECT_EQ(scatter.bytes < kCacheBytes, update.is_in_place) << schedule_text(*schedule);
}

constexpr const char* kPlain = "new = scatter(cache, index, rows, dim=0)\nstore(cache, new)";

INSTANTIATE_TEST_SUITE_P(
    With, ScatterIntoAnInput,
    testing::Values(
        Update{"nothing_else", kPlain, true}, Update{"a_misaligned_input", kPlain, true, "[8, 1]", 1},
        Update{"gaps", kPlain, false, "[9, 1]"},
        Update{"columns_first", "new = scatter(cache, index, rows, dim=0, strides=[1, N])\nstore(cache, new)", true,
               "[1, N]"},
        Update{"later_readers", R"(twice = mul(rows, 2)
new = scatter_add(cache, index, twice, dim=0)
store(cache, new)
turned = permute(new, dims=[1, 0])
product = extern("aten.mm.default", rows, turned, result=f32[2, N])
negated = neg(new)
output(product, negated))",
               true},
        Update{"reshapes", R"(wide = reshape(cache, shape=[N, 2, 4])
wide_index = reshape(index, shape=[2, 2, 4])
wide_rows = reshape(rows, shape=[2, 2, 4])
new = scatter_add(wide, wide_index, wide_rows, dim=0, any_order=true)
back = reshape(new, shape=[N, 8])
store(cache, back))",
               true},
        Update{"a_reader_of_the_old",
               "new = scatter(cache, index, rows, dim=0)\nstore(cache, new)\nold = sub(new, cache)\noutput(old)",
               false},
        Update{"itself_as_the_source",
               "own = slice(cache, dim=0, stop=2)\nnew = scatter(cache, index, own, dim=0)\nstore(cache, new)", false},
        Update{"the_old_as_an_output", "new = scatter(cache, index, rows, dim=0)\nstore(cache, new)\noutput(cache)",
               false},
        Update{"the_new_as_an_output", "new = scatter(cache, index, rows, dim=0)\nstore(cache, new)\noutput(new)",
               false}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace fuser::test
