#pragma once

#include <span>
#include <vector>

#include "runtime/target.h"

namespace fuser {

struct RecordedLaunch {
  const Function* function;
  int64_t blocks;
  std::vector<int64_t> arguments;

  int registers() const;
  int spilled_bytes() const;  // of one thread
};

// The GPU, keeping a list of what is launched on it. A launch can be replayed while its program and its memory last.
class Recorder : public Target {
 public:
  // The launches since the last call.
  std::vector<RecordedLaunch> take() { return std::exchange(launches_, {}); }

  std::string identity(const Gpu& gpu) const override { return gpu_.identity(gpu); }
  std::string build(const LaunchSource& launch, const Gpu& gpu) const override { return gpu_.build(launch, gpu); }
  void* load(const std::string& binary, const Function& function) const override { return gpu_.load(binary, function); }
  void unload(const Function& function) const override { gpu_.unload(function); }
  void launch(const Function& function, int64_t blocks, std::span<const int64_t> arguments,
              void* stream) const override;
  void copy(void* to, const void* from, size_t bytes, Device device, void* stream) const override {
    gpu_.copy(to, from, bytes, device, stream);
  }
  bool is_capturing(Device device, void* stream) const override { return gpu_.is_capturing(device, stream); }

 private:
  const Target& gpu_ = cuda_target();
  mutable std::vector<RecordedLaunch> launches_;
};

// The median device time of some launches on one GPU, back to back in a CUDA graph. Each of `copies` holds the same
// launches on memory of its own; they take turns, so that none is served from the cache.
double replay_us(std::span<const std::span<const RecordedLaunch>> copies);

}  // namespace fuser
