#include "runtime/target.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <future>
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
  if (jobs.empty()) return;
  const std::string identity = target.identity(gpu);
  std::atomic<size_t> next = 0;
  auto work = [&](bool reports) {
    // A failure or an interruption leaves the rest undone.
    const absl::Cleanup stop = [&] { next = jobs.size(); };
    for (size_t place = next++; place < jobs.size(); place = next++) {
      if (reports) report_progress(kActivity, place, jobs.size());
      const LaunchSource& source = *jobs[place].launch.source;
      try {
        auto build = [&] { return target.build(source, gpu); };
        jobs[place].binary = identity.empty() ? CachedBinary{build(), "its target has no cache"}
                                              : find_or_build(identity + source.key, build);
      } catch (const InternalError& error) {
        throw KernelError(fmt::format("{} does not compile\n{}", source.function, error.what()),
                          jobs[place].launch.step);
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

Functions Target::load_functions(const Gpu& gpu, std::span<const LaunchOn> launches) const {
  std::vector<std::string> keys;
  std::vector<Job> jobs;
  absl::flat_hash_map<std::string, std::shared_ptr<const Function>> found;
  std::unique_lock lock(mutex_);
  for (const LaunchOn& launch : launches) {
    const LaunchSource& source = *launch.source;
    keys.push_back(fmt::format("{} {} {} {} {}", gpu.architecture, launch.device.index, source.crew,
                               source.shared_bytes, source.key));
    if (!found.try_emplace(keys.back()).second) continue;
    if (const auto loaded = loaded_.find(keys.back()); loaded != loaded_.end()) {
      found[keys.back()] = loaded->second.function;
      loaded->second.last_request = ++requests_;
      FUSER_LOG(kCache, kNormal, "hit", fmt::format("{} is already loaded", source.function),
                {{"kernel", source.function}});
    } else {
      jobs.push_back({launch, keys.back()});
    }
  }
  lock.unlock();
  build_all(*this, gpu, jobs);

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
    if (!loaded_.contains(key)) {
      Function function{source.function,     nullptr,         launch.device,
                        source.threads,      source.crew,     source.cooperative,
                        source.shared_bytes, source.overlaps, source.synchronizes};
      try {
        function.handle = load(binary.bytes, function);
      } catch (const InternalError& error) {
        throw KernelError(error.what(), launch.step);
      }
      loaded_[key] = {std::make_shared<Function>(std::move(function)), ++requests_};
    }
    found[key] = loaded_[key].function;
  }
  Functions functions;
  functions.reserve(keys.size());
  for (const std::string& key : keys) functions.push_back(found.at(key));
  return functions;
}

void Target::keep_loaded(const Functions& functions) const {
  const std::lock_guard lock(mutex_);
  kept_.insert(functions.begin(), functions.end());
}

void Target::unload_idle_functions(size_t most) const {
  const std::lock_guard lock(mutex_);
  if (loaded_.size() <= most) return;
  std::vector<std::pair<uint64_t, std::string>> idle;
  for (const auto& [key, loaded] : loaded_) {
    if (loaded.function.use_count() == 1) idle.emplace_back(loaded.last_request, key);
  }
  std::ranges::sort(idle, std::greater());
  for (size_t place = most; place < idle.size(); ++place)
    unload(*loaded_.extract(idle[place].second).mapped().function);
}

}  // namespace fuser
