#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "codegen/source.h"

namespace fuser {

// A launch's code, ready to run. It stays loaded for as long as the process, since a CUDA graph may hold on to it.
struct Function {
  std::string name;
  void* handle;
  Device device;
  int threads;
  int cluster;
  int shared_bytes;
  bool overlaps;
  bool synchronizes;
};

// Where generated kernels run: a GPU, or the emulator.
class Target {
 public:
  virtual ~Target() = default;

  // All that a binary depends on besides its source.
  virtual std::string identity(const Gpu& gpu) const = 0;
  virtual std::string build(const LaunchSource& launch, const Gpu& gpu) const = 0;
  // Returns the handle of the binary's kernel, whose name is `function.name`.
  virtual void* load(const std::string& binary, const Function& function) const = 0;

  virtual void launch(const Function& function, int64_t blocks, std::span<const int64_t> arguments,
                      void* stream) const = 0;
  // Between the host and `device`, in order with the stream. It returns when the host's side is done with.
  virtual void copy(void* to, const void* from, size_t bytes, Device device, void* stream) const = 0;
  virtual bool is_capturing(Device device, void* stream) const = 0;
};

const Target& cuda_target();
const Target& emulator_target();

struct LaunchOn {
  const LaunchSource* source;
  Device device;
};

// A function for each launch. Equal ones are built once, and distinct ones in parallel. Writes the `cache` log.
std::vector<const Function*> load_functions(const Target& target, const Gpu& gpu, std::span<const LaunchOn> launches);

}  // namespace fuser
