#include "runtime/host_call.h"

#include <algorithm>

#include "runtime/driver.h"
#include "runtime/target.h"

namespace fuser {
namespace {

// Nothing may write to these many bytes before and after a tensor.
constexpr int64_t kMarginBytes = 256;
constexpr std::byte kMarginByte{0x5a};

}  // namespace

Tensor allocate_on_gpu(Device device, DType dtype, const Sizes& sizes, const Sizes& strides, int64_t offset) {
  Tensor tensor{dtype, sizes, strides};
  const DeviceScope scope(device);
  CUdeviceptr address = 0;
  const int64_t skipped = offset * size_of(dtype);
  check_cuda(driver().allocate(&address, std::max<int64_t>(skipped + tensor.span_bytes(), 1)), "allocating a tensor");
  tensor.data = reinterpret_cast<std::byte*>(address + skipped);  // NOLINT(performance-no-int-to-ptr)
  tensor.owner.reset(tensor.data, [address, device](std::byte*) {
    const DeviceScope owner(device);
    driver().synchronize(nullptr);
    driver().free(address);
  });
  return tensor;
}

PlainCaller::PlainCaller(Program& program, std::span<const Tensor> inputs, std::span<const int64_t> dims, Memory memory)
    : program_(program), dims_(dims.begin(), dims.end()), memory_(memory) {
  const Graph& graph = program.graph();
  expect(inputs.size() == graph.inputs().size(), "there is a tensor for each input");
  for (const Tensor& input : inputs) {
    slots_.push_back(make(input.dtype, input.sizes, input.strides, graph[graph.inputs()[slots_.size()]].device,
                          input.misalignment()));
    upload(slots_.back(), input);
  }
}

PlainCaller::Held PlainCaller::make(DType dtype, const Sizes& sizes, const Sizes& strides, Device device,
                                    int64_t offset) const {
  if (device.is_host() || program_.options().executor != Executor::kCuda) {
    Tensor tensor{dtype, sizes, strides};
    const int64_t skipped = offset * size_of(dtype);
    const int64_t bytes = tensor.span_bytes() + 2 * kMarginBytes;
    const Tensor memory = Tensor::allocate(DType::kU8, {skipped + bytes}, {1});
    const std::span guarded(memory.data + skipped, bytes);
    tensor.data = guarded.data() + kMarginBytes;
    tensor.owner = memory.owner;
    std::ranges::fill(guarded, kMarginByte);
    // An element that a kernel fails to write shows as a NaN or as -1.
    std::fill_n(tensor.data, tensor.span_bytes(), std::byte{0xff});
    return {tensor, Device(), guarded};
  }
  return {allocate_on_gpu(device, dtype, sizes, strides, offset), device};
}

void PlainCaller::Held::check_margins() const {
  auto is_intact = [](auto margin) { return std::ranges::count(margin, kMarginByte) == kMarginBytes; };
  expect(guarded.empty() || (is_intact(guarded.first(kMarginBytes)) && is_intact(guarded.last(kMarginBytes))),
         "a kernel writes only within its tensors");
}

PlainCaller::Held PlainCaller::view(const Placed& placed) const {
  const auto& [memory, device, guarded] = slots_[placed.slot];
  const Sizes sizes(placed.sizes.begin(), placed.sizes.end());
  const Sizes strides(placed.strides.begin(), placed.strides.end());
  return {{placed.dtype, sizes, strides, memory.data + placed.offset * size_of(placed.dtype), memory.owner},
          device,
          guarded};
}

Tensor PlainCaller::download(const Held& held) {
  if (held.device.is_host()) return held.tensor;
  Tensor tensor = Tensor::allocate(held.tensor.dtype, held.tensor.sizes, held.tensor.strides);
  cuda_target().copy(tensor.data, held.tensor.data, tensor.span_bytes(), held.device, nullptr);
  return tensor;
}

void PlainCaller::upload(const Held& held, const Tensor& from) {
  (held.device.is_host() ? emulator_target() : cuda_target())
      .copy(held.tensor.data, from.data, from.span_bytes(), held.device, nullptr);
}

void PlainCaller::begin(int slots) {
  slots_.resize(slots);
  outputs_.clear();
}

void* PlainCaller::allocate(const Placed& tensor) {
  Held& slot = slots_[tensor.slot];
  if (slot.tensor.data == nullptr) {
    slot = make(tensor.dtype, {tensor.sizes.begin(), tensor.sizes.end()},
                {tensor.strides.begin(), tensor.strides.end()}, tensor.device);
  }
  return slot.tensor.data;
}

std::optional<void*> PlainCaller::allocate_over(const Placed& tensor, int donor) {
  const bool is_input = donor < std::ssize(program_.graph().inputs());
  if (memory_ < (is_input ? Memory::kDonated : Memory::kFreed) || slots_[donor].tensor.misalignment() != 0)
    return std::nullopt;
  Placed over = tensor;
  over.slot = donor;
  slots_[tensor.slot] = view(over);
  return slots_[tensor.slot].tensor.data;
}

void PlainCaller::release(int slot) {
  slots_[slot].check_margins();
  if (memory_ != Memory::kKept && slot >= std::ssize(program_.graph().inputs())) slots_[slot] = {};
}

void PlainCaller::call_library(const Node& node, std::span<const Placed> operands, std::span<const Placed> results,
                               std::span<const int> /*indices*/, std::span<void*> addresses) {
  std::vector<Tensor> tensors;
  for (const Placed& operand : operands) tensors.push_back(download(view(operand)));
  if (results.size() != 1) return call_builtin_library(node, tensors, {});
  addresses[0] = allocate(results[0]);
  const Held& held = slots_[results[0].slot];
  const Tensor result = Tensor::allocate(held.tensor.dtype, held.tensor.sizes, held.tensor.strides);
  call_builtin_library(node, tensors, result);
  upload(held, result);
}

void PlainCaller::run() {
  std::vector<Held> inputs(slots_.begin(), slots_.begin() + std::ssize(program_.graph().inputs()));
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size());
  for (const auto& [tensor, device, guarded] : inputs)
    arguments.push_back({tensor.data, tensor.dtype, tensor.sizes, tensor.strides});
  expect(program_.run(arguments, *this, dims_), "inputs in memory of their own do not overlap");
  std::ranges::for_each(slots_, &Held::check_margins);
}

std::vector<Tensor> PlainCaller::outputs() const {
  std::vector<Tensor> outputs;
  std::ranges::transform(outputs_, std::back_inserter(outputs), download);
  return outputs;
}

Evaluation PlainCaller::results() const {
  Evaluation results{.outputs = outputs()};
  for (size_t input = 0; input < program_.graph().inputs().size(); ++input)
    results.inputs.push_back(download(slots_[input]));
  return results;
}

Evaluation PlainCaller::results_in_place() const {
  Evaluation results;
  for (const Held& output : outputs_) results.outputs.push_back(output.tensor);
  for (size_t input = 0; input < program_.graph().inputs().size(); ++input)
    results.inputs.push_back(slots_[input].tensor);
  return results;
}

Evaluation run_on_host_tensors(Program& program, std::span<const Tensor> inputs, std::span<const int64_t> dims) {
  PlainCaller caller(program, inputs, dims, PlainCaller::Memory::kFreed);
  caller.run();
  return caller.results();
}

}  // namespace fuser
