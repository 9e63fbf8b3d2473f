#include <array>
#include <limits>

#include "codegen/nvrtc.h"
#include "runtime/driver.h"
#include "runtime/target.h"

namespace fuser {
namespace {

class Cuda : public Target {
 public:
  std::string identity(const Gpu& gpu) const override {
    return fmt::format("{} sm_{}", nvrtc_identity(), gpu.architecture);
  }
  std::string build(const LaunchSource& launch, const Gpu& gpu) const override {
    return compile_cubin(launch.source, gpu.architecture);
  }

  void* load(const std::string& binary, const Function& function) const override {
    const DeviceScope scope(function.device);
    const std::string what = "loading " + function.name;
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    const CUresult loaded = driver().load_module(&module, binary.data());
    if (loaded == CUDA_ERROR_NO_BINARY_FOR_GPU)
      refuse("{} was planned for another kind of GPU than {}", function.name, function.device.text());
    check_cuda(loaded, what);
    check_cuda(driver().find_function(&kernel, module, function.name.c_str()), what);
    check_cuda(
        driver().set_function_attribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function.shared_bytes),
        what);
    if (function.crew > 1 && !function.cooperative)
      check_cuda(driver().set_function_attribute(kernel, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1), what);
    return kernel;
  }

  void unload(const Function& function) const override {
    const DeviceScope scope(function.device);
    const std::string what = "unloading " + function.name;
    CUmodule module = nullptr;
    check_cuda(driver().synchronize_context(), what);
    check_cuda(driver().module_of(&module, static_cast<CUfunction>(function.handle)), what);
    check_cuda(driver().unload_module(module), what);
  }

  void launch(const Function& function, int64_t blocks, std::span<const int64_t> arguments,
              void* stream) const override {
    if (blocks > std::numeric_limits<int32_t>::max())
      refuse("{} needs {} blocks, more than a launch has", function.name, blocks);
    const DeviceScope scope(function.device);
    std::array<CUlaunchAttribute, 2> attributes{};
    unsigned count = 0;
    if (function.cooperative) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      attributes[count++].value.cooperative = 1;
    } else if (function.crew > 1) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[count++].value.clusterDim = {static_cast<unsigned>(function.crew), 1, 1};
    }
    if (function.overlaps) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    const CUlaunchConfig config{static_cast<unsigned>(blocks),
                                1,
                                1,
                                static_cast<unsigned>(function.threads),
                                1,
                                1,
                                static_cast<unsigned>(function.shared_bytes),
                                static_cast<CUstream>(stream),
                                attributes.data(),
                                count};
    void* block = const_cast<int64_t*>(arguments.data());
    const CUresult result = driver().launch(&config, static_cast<CUfunction>(function.handle), &block, nullptr);
    if (result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) {
      refuse("{} needs all of the GPU that it was planned for; call fuser.share_gpu() first, or pass --shared-gpu",
             function.name);
    }
    if (result != CUDA_SUCCESS) check_cuda(result, "launching " + function.name);
  }

  void copy(void* to, const void* from, size_t bytes, Device device, void* stream) const override {
    const DeviceScope scope(device);
    auto* const queue = static_cast<CUstream>(stream);
    check_cuda(driver().copy(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes, queue),
               "a copy");
    check_cuda(driver().synchronize(queue), "waiting for the GPU");
  }

  bool is_capturing(Device device, void* stream) const override {
    if (stream == nullptr) return false;  // the legacy stream cannot be captured
    const DeviceScope scope(device);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check_cuda(driver().is_capturing(static_cast<CUstream>(stream), &status), "asking about a stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }
};

}  // namespace

const Target& cuda_target() {
  static const Cuda target;
  return target;
}

}  // namespace fuser
