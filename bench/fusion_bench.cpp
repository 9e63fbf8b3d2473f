#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "bench/graphs.h"
#include "logging/log.h"
#include "scheduler/schedule.h"

// The fusion pass, from a graph to its final schedule: fusion/FAMILY/log_off/NODES, and log_on for
// FUSER_LOGS=fusion going to a file.

namespace fuser::bench {
namespace {

void fusion_pass(benchmark::State& state, const Family& family, bool logging) {
  const Graph graph = family.make(state.range(0));
  const auto path = std::filesystem::temp_directory_path() / fmt::format("fuser-bench-{}.log", getpid());
  log::configure({logging ? "fusion" : "", path});
  for ([[maybe_unused]] auto iteration : state) {
    const Schedule schedule = make_schedule(graph, find_gpu("h100"));
    state.PauseTiming();
    state.counters["nodes"] = schedule.nodes;
    state.counters["kernels"] = std::ranges::count(schedule.steps, Step::Kind::kKernel, &Step::kind);
    if (logging) {
      state.counters["log_bytes"] = std::filesystem::file_size(path);
      std::filesystem::resize_file(path, 0);
    }
    state.ResumeTiming();
  }
  state.SetItemsProcessed(state.iterations() * static_cast<int64_t>(state.counters["nodes"]));
  log::configure({});
  std::filesystem::remove(path);
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const Family& family : families()) {
    for (bool logging : {false, true}) {
      const std::string name = fmt::format("fusion/{}/log_{}", family.name, logging ? "on" : "off");
      benchmark::RegisterBenchmark(name.c_str(), fusion_pass, family, logging)
          ->RangeMultiplier(10)
          ->Range(100, 100'000)
          ->Unit(benchmark::kMillisecond);
    }
  }
  return true;
}();

}  // namespace
}  // namespace fuser::bench
