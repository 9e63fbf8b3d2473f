#include "runtime/target.h"

#include <absl/cleanup/cleanup.h>
#include <absl/container/node_hash_map.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "codegen/cache.h"
#include "ir/progress.h"
#include "logging/log.h"

namespace fuser {
namespace {

struct Job {
  LaunchOn launch;
  std::string key;
  CachedBinary binary;
};

void build_all(const Target& target, const Gpu& gpu, std::vector<Job>& jobs) {
  constexpr std::string_view kActivity = "compiling kernels";
  report_progress(kActivity, 0, jobs.size());
  std::atomic<size_t> next = 0;
  auto work = [&](bool reports) {
    // A failure or an interruption leaves the rest undone.
    const absl::Cleanup stop = [&] { next = jobs.size(); };
    for (size_t place = next++; place < jobs.size(); place = next++) {
      if (reports) report_progress(kActivity, place, jobs.size());
      const LaunchSource& source = *jobs[place].launch.source;
      try {
        jobs[place].binary =
            find_or_build(target.identity(gpu) + source.key, [&] { return target.build(source, gpu); });
      } catch (const InternalError& error) {
        throw InternalError(fmt::format("{} does not compile; FUSER_LOGS=ir,code shows its graph and its source\n{}",
                                        source.function, error.what()));
      }
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(jobs.size(), std::thread::hardware_concurrency()))
    helpers.push_back(std::async(std::launch::async, work, false));
  work(true);
  for (std::future<void>& helper : helpers) helper.get();
  report_progress(kActivity, jobs.size(), jobs.size());
}

}  // namespace

std::vector<const Function*> load_functions(const Target& target, const Gpu& gpu, std::span<const LaunchOn> launches) {
  static std::mutex mutex;
  static auto& loaded = *new absl::node_hash_map<std::string, Function>();
  std::vector<std::string> keys;
  std::vector<Job> jobs;
  absl::flat_hash_set<std::string> seen;
  std::unique_lock lock(mutex);
  for (const LaunchOn& launch : launches) {
    const LaunchSource& source = *launch.source;
    keys.push_back(fmt::format("{} {} {} {} {}", target.identity(gpu), launch.device.index, source.cluster,
                               source.shared_bytes, source.key));
    if (!seen.insert(keys.back()).second) continue;
    if (loaded.contains(keys.back())) {
      FUSER_LOG(kCache, kNormal, "hit", fmt::format("{} is already loaded", source.function),
                {{"kernel", source.function}});
    } else {
      jobs.push_back({launch, keys.back()});
    }
  }
  lock.unlock();
  build_all(target, gpu, jobs);

  lock.lock();
  for (const auto& [launch, key, binary] : jobs) {
    const LaunchSource& source = *launch.source;
    if (binary.miss.empty()) {
      FUSER_LOG(kCache, kNormal, "hit", fmt::format("{} came from the cache on disk", source.function),
                {{"kernel", source.function}});
    } else {
      FUSER_LOG(kCache, kNormal, "miss", fmt::format("{} was compiled, since {}", source.function, binary.miss),
                {{"kernel", source.function}, {"why", binary.miss}});
    }
    if (loaded.contains(key)) continue;
    Function function{source.function,     nullptr,         launch.device,      source.threads, source.cluster,
                      source.shared_bytes, source.overlaps, source.synchronizes};
    function.handle = target.load(binary.bytes, function);
    loaded.emplace(key, std::move(function));
  }
  std::vector<const Function*> functions;
  functions.reserve(keys.size());
  for (const std::string& key : keys) functions.push_back(&loaded.at(key));
  return functions;
}

}  // namespace fuser
