#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "codegen/source.h"

namespace fuser {

// A launch's code, ready to run. It stays loaded for at least as long as anyone shares it.
struct Function {
  std::string name;
  void* handle;
  Device device;
  int threads;
  int crew;
  bool cooperative;
  int shared_bytes;
  bool overlaps;
  bool synchronizes;
};

using Functions = std::vector<std::shared_ptr<const Function>>;

struct LaunchOn {
  const LaunchSource* source;
  Device device;
  size_t step;
};

// A step of a schedule did not compile, load or launch.
class KernelError : public InternalError {
 public:
  KernelError(const std::string& message, size_t failed_step) : InternalError(message), step(failed_step) {}

  size_t step;
};

// Where generated kernels run: a GPU, or the emulator.
class Target {
 public:
  virtual ~Target() = default;

  // All that a binary depends on besides its source. Empty keeps binaries out of the cache on disk.
  virtual std::string identity(const Gpu& gpu) const = 0;
  virtual std::string build(const LaunchSource& launch, const Gpu& gpu) const = 0;
  // Returns the handle of the binary's kernel, whose name is `function.name`.
  virtual void* load(const std::string& binary, const Function& function) const = 0;
  // Waits for launches that may still be running it.
  virtual void unload(const Function& function) const = 0;

  virtual void launch(const Function& function, int64_t blocks, std::span<const int64_t> arguments,
                      void* stream) const = 0;
  // Between the host and `device`, in order with the stream. It returns when the host's side is done with.
  virtual void copy(void* to, const void* from, size_t bytes, Device device, void* stream) const = 0;
  virtual bool is_capturing(Device device, void* stream) const = 0;

  // A function for each launch. Equal ones are built once, and distinct ones in parallel. Writes the `cache` log.
  // Throws KernelError.
  Functions load_functions(const Gpu& gpu, std::span<const LaunchOn> launches) const;
  // For functions that a CUDA graph has captured, whose end no one reports.
  void keep_loaded(const Functions& functions) const;
  // Of the functions that no program uses, keeps only the `most` that were last asked for. Not during a capture.
  void unload_idle_functions(size_t most) const;

 private:
  struct Loaded {
    std::shared_ptr<const Function> function;
    uint64_t last_request;
  };

  mutable std::mutex mutex_;
  mutable absl::flat_hash_map<std::string, Loaded> loaded_;
  mutable absl::flat_hash_set<std::shared_ptr<const Function>> kept_;
  mutable uint64_t requests_ = 0;
};

const Target& cuda_target();
const Target& emulator_target();

}  // namespace fuser
