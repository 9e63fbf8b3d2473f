#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <map>

#include "bench/graphs.h"
#include "codegen/nvrtc.h"
#include "codegen/source.h"

// What follows the fusion pass, for all the kernels of a graph: codegen/FAMILY/NODES and nvrtc/FAMILY/NODES.

namespace fuser::bench {
namespace {

// By key, since equal kernels are compiled once.
std::map<std::string, std::string> distinct_sources(const Schedule& schedule) {
  std::map<std::string, std::string> sources;
  for (const Step& step : schedule.steps) {
    if (step.kind != Step::Kind::kKernel) continue;
    for (LaunchSource& launch : generate(schedule, step).launches) sources[launch.key] = std::move(launch.source);
  }
  return sources;
}

void code_generation(benchmark::State& state, const Family& family) {
  const Schedule schedule = make_schedule(family.make(state.range(0)), find_gpu("h100"));
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(distinct_sources(schedule));
  state.SetItemsProcessed(state.iterations() * schedule.nodes);
}

// One after the other, and without the cache.
void compilation(benchmark::State& state, const Family& family) {
  const Gpu& gpu = find_gpu("h100");
  const std::map<std::string, std::string> sources = distinct_sources(make_schedule(family.make(state.range(0)), gpu));
  compile_cubin(sources.begin()->second, gpu.architecture);  // loads NVRTC
  for ([[maybe_unused]] auto iteration : state) {
    for (const auto& [key, source] : sources) benchmark::DoNotOptimize(compile_cubin(source, gpu.architecture));
  }
  state.counters["sources"] = sources.size();
}

[[maybe_unused]] const bool kCodegenRegistered = [] {
  for (const Family& family : families()) {
    benchmark::RegisterBenchmark(fmt::format("codegen/{}", family.name).c_str(), code_generation, family)
        ->Arg(100)
        ->Arg(10'000)
        ->Unit(benchmark::kMillisecond);
    benchmark::RegisterBenchmark(fmt::format("nvrtc/{}", family.name).c_str(), compilation, family)
        ->Arg(100)
        ->Unit(benchmark::kMillisecond);
  }
  return true;
}();

}  // namespace
}  // namespace fuser::bench
