#pragma once

#include <atomic>
#include <vector>

#include "runtime/program.h"

// Calls that do everything but compile, launch and use a GPU's memory.

namespace fuser {

class DryTarget : public Target {
 public:
  // How many distinct sources a real target would have compiled.
  int sources() const { return sources_; }

  std::string identity(const Gpu& /*gpu*/) const override { return ""; }
  std::string build(const LaunchSource& /*launch*/, const Gpu& /*gpu*/) const override;
  void* load(const std::string& /*binary*/, const Function& /*function*/) const override { return nullptr; }
  void unload(const Function& /*function*/) const override {}
  void launch(const Function& /*function*/, int64_t /*blocks*/, std::span<const int64_t> /*arguments*/,
              void* /*stream*/) const override {}
  void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/, Device /*device*/, void* /*stream*/) const override {}
  bool is_capturing(Device /*device*/, void* /*stream*/) const override { return false; }

 private:
  mutable std::atomic<int> sources_ = 0;
};

// For a program on a DryTarget. It counts the GPU memory that a call asks for.
class DryCaller : public Caller {
 public:
  // Runs a program on inputs of these sizes, strides and offsets.
  void run(Program& program, const CallRecord& call);

  // Of the last call, without its inputs.
  int64_t peak_bytes() const { return peak_bytes_; }
  int allocations() const { return allocations_; }

  void begin(int slots) override;
  void* stream(Device /*device*/) override { return nullptr; }
  void* allocate(const Placed& tensor) override;
  std::optional<void*> allocate_over(const Placed& tensor, int donor) override;
  void release(int slot) override { live_bytes_ -= bytes_[slot]; }
  void call_library(const Node& node, std::span<const Placed> operands, std::span<const Placed> results,
                    std::span<const int> indices, std::span<void*> addresses) override;
  void deliver(const Placed& /*output*/) override {}

 private:
  std::byte* host_memory(size_t slot, int64_t bytes);

  std::vector<Argument> arguments_;
  std::vector<std::vector<std::byte>> host_memory_;  // by slot
  std::vector<int64_t> bytes_;                       // by slot
  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  int allocations_ = 0;
};

}  // namespace fuser
