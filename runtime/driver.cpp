#include "runtime/driver.h"

#include <array>
#include <atomic>
#include <optional>

#include "runtime/program.h"

namespace fuser {
namespace {

constexpr int kOldestArchitecture = 80;

const std::optional<Driver>& find_driver() {
  static const std::optional<Driver> found = []() -> std::optional<Driver> {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) return std::nullopt;
    Driver api{library};
    if (api.init(0) != CUDA_SUCCESS || api.device_count(&api.devices) != CUDA_SUCCESS || api.devices == 0)
      return std::nullopt;
    return api;
  }();
  return found;
}

CUcontext context_of(Device device) {
  static std::vector<std::atomic<CUcontext>> contexts(driver().devices);
  if (device.index >= driver().devices)
    refuse("there is no {}: this machine has {} GPUs", device.text(), driver().devices);
  CUcontext context = contexts[device.index];
  if (context == nullptr) {
    check_cuda(driver().retain_context(&context, device.index), "opening a GPU");
    contexts[device.index] = context;
  }
  return context;
}

}  // namespace

bool has_gpu() { return find_driver().has_value(); }

const Driver& driver() {
  if (!find_driver()) refuse("the cuda executor needs a GPU and its driver, and none was found");
  return *find_driver();
}

void check_cuda(CUresult result, std::string_view being_done) {
  if (result == CUDA_SUCCESS) return;
  const char* text = "unknown error";
  driver().error_text(result, &text);
  const std::string message = fmt::format("CUDA reports \"{}\" on {}", text, being_done);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw InputError(message);
  if (result == CUDA_ERROR_ASSERT) refuse("{}: an index was out of range", message);
  throw InternalError(message);
}

DeviceScope::DeviceScope(Device device) {
  CUcontext wanted = context_of(device);
  CUcontext current = nullptr;
  driver().current_context(&current);
  pushed_ = current != wanted;
  if (pushed_) check_cuda(driver().push_context(wanted), "choosing a GPU");
  // A new thread keeps the default GPU, as after any call of the CUDA runtime. PyTorch warns if cuBLAS finds none.
  pushed_ = pushed_ && (current != nullptr || device.index != 0);
}

DeviceScope::~DeviceScope() {
  if (pushed_) find_driver()->pop_context(nullptr);
}

Gpu describe_gpu(Device device) {
  const DeviceScope scope(device);
  auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check_cuda(driver().device_attribute(&value, which, device.index), "describing a GPU");
    return value;
  };
  std::array<char, 128> name{};
  check_cuda(driver().device_name(name.data(), name.size(), device.index), "describing a GPU");
  // Clocks are in kHz, and memory moves on both edges.
  Gpu gpu{name.data(),
          10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
          2e-3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
              attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
          1e-3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)};
  if (gpu.architecture < kOldestArchitecture)
    refuse("{} is sm_{}, and fuser needs sm_80 or later", gpu.name, gpu.architecture);
  return gpu;
}

}  // namespace fuser
