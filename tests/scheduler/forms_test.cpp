#include <fmt/core.h>

#include <algorithm>

#include "codegen/nvrtc.h"
#include "codegen/prelude.h"
#include "codegen/source.h"
#include "codegen/value_printer.h"
#include "diagnose/compare.h"
#include "diagnose/inputs.h"
#include "ir/text.h"
#include "runtime/host_call.h"
#include "scheduler/plan.h"
#include "tests/support/testing.h"

// One small graph for each form that a launch can take. The tiny GPU's whims, ever wilder, are tried until the planner
// picks it.

namespace fuser::test {
namespace {

constexpr std::string_view kSoftmax = R"(
  x = input(bf16[{0}, {1}], cuda:0)
  f = cast(x, f32)
  top = amax(f, dims=[{2}], keepdim=true)
  below = sub(f, top)
  power = exp(below)
  total = sum(power, dims=[{2}], keepdim=true)
  share = div(power, total)
  y = cast(share, bf16)
  output(y))";

constexpr std::string_view kNorm = R"(
  x = input(bf16[{0}, {1}], cuda:0)
  skip = input(bf16[{0}, {1}], cuda:0)
  w = input(bf16[{1}], cuda:0)
  h = add(x, skip)
  f = cast(h, f32)
  spread = var(f, dims=[{2}], keepdim=true)
  scaled = div(f, spread)
  weighted = mul(scaled, w)
  y = cast(weighted, bf16)
  output(h, y))";

constexpr std::string_view kGradient = R"(
  x = input(f32[{0}, {1}], cuda:0)
  dy = input(f32[{0}, {1}], cuda:0)
  product = mul(x, dy)
  along = mean(product, dims=[{2}], keepdim=true)
  dx = sub(dy, along)
  across = sum(dy, dims=[{3}])
  output(dx, across))";

constexpr std::string_view kSheets = R"(
  x = input(f32[{0}, {1}, 3], cuda:0, strides=[{1}, 1, {0} * {1}])
  along = mean(x, dims=[{2}], keepdim=true)
  centred = sub(x, along)
  by_sample = sum(centred, dims=[{3}])
  position = argmax(x, dims=[{3}])
  across = amin(x, dims=[{3}, 2])
  output(centred, by_sample, position, across))";

constexpr std::string_view kSegments = R"(
  x = input(bf16[{0}, {1}, 64], cuda:0)
  f = cast(x, f32)
  offset = mean(f, dims=[1, 2], keepdim=true)
  centred = sub(f, offset)
  scale = amax(centred, dims=[2], keepdim=true)
  middle = mean(centred, dims=[2], keepdim=true)
  scaled = fma(centred, scale, middle)
  y = cast(scaled, bf16)
  output(y, scale))";

constexpr std::string_view kOtherLengths = R"(
  x = input(f32[{0}, {1}], cuda:0)
  spread = var(x, dims=[1], keepdim=true)
  position = argmax(x, dims=[1], keepdim=true)
  scaled = fma(x, spread, position)
  first = slice(scaled, dim=1, stop={1} // 3)
  last = slice(scaled, dim=1, start={1} - {1} // 3)
  pair = sub(first, last)
  y = pad(pair, low=[0, 0], high=[0, 7])
  output(y))";

constexpr std::string_view kPacked = R"(
  x = input(f32[{0}, {1}], cuda:0)
  top = amax(x, dims=[1], keepdim=true)
  least = amin(x, dims=[1], keepdim=true)
  middle = add(top, least)
  codes = gt(x, middle)
  even = slice(codes, dim=1, step=2)
  odd = slice(codes, dim=1, start=1, step=2)
  y = ne(even, odd)
  output(y, top))";

constexpr std::string_view kOtherRows = R"(
  x = input(f32[{0}, {1}], cuda:0)
  ids = input(i64[{0}, 1], cuda:0)
  top = amax(x, dims=[1], keepdim=true)
  below = sub(x, top)
  spread = var(below, dims=[1], keepdim=true)
  scaled = mul(below, spread)
  index = expand(ids, shape=[{0}, {1}])
  taken = gather(scaled, index, dim=0)
  y = pad(taken, low=[2, 0], high=[1, 0])
  output(y))";

// None of these states starts at zero.
constexpr std::string_view kExtremes = R"(
  x = input(f32[{0}, {1}], cuda:0, range=[-1.01, -0.99])
  along = sum(x, dims=[{2}])
  largest = amax(x, dims=[{3}])
  position = argmax(x, dims=[{3}])
  product = prod(x, dims=[{3}])
  output(along, largest, position, product))";

constexpr std::string_view kTranspose = R"(
  x = input(bf16[{0}, {1}], cuda:0)
  turned = permute(x, dims=[1, 0])
  y = relu(turned, strides=[{0}, 1])
  best = argmax(x)
  output(y, best))";

constexpr std::string_view kScatter = R"(
  table = input(f32[9, {1}], cuda:0)
  rows = input(f32[{0}, {1}], cuda:0)
  ids = input(i64[{0}, 1], cuda:0)
  index = expand(ids, shape=[{0}, {1}])
  y = scatter_add(table, index, rows, dim=0, any_order={4})
  output(y))";

// Each table has ten places for a row. That of the codes waits for a reduction, which they themselves do not.
constexpr std::string_view kQuantizedCache = R"(
  x = input(bf16[{0}, {1}], cuda:0)
  codes = input(f8e4m3[{0}1, {1}], cuda:0)
  scales = input(f32[{0}1, 1], cuda:0)
  rows = arange(i64[{0}], cuda:0)
  column = reshape(rows, shape=[{0}, 1])
  place = mul(column, 10)
  best = argmax(x, dims=[1], keepdim=true)
  digit = fmod(best, 10)
  shifted = add(place, digit)
  index = expand(shifted, shape=[{0}, {1}])
  wide = cast(x, f32)
  scale = amax(wide, dims=[1], keepdim=true)
  narrow = cast(x, f8e4m3)
  new_codes = scatter(codes, index, narrow, dim=0, any_order=true)
  new_scales = scatter(scales, place, scale, dim=0, any_order=true)
  store(codes, new_codes)
  output(new_scales))";

constexpr std::string_view kScan = R"(
  x = input(f32[{0}, {1}], cuda:0)
  ids = input(i32[{0}, {1}], cuda:0)
  running = cumsum(x, dim={2})
  top = amax(running, dims=[{2}], keepdim=true)
  y = sub(running, top)
  odd = bitwise_or(ids, 1)
  products = cumprod(odd, dim={2})
  mixed = add(y, products)
  output(running, products, mixed))";

constexpr std::string_view kStencil = R"(
  x = input(bf16[{0}, {1}], cuda:0)
  even = slice(x, dim=1, step=2)
  odd = slice(x, dim=1, start=1, step=2)
  before = pad(odd, low=[0, 1], high=[0, -1], value=-inf)
  pair = maximum(even, odd)
  largest = maximum(pair, before)
  y = flip(largest, dims=[1])
  z = neg(y)
  output(z))";

constexpr std::string_view kCat = R"(
  x = input(bf16[3, {0}, {1}], cuda:0)
  w = input(bf16[3, 1, {1}], cuda:0)
  changed = relu(x)
  joined = cat(w, changed, w, x, w, w, x, w, changed, dim=1)
  y = mul(joined, 3)
  output(y))";

constexpr std::string_view kNormedPart = R"(
  x = input(f32[{0}, {1}], cuda:0)
  w = input(f32[{0}, {1}], cuda:0)
  spread = var(x, dims=[1], keepdim=true)
  scaled = mul(x, spread)
  y = cat(w, scaled, dim=1)
  output(y))";

constexpr std::string_view kStack = R"(
  x = input(bf16[{0}, {1}], cuda:0)
  a = sin(x)
  b = cos(a)
  c = mul(a, b)
  y = cat(a, b, c, dim={2})
  output(y, c))";

// What it loads outweighs what it stores, and starts within a vector.
constexpr std::string_view kShiftedStack = R"(
  x = input(f32[{0}, {1}], cuda:0)
  rest = slice(x, dim=0, start=1)
  a = sin(rest)
  b = cos(a)
  both = cat(a, b, dim=1)
  y = cast(both, f8e4m3)
  output(y))";

struct Form {
  const char* name;
  std::string_view graph;
  int rows;
  int columns;
  int dim;
  bool (*matches)(const Stage&);

  Graph parse() const { return parse_graph(fmt::format(fmt::runtime(graph), rows, columns, dim, 1 - dim, dim == 1)); }
};

template <class Test>
bool any_value(const Stage& stage, Test test) {
  return std::ranges::any_of(stage.body.values, test);
}

bool reloads(const Stage& stage) {
  return stage.work.passes == 0 && stage.work.streamed_bytes == 2 && stage.work.written_bytes > 0;
}

// clang-format off
const std::vector<Form> kForms = {
    {"RowInAWarp", kSoftmax, 40, 256, 1, [](const Stage& s) { return s.work.passes > 1 && s.mapping.columns.threads <= 32 && !s.mapping.columns.loops; }},
    {"RowInABlock", kSoftmax, 5, 2048, 1, [](const Stage& s) { return s.mapping.columns.threads > 32 && s.mapping.columns.blocks == 1 && !s.mapping.columns.loops; }},
    {"RowInACluster", kSoftmax, 2, 8192, 1, [](const Stage& s) { return s.mapping.cluster() > 1 && !s.mapping.columns.loops; }},
    {"RowInSharedMemory", kSoftmax, 3, 12000, 1, [](const Stage& s) { return s.mapping.columns.loops && s.mapping.staged_turns > 0; }},
    {"RowReadTwice", kSoftmax, 3, 70000, 1, [](const Stage& s) { return s.work.passes > 1 && s.mapping.columns.loops && s.mapping.staged_turns == 0; }},
    {"OnlineSoftmax", kSoftmax, 3, 20001, 1, [](const Stage& s) { return any_value(s, [](const Value& v) { return v.state.op == Op::kExp; }); }},
    {"PeeledWithShiftedWeights", kNorm, 7, 1021, 1, [](const Stage& s) { return s.work.peeled && s.work.shifted_loads > 0 && s.work.passes > 1; }},
    {"FlatTile", kNorm, 301, 31, 1, [](const Stage& s) { return s.work.tiled; }},
    {"VectorsOfWholeRows", kSoftmax, 1001, 2, 1, [](const Stage& s) { return s.work.transposes(); }},
    {"ColumnsInACluster", kNorm, 700, 64, 0, [](const Stage& s) { return s.work.rows_fast && s.mapping.cluster() > 1; }},
    {"ColumnsOverLaunches", kNorm, 3000, 32, 0, [](const Stage& s) { return !s.partials.empty() && s.partials[0].in_vectors; }},
    {"LoadsAnEarlierWrite", kNorm, 3000, 32, 0, reloads},
    {"RowsAndColumnsFetchedAhead", kGradient, 300, 256, 1, [](const Stage& s) { return s.mapping.rows.loops && s.mapping.staged_rows > 1; }},
    {"ColumnStatesInSteps", kExtremes, 300, 72, 1, [](const Stage& s) { return s.work.across_words > 1 && s.mapping.columns.steps > 1; }},
    {"RowsAndColumnsInTiles", kGradient, 1500, 13, 1, [](const Stage& s) { return s.mapping.rows.loops && s.work.tiled; }},
    {"RowsAndColumnsInAClusterLoop", kGradient, 20, 4096, 1, [](const Stage& s) { return s.mapping.rows.loops && s.mapping.cluster() > 1; }},
    {"SheetsFetchedAhead", kSheets, 101, 256, 1, [](const Stage& s) { return s.work.sheets != 1 && s.mapping.staged_rows > 1 && s.mapping.rows.blocks.hint() > 3; }},
    {"SheetsInVectors", kSheets, 5, 3000, 0, [](const Stage& s) { return s.work.sheets != 1 && s.mapping.rows.lanes > 1 && s.mapping.rows.loops; }},
    {"SheetsOfStrips", kSheets, 300, 84, 0, [](const Stage& s) { return s.work.sheets != 1 && s.mapping.columns.loops; }},
    {"SegmentsInRegisters", kSegments, 9, 21, 1, [](const Stage& s) { return s.work.segment_threads == 8 && s.mapping.keeps_values() && s.mapping.columns.steps > 1; }},
    {"SegmentsInALoop", kSegments, 3, 201, 1, [](const Stage& s) { return s.work.segment_threads == 8 && s.mapping.columns.loops && s.mapping.cluster() > 1; }},
    {"SeveralTermsAtAPoint", kOtherLengths, 9, 1203, 1, [](const Stage& s) { return any_value(s, [](const Value& v) { return v.terms == 3 && v.mask != kNoValue; }); }},
    {"SeveralTermsInALoop", kOtherLengths, 3, 30000, 1, [](const Stage& s) { return s.mapping.columns.loops && any_value(s, [](const Value& v) { return v.terms == 3; }); }},
    {"PackedBesideItsStatistics", kPacked, 4099, 16, 1, [](const Stage& s) { return s.work.columns == 8 && s.work.passes > 1; }},
    {"RowsThatAReaderAsksFor", kOtherRows, 21, 520, 1, [](const Stage& s) { return s.work.passes == 3 && s.work.rows == 24; }},
    {"TilesInACluster", kGradient, 40, 2049, 1, [](const Stage& s) { return s.work.tiled && s.mapping.cluster() > 1 && s.mapping.rows.loops; }},
    {"NextRowsFetchedInTheLastPass", kSoftmax, 19, 24001, 1, [](const Stage& s) { return s.mapping.rows.loops && s.mapping.columns.loops && s.mapping.cluster() > 1 && s.mapping.stagger.crews > 0; }},
    {"ColumnStatesOfEachLap", kGradient, 100, 840, 0, [](const Stage& s) { return s.mapping.rows.loops && s.mapping.columns.loops && s.work.across_words > 0; }},
    {"RowsInTheGrid", kSoftmax, 5, 20001, 1, [](const Stage& s) { return s.mapping.meeting == Meeting::kGrid && !s.mapping.zigzags; }},
    {"ColumnStatesInTheGrid", kGradient, 11, 4095, 1, [](const Stage& s) { return s.mapping.meeting == Meeting::kGrid && s.mapping.rereads; }},
    {"StripsInTheGrid", kSoftmax, 900, 72, 0, [](const Stage& s) { return s.mapping.meeting == Meeting::kGrid && s.mapping.rows.blocks != 1 && s.mapping.rows.lanes > 1; }},
    {"RowsLongerThanTheChip", kSoftmax, 3, 90001, 1, [](const Stage& s) { return s.mapping.meeting == Meeting::kGrid && s.mapping.zigzags; }},
    {"StripsLongerThanTheirCluster", kSoftmax, 3000, 72, 0, [](const Stage& s) { return s.mapping.cluster() > 1 && s.mapping.zigzags; }},
    {"TransposeWithAReduction", kTranspose, 136, 200, 0, [](const Stage& s) { return s.work.crossing_bytes > 0 && s.work.all_words > 0; }},
    {"ScanInAWarp", kScan, 37, 50, 1, [](const Stage& s) { return s.work.scan_words > 1 && s.mapping.columns.threads <= 32; }},
    {"ScanInALoop", kScan, 3, 9001, 1, [](const Stage& s) { return s.work.scan_words > 1 && s.work.peeled && s.mapping.columns.loops && s.mapping.columns.threads > 32; }},
    {"ScanDownColumns", kScan, 700, 24, 0, [](const Stage& s) { return s.work.scan_words > 1 && s.mapping.rows.lanes > 1 && s.mapping.threads() > 32 * s.mapping.rows.threads; }},
    {"Windows", kStencil, 33, 48, 1, [](const Stage& s) { return std::ranges::count(s.loads, true, &Access::windowed) == 3; }},
    {"PieceOfACat", kCat, 17, 72, 1, [](const Stage& s) { return s.stores[0].index.constant != 0; }},
    {"PartsInOneThread", kStack, 1, 5120, 0, [](const Stage& s) { return s.stores.size() == 4; }},
    {"InterleavedParts", kStack, 5003, 1, 1, [](const Stage& s) { return s.stores.size() == 2 && s.ragged_columns && std::ranges::contains(s.stores, 24, [](const StageStore& store) { return store.access.elements; }); }},
    {"InterleavedPartsInAPeeledRow", kShiftedStack, 5003, 1, 1, [](const Stage& s) { return s.work.peeled && s.stores[0].values.size() == 2; }},
    {"PieceWithAReduction", kNormedPart, 5, 72, 1, [](const Stage& s) { return s.work.passes == 2 && s.stores[0].index.constant != 0; }},
    {"OrderedScatter", kScatter, 300, 132, 0, [](const Stage& s) { return s.work.ordered; }},
    {"AtomicScatter", kScatter, 300, 20, 1, [](const Stage& s) { return !s.stores.empty() && s.stores[0].adds; }},
    {"ScattersBesideReductions", kQuantizedCache, 37, 128, 1, [](const Stage& s) { return s.work.passes == 2 && s.stores.size() == 2; }},
};
// clang-format on

void PrintTo(const Form& form, std::ostream* out) { *out << form.name; }  // NOLINT(readability-identifier-naming)

class KernelForm : public testing::TestWithParam<Form> {
 protected:
  void SetUp() override {
    constexpr int kTries = 1500;
    constexpr double kBolder = 0.01;
    for (gpu_.whim_seed = 0; gpu_.whim_seed < kTries; ++gpu_.whim_seed, gpu_.whim += kBolder) {
      for (const Step& step : make_schedule(graph_, gpu_, options_).steps) {
        for (const auto& plan : step.plans) {
          if (std::ranges::any_of(plan->stages, GetParam().matches)) return;
        }
      }
    }
    FAIL() << "the planner never takes this form";
  }

  void expect_right(Executor executor) const {
    const std::vector<Tensor> inputs = generate_inputs(graph_, 1);
    Program program(graph_, {.executor = executor, .gpu = gpu_, .schedule = options_});
    const Comparison comparison = compare_with_reference(graph_, inputs, run_on_host_tensors(program, inputs, {}));
    EXPECT_TRUE(comparison.passed()) << comparison.text();
  }

  const Graph graph_ = GetParam().parse();
  const ScheduleOptions options_ = {.force = true};  // the model may find a form too slow for so small a graph
  Gpu gpu_ = find_gpu("tiny");
};

TEST_P(KernelForm, IsRightOnTheEmulator) { expect_right(Executor::kEmulator); }

TEST_P(KernelForm, IsRightOnTheGpu) {
  if (!has_gpu()) GTEST_SKIP() << "there is no GPU";
  expect_right(Executor::kCuda);
}

TEST_P(KernelForm, HasNoVariableThatHidesAFunctionOfAnOperation) {
  const Schedule schedule = make_schedule(graph_, gpu_, options_);
  const std::string source = generate(schedule, schedule.steps.front()).text();
  const std::string bodies = source.substr(source.find("struct Entry0"));
  for (const OpInfo& op : all_ops()) {
    const std::string meanings = fmt::format("{} {}", op.float_meaning, op.integer_meaning);
    for (size_t call = meanings.find('('); call != std::string::npos; call = meanings.find('(', call + 1)) {
      const size_t start = meanings.find_last_not_of("abcdefghijklmnopqrstuvwxyz_0123456789", call - 1) + 1;
      if (call <= start) continue;
      const std::string function = meanings.substr(start, call - start);
      EXPECT_FALSE(bodies.contains(" " + function + " = ")) << function;
    }
  }
}

TEST(CooperativeLaunch, LeavesRoomForReductionsOverEverything) {
  std::string text = "x = input(f64[691, 9000, 16], cuda:0)\nm = sum(x, dims=[1], keepdim=true)\ny = sub(x, m)\n";
  std::string outputs = "y";
  for (int factor = 2; factor < 16; ++factor) {
    text += fmt::format("p{0} = mul(y, {0})\nr{0} = var(p{0})\n", factor);
    outputs += fmt::format(", r{}", factor);
  }
  for (const Gpu& gpu : known_gpus()) {
    const Schedule schedule = make_schedule(parse_graph(fmt::format("{}output({})", text, outputs)), gpu);
    for (const Step& step : schedule.steps) EXPECT_NO_THROW(generate(schedule, step)) << gpu.name;
  }
}

TEST(Tiles, CompileForEveryType) {
  for (const char* type : {"bool", "u8", "i8", "i16", "i32", "i64", "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"}) {
    const std::string element(memory_type(*find_dtype(type)));
    const std::string kernel = fmt::format(
        "extern \"C\" __global__ void copy(const {0}* from, {0}* to, int count) {{\n"
        "  const Tile<{0}, 4096, 256> tile(shared_memory(), count);\n"
        "  tile.fetch(from, count, count);\n"
        "  tile.flush(to, count);\n"
        "}}\n",
        element);
    EXPECT_THAT(compile_cubin(prelude_for(kernel) + kernel, find_gpu("h100").architecture),
                testing::StartsWith("\177ELF"));
  }
}

TEST(States, HaveNoDefaultMemberInitializers) {
  const std::string prelude = prelude_for("Sum Product Largest Smallest Best Exponentials Deviation");
  EXPECT_THAT(prelude, testing::HasSubstr("struct Deviation"));
  bool in_struct = false;
  for (const std::string& line : lines_of(prelude)) {
    in_struct = line.starts_with("struct ") || (in_struct && line != "};");
    EXPECT_FALSE(in_struct && testing::Value(line, testing::MatchesRegex("  [A-Za-z]+ [a-z]+ = .*"))) << line;
  }
}

TEST_P(KernelForm, CompilesForTheNewestGpu) {
  const Schedule schedule = make_schedule(graph_, gpu_, options_);
  for (const Step& step : schedule.steps) {
    for (const LaunchSource& launch : generate(schedule, step).launches)
      EXPECT_THAT(compile_cubin(launch.source, find_gpu("b200").architecture), testing::StartsWith("\177ELF"));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, KernelForm, testing::ValuesIn(kForms), [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace fuser::test
