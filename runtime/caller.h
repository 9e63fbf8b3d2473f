#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "ir/graph.h"

namespace fuser {

// An input of a call. Its device is the one that the graph declares. An opaque input has only its dtype.
struct Argument {
  void* data;
  DType dtype;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;  // in elements

  // No kernel can read such memory, which a mapped file may give.
  bool splits_elements() const {
    const auto address = reinterpret_cast<uintptr_t>(data);
    return address % sizeof(int64_t) != 0 && dtype != DType::kOpaque && address % size_of(dtype) != 0;
  }
};

// A tensor in the memory of a slot. A call's slots are numbered from 0, and the first ones are its inputs.
struct Placed {
  int slot;
  DType dtype;
  Device device;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
  int64_t offset;  // in elements, from the first element of the slot's tensor
  bool whole;      // it is the slot's tensor itself, and not a view of it
};

// Whoever makes a call owns its memory and runs its library calls. One Caller serves one call at a time.
// Its functions may throw, which ends the call. Without the cuda executor, a GPU's memory is host memory.
class Caller {
 public:
  virtual ~Caller() = default;

  // Comes first, with the number of slots.
  virtual void begin(int slots) = 0;
  // The CUDA stream on which to run work for a GPU.
  virtual void* stream(Device device) = 0;
  // Fills a slot with new memory, aligned to 16 bytes, and returns its address.
  virtual void* allocate(const Placed& tensor) = 0;
  // As `allocate`, with the memory of slot `donor`, which has that type and number of bytes and which the next kernel
  // is the last to read. Gives nothing if anyone else can see that memory.
  virtual std::optional<void*> allocate_over(const Placed& /*tensor*/, int /*donor*/) { return std::nullopt; }
  // A slot has had its last use, and work on the stream may still be using its memory. It may be an input's.
  virtual void release(int slot) = 0;
  // Runs an `extern` node. Fills the slot of each result with a tensor of just those sizes and strides, aligned to 16
  // bytes, and writes its address to `addresses`. `indices` has each one's `index=`, or -1 for the node's own result.
  virtual void call_library(const Node& node, std::span<const Placed> operands, std::span<const Placed> results,
                            std::span<const int> indices, std::span<void*> addresses) = 0;
  // Must call `launch`, which starts a kernel. The label has the names of its values, for the caller's profiler.
  virtual void run_kernel(const std::string& /*label*/, absl::FunctionRef<void()> launch) { launch(); }
  // Comes last, once for each output, in order.
  virtual void deliver(const Placed& output) = 0;
};

}  // namespace fuser
