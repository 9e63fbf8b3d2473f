#pragma once

#include <span>
#include <vector>

#include "ir/reference.h"
#include "runtime/program.h"

namespace fuser {

// Like Tensor::allocate, but uninitialized and in a GPU's memory, so that the host cannot read it.
Tensor allocate_on_gpu(Device device, DType dtype, const Sizes& sizes, const Sizes& strides, int64_t offset = 0);

// A caller with memory of its own, on the default stream. Library calls go to `call_builtin_library`.
class PlainCaller : public Caller {
 public:
  enum class Memory : uint8_t {
    kKept,     // a repeated run allocates nothing
    kFreed,    // or written over, at its last use
    kDonated,  // that of the inputs too
  };

  // Copies the inputs with their misalignment, to the GPU under the cuda executor. They may be there already.
  PlainCaller(Program& program, std::span<const Tensor> inputs, std::span<const int64_t> dims,
              Memory memory = Memory::kKept);

  void run();
  // On the host.
  Evaluation results() const;
  std::vector<Tensor> outputs() const;
  // Where the program left them.
  Evaluation results_in_place() const;

  void begin(int slots) override;
  void* stream(Device /*device*/) override { return nullptr; }
  void* allocate(const Placed& tensor) override;
  std::optional<void*> allocate_over(const Placed& tensor, int donor) override;
  void release(int slot) override;
  void call_library(const Node& node, std::span<const Placed> operands, std::span<const Placed> results,
                    std::span<const int> indices, std::span<void*> addresses) override;
  void deliver(const Placed& output) override { outputs_.push_back(view(output)); }

 private:
  struct Held {
    Tensor tensor;
    Device device;                       // the host, unless `tensor.data` is in a GPU's memory
    std::span<const std::byte> guarded;  // on the host: the memory that holds it, with a margin at each end

    void check_margins() const;
  };

  Held make(DType dtype, const Sizes& sizes, const Sizes& strides, Device device, int64_t offset = 0) const;
  Held view(const Placed& placed) const;
  static Tensor download(const Held& held);
  static void upload(const Held& held, const Tensor& from);

  Program& program_;
  std::vector<int64_t> dims_;
  Memory memory_;
  std::vector<Held> slots_;
  std::vector<Held> outputs_;
};

// Runs a program once with a PlainCaller. The given inputs are not changed. `dims` is as for Program::run.
Evaluation run_on_host_tensors(Program& program, std::span<const Tensor> inputs, std::span<const int64_t> dims = {});

}  // namespace fuser
