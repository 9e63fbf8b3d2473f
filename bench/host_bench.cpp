#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "ir/text.h"
#include "runtime/dry_run.h"

// The host's share of a call: everything but the launch and the allocator's own work.

namespace fuser::bench {
namespace {

constexpr std::string_view kForward = R"(
dim rows = 2048
x = input(bf16[rows, 1024], cuda:0)
weight = input(bf16[1024], cuda:0)
bias = input(bf16[1024], cuda:0)
wide = cast(x, f32)
centre = mean(wide, dims=[1], keepdim=true)
spread = var(wide, dims=[1], keepdim=true, correction=0)
padded = add(spread, 1e-5)
scale = rsqrt(padded)
centred = sub(wide, centre)
unit = mul(centred, scale)
scaled = mul(unit, weight)
shifted = add(scaled, bias)
y = cast(shifted, bf16)
output(y, centre, scale)
)";

constexpr std::string_view kBackward = R"(
dim rows = 2048
dy = input(bf16[rows, 1024], cuda:0)
x = input(bf16[rows, 1024], cuda:0)
weight = input(bf16[1024], cuda:0)
centre = input(f32[rows, 1], cuda:0)
scale = input(f32[rows, 1], cuda:0)
wide = cast(dy, f32)
centred = sub(x, centre)
unit = mul(centred, scale)
weighted = mul(wide, weight)
along = mul(weighted, unit)
slope = mean(along, dims=[1], keepdim=true)
level = mean(weighted, dims=[1], keepdim=true)
tilt = mul(unit, slope)
lowered = sub(weighted, level)
flat = sub(lowered, tilt)
wide_dx = mul(flat, scale)
dx = cast(wide_dx, bf16)
moved = mul(wide, unit)
dweight = sum(moved, dims=[0])
dbias = sum(wide, dims=[0])
output(dx, dweight, dbias)
)";

// Takes turns over `shapes` row counts, each of which has been specialized for.
void call(benchmark::State& state, std::string_view text, int shapes) {
  const DryTarget target;
  Program program(parse_graph(text), {.executor = Executor::kEmulator, .target = &target});
  DryCaller caller;
  std::vector<CallRecord> calls;
  for (int shape = 0; shape < shapes; ++shape) {
    calls.push_back(declared_call(specialize(program.graph(), {{2048 + shape}})));
    caller.run(program, calls.back());
  }
  size_t turn = 0;
  for ([[maybe_unused]] auto iteration : state) {
    caller.run(program, calls[turn]);
    if (++turn == calls.size()) turn = 0;
  }
}

// A call keeps nothing for a shape, so one that was last seen a thousand calls ago is as good as new.
constexpr int kManyShapes = 1000;

void chain(benchmark::State& state) {
  std::string text = "v0 = input(f32[1024], cuda:0)\n";
  for (int link = 0; link < state.range(0); ++link)
    text += fmt::format("v{} = {}(v{}, 1.5)\n", link + 1, link % 2 == 0 ? "mul" : "add", link);
  call(state, fmt::format("dim unused = 2048\n{}output(v{})", text, state.range(0)), 1);
}

// Items are arguments.
void remember_inputs(benchmark::State& state) {
  Graph graph;
  const Sizes sizes = {8, 2048, 4096};
  const Sizes strides = {int64_t{2048} * 4096, 4096, 1};
  const std::vector<Argument> arguments(state.range(0), {nullptr, DType::kBF16, sizes, strides});
  for (size_t input = 0; input < arguments.size(); ++input)
    graph.add_input(fmt::format("x{}", input), {DType::kBF16, {sizes.begin(), sizes.end()}}, Device{0});
  CallRecord record;
  for ([[maybe_unused]] auto iteration : state) {
    record.write(graph, arguments, {});
    benchmark::DoNotOptimize(record);
  }
  state.SetItemsProcessed(state.iterations() * state.range(0));
}

[[maybe_unused]] const bool kHostRegistered = [] {
  for (const auto& [name, text] : {std::pair("LayerNormForward", kForward), {"LayerNormBackward", kBackward}}) {
    benchmark::RegisterBenchmark(fmt::format("{}_ShapeInference", name).c_str(), call, text, kManyShapes);
    benchmark::RegisterBenchmark(fmt::format("{}_NoShapeInferenceCachedBaseline", name).c_str(), call, text, 1);
  }
  benchmark::RegisterBenchmark("chain_call", chain)->RangeMultiplier(4)->Range(2, 128);
  benchmark::RegisterBenchmark("remember_inputs", remember_inputs)->Arg(1)->Arg(200);
  return true;
}();

}  // namespace
}  // namespace fuser::bench
