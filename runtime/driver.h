#pragma once

#include <cuda.h>

#include <string_view>

#include "codegen/shared_library.h"
#include "ir/types.h"
#include "scheduler/gpu.h"

namespace fuser {

// The CUDA driver, which is opened on first use so that everything else works without one.
struct Driver {
  void* library;
  FUSER_SYMBOL(init, cuInit);
  FUSER_SYMBOL(error_text, cuGetErrorString);
  FUSER_SYMBOL(device_count, cuDeviceGetCount);
  FUSER_SYMBOL(device_name, cuDeviceGetName);
  FUSER_SYMBOL(device_attribute, cuDeviceGetAttribute);
  FUSER_SYMBOL(retain_context, cuDevicePrimaryCtxRetain);
  FUSER_SYMBOL(current_context, cuCtxGetCurrent);
  FUSER_SYMBOL(push_context, cuCtxPushCurrent);
  FUSER_SYMBOL(pop_context, cuCtxPopCurrent);
  FUSER_SYMBOL(load_module, cuModuleLoadData);
  FUSER_SYMBOL(unload_module, cuModuleUnload);
  FUSER_SYMBOL(module_of, cuFuncGetModule);
  FUSER_SYMBOL(find_function, cuModuleGetFunction);
  FUSER_SYMBOL(set_function_attribute, cuFuncSetAttribute);
  FUSER_SYMBOL(function_attribute, cuFuncGetAttribute);
  FUSER_SYMBOL(launch, cuLaunchKernelEx);
  FUSER_SYMBOL(allocate, cuMemAlloc);
  FUSER_SYMBOL(free, cuMemFree);
  FUSER_SYMBOL(copy, cuMemcpyAsync);
  FUSER_SYMBOL(synchronize, cuStreamSynchronize);
  FUSER_SYMBOL(synchronize_context, cuCtxSynchronize);
  FUSER_SYMBOL(is_capturing, cuStreamIsCapturing);
  FUSER_SYMBOL(create_event, cuEventCreate);
  FUSER_SYMBOL(destroy_event, cuEventDestroy);
  FUSER_SYMBOL(record_event, cuEventRecord);
  FUSER_SYMBOL(elapsed_ms, cuEventElapsedTime);
  int devices = 0;
};

// Throws InputError if there is no driver or no GPU.
const Driver& driver();

// Throws InternalError, which says what was `being_done`, unless `result` is success.
void check_cuda(CUresult result, std::string_view being_done);

// While it lives, this thread uses a GPU's primary context, as PyTorch does.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  bool pushed_ = false;
};

Gpu describe_gpu(Device device);

}  // namespace fuser
