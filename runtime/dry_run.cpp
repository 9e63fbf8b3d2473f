#include "runtime/dry_run.h"

#include <algorithm>

namespace fuser {

std::string DryTarget::build(const LaunchSource& /*launch*/, const Gpu& /*gpu*/) const {
  ++sources_;
  return "";
}

std::byte* DryCaller::host_memory(size_t slot, int64_t bytes) {
  if (host_memory_.size() <= slot) host_memory_.resize(slot + 1);
  host_memory_[slot].resize(bytes);
  return host_memory_[slot].data();
}

void DryCaller::run(Program& program, const CallRecord& call) {
  constexpr uintptr_t kAlignment = 256;
  const Graph& graph = program.graph();
  arguments_.clear();
  uintptr_t next = kAlignment;
  for (const InputRecord& input : call.inputs) {
    const int64_t bytes = span_bytes(input.dtype, input.sizes, input.strides);
    const bool on_host = graph[graph.inputs()[arguments_.size()]].device.is_host();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads a GPU's memory here
    auto* const made_up = reinterpret_cast<std::byte*>(next + input.offset * size_of(input.dtype));
    next += (bytes / kAlignment + 2) * kAlignment;
    arguments_.push_back(
        {on_host ? host_memory(arguments_.size(), bytes) : made_up, input.dtype, input.sizes, input.strides});
  }
  expect(program.run(arguments_, *this, call.dims), "made-up addresses do not overlap");
}

void DryCaller::begin(int slots) {
  bytes_.assign(slots, 0);
  live_bytes_ = peak_bytes_ = allocations_ = 0;
}

void* DryCaller::allocate(const Placed& tensor) {
  const int64_t bytes = span_bytes(tensor.dtype, tensor.sizes, tensor.strides);
  if (tensor.device.is_host()) return host_memory(tensor.slot, bytes);
  ++allocations_;
  live_bytes_ += bytes_[tensor.slot] = bytes;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  return nullptr;
}

std::optional<void*> DryCaller::allocate_over(const Placed& tensor, int donor) {
  if (bytes_[donor] == 0) return std::nullopt;  // an input
  bytes_[tensor.slot] = std::exchange(bytes_[donor], 0);
  return nullptr;
}

void DryCaller::call_library(const Node& /*node*/, std::span<const Placed> /*operands*/,
                             std::span<const Placed> results, std::span<const int> /*indices*/,
                             std::span<void*> addresses) {
  for (size_t result = 0; result < results.size(); ++result) addresses[result] = allocate(results[result]);
}

}  // namespace fuser
