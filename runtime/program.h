#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/specialize.h"
#include "runtime/call_record.h"
#include "runtime/caller.h"
#include "runtime/watcher.h"
#include "scheduler/schedule.h"

namespace fuser {

enum class Executor : uint8_t {
  kCuda,
  kEmulator,   // the generated kernels, compiled for the host
  kReference,  // each operation by itself, on the host
};

// Throws InputError for an unknown name.
Executor find_executor(std::string_view name);
// FUSER_EXECUTOR, if it is set.
std::optional<Executor> executor_from_environment();
// Whether there is a CUDA driver and a GPU.
bool has_gpu();
// For all calls in the process from now on: whether kernels that wait for ours may hold a part of the GPU, as NCCL's
// do, or only a part of it is ours. That rules out cooperative launches. It is assumed until this says otherwise.
void set_gpu_shared(bool shared);
Gpu as_available(Gpu gpu);

struct ProgramOptions {
  Executor executor = Executor::kCuda;
  std::optional<Gpu> gpu;  // to plan for; by default the one in use, or else an H100
  ScheduleOptions schedule;
  std::shared_ptr<KernelWatcher> watcher;
  const Target* target = nullptr;  // in place of the executor's own
};

struct Frame;
struct Specialization;

// A graph, compiled on demand for each class of sizes, strides and alignment that calls bring. Threads may share it.
class Program {
 public:
  Program(Graph graph, ProgramOptions options);
  ~Program();

  // Runs the graph. Dims are read from the inputs' sizes; `dims`, unless empty, has a value for each dim, which counts
  // for those that no input's size gives. Throws InputError if the inputs do not fit the graph. Returns false, having
  // done nothing, if an input that the graph stores into overlaps another input.
  [[nodiscard]] bool run(std::span<const Argument> inputs, Caller& caller, std::span<const int64_t> dims = {});
  // Why a CUDA graph could not capture such a call and repeat it; empty if one could. It runs nothing, though it may
  // compile, and counts as the latest call.
  std::string_view obstacle_to_capture(std::span<const Argument> inputs, Caller& caller,
                                       std::span<const int64_t> dims = {});

  int number() const { return number_; }  // in the log
  const Graph& graph() const { return graph_; }
  const ProgramOptions& options() const { return options_; }
  // The one that it plans for.
  Gpu gpu() const;
  // The schedule of the latest call; before any, the one for the dims' usual values.
  std::shared_ptr<const Schedule> schedule();
  // The latest call, even if it failed; before any, the declared one. Its dims start with the graph's.
  CallRecord last_call();
  // The latest call that followed one of this program's schedules, with the dims of that schedule's graph.
  CallRecord last_call(const Schedule& schedule);

 private:
  // A dim is the extent of an input along an axis.
  struct DimSource {
    size_t dim;
    size_t input;
    size_t axis;
  };

  const Target* target() const;
  // Calls `action(specialization, frame)` with what serves a call.
  template <class Action>
  auto serve(std::span<const Argument> inputs, Caller& caller, std::span<const int64_t> dims, Action action);
  [[noreturn]] void report(const KernelError& error, const Schedule& schedule, const CallRecord& call) const;
  void compile(std::span<const Argument> inputs, Frame& frame, Specialization& specialization);
  std::shared_ptr<Specialization> specialization(std::span<const Argument> inputs, Frame& frame, Caller& caller);

  const Graph graph_;
  const ProgramOptions options_;
  const int number_;
  const std::vector<int64_t> usual_dims_;
  std::vector<DimSource> sources_;
  std::mutex mutex_;
  std::shared_ptr<const Schedule> usual_schedule_;
  std::vector<std::shared_ptr<Specialization>> specializations_;  // the most recently used last
  std::shared_ptr<Specialization> latest_;                        // without an executable if it did not compile
  int next_number_ = 0;
};

}  // namespace fuser
