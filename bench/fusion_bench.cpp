#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "bench/graphs.h"
#include "logging/log.h"
#include "scheduler/schedule.h"

// The fusion pass, from a graph to its final schedule: fusion/FAMILY/log_off/NODES, and log_on for
// FUSER_LOGS=fusion going to a file. `start_mb` is resident before the pass, with the graph, and `pass_mb` is the most
// that the pass adds.

namespace fuser::bench {
namespace {

void forget_peak_memory() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
}

double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024 / 1e6;
}

void fusion_pass(benchmark::State& state, const Family& family, bool logging) {
  const Graph graph = family.make(state.range(0));
  const auto path = std::filesystem::temp_directory_path() / fmt::format("fuser-bench-{}.log", getpid());
  log::configure({logging ? "fusion" : "", path});
  forget_peak_memory();
  state.counters["start_mb"] = peak_megabytes();
  for ([[maybe_unused]] auto iteration : state) {
    Schedule schedule = make_schedule(graph, find_gpu("h100"));
    state.PauseTiming();
    state.counters["nodes"] = schedule.nodes;
    state.counters["kernels"] = count_gpu_kernels(schedule);
    if (logging) {
      state.counters["log_bytes"] = std::filesystem::file_size(path);
      std::filesystem::resize_file(path, 0);
    }
    // A real pass gets its memory from the system, and only the small graphs here would be spared that.
    schedule = {};
    malloc_trim(0);
    state.ResumeTiming();
  }
  state.counters["pass_mb"] = peak_megabytes() - state.counters["start_mb"];
  state.SetItemsProcessed(state.iterations() * static_cast<int64_t>(state.counters["nodes"]));
  log::configure({});
  std::filesystem::remove(path);
}

[[maybe_unused]] const bool kFusionRegistered = [] {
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
