#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>

#include "runtime/call_record.h"
#include "runtime/target.h"

namespace fuser {

// A kernel that is about to run. All its memory is allocated, and stays so while it is watched.
struct KernelRun {
  const std::shared_ptr<const Schedule>& schedule;
  const Step& step;
  std::span<const int64_t> dims;   // for each dim of the schedule's graph
  std::span<const NodeId> memory;  // as `memory_of` gives it
  const Target& target;
  void* stream;
  absl::FunctionRef<std::byte*(NodeId)> address;  // of a node in `memory`
  absl::FunctionRef<void()> launch;
};

// Stands between a program and its kernels. Any thread may call it, and what it throws ends the program's call.
class KernelWatcher {
 public:
  virtual ~KernelWatcher() = default;

  // Asked once for each call.
  virtual bool is_watching() const = 0;
  // Must call `kernel.launch`.
  virtual void watch(const KernelRun& kernel) = 0;
  // What to add to the error of a kernel that did not compile or launch. Asked whether or not it is watching.
  virtual std::string explain_failure(const Schedule& /*schedule*/, const Step& /*step*/, const CallRecord& /*call*/) {
    return "";
  }
};

}  // namespace fuser
