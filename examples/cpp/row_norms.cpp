// Builds a graph, and runs it on this program's own memory and stream. Without a GPU it uses the emulator.

#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime/program.h"

namespace {

using fuser::Key;
using fuser::Op;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

// A program asks its caller for a stream and for memory, and hands it the outputs.
class Workspace : public fuser::Caller {
 public:
  explicit Workspace(bool on_gpu) : on_gpu_(on_gpu) {
    if (on_gpu_) check(cudaStreamCreate(&stream_));
  }
  ~Workspace() override {
    for (void* memory : owned_) on_gpu_ ? void(cudaFreeAsync(memory, stream_)) : std::free(memory);
    if (on_gpu_) cudaStreamDestroy(stream_);
  }

  void* reserve(size_t bytes) {
    void*& memory = owned_.emplace_back(on_gpu_ ? nullptr : std::malloc(bytes));
    if (on_gpu_) check(cudaMallocAsync(&memory, bytes, stream_));
    return memory;
  }
  void copy(void* to, const void* from, size_t bytes) const {
    if (!on_gpu_) return void(std::memcpy(to, from, bytes));
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
    check(cudaStreamSynchronize(stream_));
  }
  const void* output() const { return output_; }

  void begin(int slots) override { slots_.assign(slots, nullptr); }
  void* stream(fuser::Device /*device*/) override { return stream_; }
  void* allocate(const fuser::Placed& tensor) override {
    int64_t span = 1;
    for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) span += (tensor.sizes[dim] - 1) * tensor.strides[dim];
    return slots_[tensor.slot] = reserve(span * size_of(tensor.dtype));
  }
  void release(int /*slot*/) override {}
  void call_library(const fuser::Node& node, std::span<const fuser::Placed> /*operands*/,
                    std::span<const fuser::Placed> /*results*/, std::span<const int> /*indices*/,
                    std::span<void*> /*addresses*/) override {
    throw std::runtime_error("this program has no library to run " + node.name);
  }
  void deliver(const fuser::Placed& output) override { output_ = slots_[output.slot]; }

 private:
  bool on_gpu_;
  cudaStream_t stream_ = nullptr;
  std::vector<void*> owned_;
  std::vector<void*> slots_;
  const void* output_ = nullptr;
};

fuser::Graph row_norms() {
  fuser::Graph graph;
  const fuser::Extent rows = graph.add_dim("rows", 1024);
  const fuser::NodeId x = graph.add_input("x", {fuser::DType::kF32, {rows, 2}}, fuser::Device{0});
  const fuser::NodeId squares = graph.add(Op::kMul, {x, x});
  const fuser::NodeId totals = graph.add(Op::kSum, {squares}, {{Key::kDims, fuser::Numbers{fuser::Extent(1)}}});
  graph.add_output(graph.add(Op::kSqrt, {totals}));
  return graph;
}

}  // namespace

int main() {
  const bool on_gpu = fuser::has_gpu();
  fuser::Program program(row_norms(), {.executor = on_gpu ? fuser::Executor::kCuda : fuser::Executor::kEmulator});
  Workspace workspace(on_gpu);

  const std::array<float, 6> x = {3, 4, 5, 12, 8, 15};
  const std::array<int64_t, 2> sizes = {3, 2};
  const std::array<int64_t, 2> strides = {2, 1};
  const fuser::Argument input = {workspace.reserve(sizeof(x)), fuser::DType::kF32, sizes, strides};
  workspace.copy(input.data, x.data(), sizeof(x));
  if (!program.run({&input, 1}, workspace)) return EXIT_FAILURE;

  std::array<float, 3> norms{};
  workspace.copy(norms.data(), workspace.output(), sizeof(norms));
  std::printf("%g %g %g\n", norms[0], norms[1], norms[2]);
}
