#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/specialize.h"
#include "runtime/call_record.h"
#include "runtime/caller.h"
#include "runtime/script.h"
#include "runtime/watcher.h"

namespace fuser {

// The memory that a call works in. It is kept from call to call, so that a call allocates nothing of its own.
struct Frame {
  std::vector<int64_t> dims;  // the declared ones, and then the strides that a specialization leaves free
  std::vector<int64_t> storage;
  std::span<const int64_t> table;
  std::vector<std::byte*> addresses;  // by slot
  std::vector<bool> is_donated;       // by slot
  std::vector<int64_t> scalars;
  std::vector<int64_t> arguments;
  std::vector<Tensor> tensors;
  std::vector<Placed> placed;
  std::vector<void*> results;
  HostValues host_values;
  struct Range {
    uintptr_t start;
    uintptr_t end;
    bool written;
  };
  std::vector<Range> ranges;
};

// A graph compiled for one class of calls.
class Executable {
 public:
  // All but the first `declared_dims` dims of the schedule's graph are strides. Without a target it is the reference
  // executor.
  Executable(std::shared_ptr<const Schedule> schedule, size_t declared_dims, std::span<const int> misaligned_inputs,
             const Target* target, int graph_number, int number);

  // Whether it serves these inputs and the frame's dims. If so, the frame is ready for `run`.
  bool accepts(std::span<const Argument> inputs, Frame& frame) const;
  // Why it does not.
  std::string objection(std::span<const Argument> inputs, Frame& frame) const;
  // As Program::run.
  bool run(std::span<const Argument> inputs, Caller& caller, Frame& frame, KernelWatcher* watcher) const;
  // Whether a CUDA graph is recording the caller's work.
  bool is_captured(Caller& caller) const;
  // As Program::obstacle_to_capture.
  std::string_view obstacle_to_capture(std::span<const Argument> inputs, Caller& caller, Frame& frame,
                                       const KernelWatcher* watcher) const;

  const std::shared_ptr<const Schedule>& schedule() const { return schedule_; }

 private:
  enum class Fit : uint8_t { kFits, kType, kStrides, kAlignment };
  Fit fit(size_t position, const Argument& input, std::span<const int64_t> table) const;
  std::string_view obstacle_to_replay(const KernelWatcher* watcher) const;
  bool stores_overlap(std::span<const Argument> inputs, Frame& frame) const;

  std::shared_ptr<const Schedule> schedule_;
  const Target* target_;
  Script script_;
  size_t declared_dims_;
  std::vector<std::pair<size_t, size_t>> free_strides_;  // an input, and an axis
  std::vector<bool> misaligned_;
  std::vector<bool> written_;
  bool has_stores_ = false;
  int graph_number_;
  int number_;
};

// Whether a kernel may take an input's address to be a multiple of 16.
bool is_aligned(const Argument& input);

}  // namespace fuser
