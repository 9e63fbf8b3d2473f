#include "runtime/program.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "logging/log.h"
#include "runtime/driver.h"
#include "runtime/executable.h"
#include "scheduler/plan.h"

namespace fuser {

struct Specialization {
  std::optional<Executable> executable;
  bool needs_whole_gpu = false;
  CallRecord last_call;  // under the program's mutex
};

namespace {

std::atomic<bool> gpu_is_shared = true;

constexpr size_t kMaxSpecializations = 64;
constexpr size_t kMaxIdleFunctions = 1024;

bool has_cooperative_launch(const Step& step) {
  auto meets_in_grid = [](const Stage& stage) { return stage.mapping.meeting == Meeting::kGrid; };
  return std::ranges::any_of(step.plans,
                             [&](const auto& plan) { return std::ranges::any_of(plan->stages, meets_in_grid); });
}

// A plan is right for any dims that pass its guards, and fast only near those that it was made for.
void guard_magnitudes(const Graph& graph, const std::vector<bool>& is_scalar) {
  for (size_t number = 0; number < is_scalar.size(); ++number) {
    const Symbols::Dim& dim = graph.symbols()->dims()[number];
    if (dim.extent.is_constant() || is_scalar[number]) continue;
    const int64_t low = int64_t{1} << (std::bit_width<uint64_t>(dim.extent.hint()) - 1) / 2 * 2;
    assume_at_most(std::max<int64_t>(low, 2), dim.extent);
    assume_at_most(floor_div(dim.extent, 4), low - 1);
  }
}

void verify_inputs(const Graph& graph, std::span<const int64_t> dims, std::span<const Argument> inputs) {
  const std::vector<Extent> values(dims.begin(), dims.end());
  for (size_t position = 0; position < inputs.size(); ++position) {
    const Node& node = graph[graph.inputs()[position]];
    const TensorType given{inputs[position].dtype, {inputs[position].sizes.begin(), inputs[position].sizes.end()}};
    const TensorType declared = node.attributes.substituted(values).get<TensorType>(Key::kType);
    if (given.dtype != declared.dtype || (given.dtype != DType::kOpaque && given != declared)) {
      refuse_at(node.location,
                fmt::format("{} is declared {}, and the call gives {}", node.name, declared.text(), given.text()));
    }
    if (inputs[position].splits_elements())
      refuse_at(node.location,
                fmt::format("the address of {} is no multiple of its elements' size; pass a copy", node.name));
  }
}

int next_program_number() {
  static std::atomic<int> next = 0;
  return next++;
}

}  // namespace

Executor find_executor(std::string_view name) {
  if (name == "cuda") return Executor::kCuda;
  if (name == "emulator") return Executor::kEmulator;
  if (name == "reference") return Executor::kReference;
  refuse("unknown executor '{}'; there are cuda, emulator and reference", name);
}

std::optional<Executor> executor_from_environment() {
  const char* name = std::getenv("FUSER_EXECUTOR");
  if (name == nullptr || *name == '\0') return std::nullopt;
  return find_executor(name);
}

void set_gpu_shared(bool shared) { gpu_is_shared = shared; }

Gpu as_available(Gpu gpu) {
  gpu.cooperates = gpu.cooperates && !gpu_is_shared;
  return gpu;
}

Program::Program(Graph graph, ProgramOptions options)
    : graph_(std::move(graph)),
      options_(std::move(options)),
      number_(next_program_number()),
      usual_dims_(usual_binding(graph_).dims) {
  const auto& dims = graph_.symbols()->dims();
  std::vector<bool> bound(dims.size());
  for (size_t position = 0; position < graph_.inputs().size(); ++position) {
    const TensorType& type = graph_[graph_.inputs()[position]].attributes.get<TensorType>(Key::kType);
    for (size_t axis = 0; axis < type.shape.size() && type.dtype != DType::kOpaque; ++axis) {
      const auto dim =
          static_cast<size_t>(std::ranges::find(dims, type.shape[axis], &Symbols::Dim::extent) - dims.begin());
      if (type.shape[axis].is_constant() || dim == dims.size() || bound[dim]) continue;
      bound[dim] = true;
      sources_.push_back({dim, position, axis});
    }
  }
}

Program::~Program() = default;

Gpu Program::gpu() const {
  if (options_.gpu) return as_available(*options_.gpu);
  for (NodeId id = 0; id < graph_.size() && options_.executor == Executor::kCuda && has_gpu(); ++id) {
    if (!graph_[id].device.is_host()) return as_available(describe_gpu(graph_[id].device));
  }
  return as_available(find_gpu("h100"));
}

const Target* Program::target() const {
  if (options_.target != nullptr || options_.executor == Executor::kReference) return options_.target;
  return options_.executor == Executor::kCuda ? &cuda_target() : &emulator_target();
}

void Program::report(const KernelError& error, const Schedule& schedule, const CallRecord& call) const {
  const Step& step = schedule.steps[error.step];
  const std::string more = options_.watcher ? options_.watcher->explain_failure(schedule, step, call) : "";
  throw KernelError(
      fmt::format("the kernel {} failed: {}{}{}", step.name, error.what(), more.empty() ? "" : "\n", more), error.step);
}

void Program::compile(std::span<const Argument> inputs, Frame& frame, Specialization& specialization) {
  const int number = next_number_++;
  const log::GraphScope scope(number_, number);
  const bool generates = target() != nullptr;
  // Strides stay constants until there is a sign that they change.
  Binding binding{.dims = frame.dims, .free_strides = generates && !(sources_.empty() && specializations_.empty())};
  verify_inputs(graph_, binding.dims, inputs);
  if (!specializations_.empty()) {
    const std::string why = specializations_.back()->executable->objection(inputs, frame);
    FUSER_LOG(kCache, kNormal, "specialization", "a new specialization, since the last one does not serve: " + why,
              {{"why", why}});
  }
  ScheduleOptions options = options_.schedule;
  for (const Argument& input : inputs) {
    if (!is_aligned(input)) options.misaligned_inputs.push_back(static_cast<int>(binding.strides.size()));
    binding.strides.emplace_back(input.strides.begin(), input.strides.end());
  }
  const Graph graph = specialize(graph_, binding, generates);
  guard_magnitudes(graph, scalar_dims(graph_));
  const auto schedule = std::make_shared<const Schedule>(make_schedule(graph, gpu(), options));
  specialization.needs_whole_gpu = std::ranges::any_of(schedule->steps, has_cooperative_launch);
  try {
    specialization.executable.emplace(schedule, usual_dims_.size(), options.misaligned_inputs, target(), number_,
                                      number);
  } catch (const KernelError& error) {
    report(error, *schedule, {usual_binding(graph).dims, specialization.last_call.inputs});
  }
  expect(specialization.executable->accepts(inputs, frame), "a specialization serves the call that it was made for");
}

std::shared_ptr<Specialization> Program::specialization(std::span<const Argument> inputs, Frame& frame,
                                                        Caller& caller) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(specializations_.rbegin(), specializations_.rend(), [&](const auto& known) {
    return !(known->needs_whole_gpu && gpu_is_shared) && known->executable->accepts(inputs, frame);
  });
  if (found != specializations_.rend()) {
    std::rotate(specializations_.rbegin(), found, found + 1);
    latest_ = specializations_.back();
  } else {
    frame.dims.resize(usual_dims_.size());
    latest_ = std::make_shared<Specialization>();
    latest_->last_call.write(graph_, inputs, frame.dims);
    compile(inputs, frame, *latest_);
    specializations_.push_back(latest_);
    if (specializations_.size() > kMaxSpecializations) specializations_.erase(specializations_.begin());
    if (target() != nullptr && !latest_->executable->is_captured(caller))
      target()->unload_idle_functions(kMaxIdleFunctions);
  }
  latest_->last_call.write(graph_, inputs, frame.dims);
  return latest_;
}

template <class Action>
auto Program::serve(std::span<const Argument> inputs, Caller& caller, std::span<const int64_t> dims, Action action) {
  if (inputs.size() != graph_.inputs().size())
    refuse("the graph has {} inputs, and the call gives {}", graph_.inputs().size(), inputs.size());
  if (!dims.empty() && dims.size() != usual_dims_.size())
    refuse("the graph has {} dims, and the call gives {}", usual_dims_.size(), dims.size());
  // A library call may run another program on this thread.
  thread_local std::vector<std::unique_ptr<Frame>> spare_frames;
  if (spare_frames.empty()) spare_frames.push_back(std::make_unique<Frame>());
  std::unique_ptr<Frame> frame = std::move(spare_frames.back());
  spare_frames.pop_back();
  const absl::Cleanup give_back = [&] { spare_frames.push_back(std::move(frame)); };

  if (dims.empty()) dims = usual_dims_;
  frame->dims.assign(dims.begin(), dims.end());
  for (const auto& [dim, input, axis] : sources_) {
    if (axis < inputs[input].sizes.size()) frame->dims[dim] = inputs[input].sizes[axis];
  }
  return action(*specialization(inputs, *frame, caller), *frame);
}

bool Program::run(std::span<const Argument> inputs, Caller& caller, std::span<const int64_t> dims) {
  return serve(inputs, caller, dims, [&](Specialization& chosen, Frame& frame) {
    try {
      const absl::Cleanup remember = [&] {
        if (frame.host_values.empty()) return;
        const std::lock_guard lock(mutex_);
        chosen.last_call.host_values = frame.host_values;
      };
      return chosen.executable->run(inputs, caller, frame, options_.watcher.get());
    } catch (const KernelError& error) {
      const Schedule& schedule = *chosen.executable->schedule();
      report(error, schedule, last_call(schedule));
    }
  });
}

std::string_view Program::obstacle_to_capture(std::span<const Argument> inputs, Caller& caller,
                                              std::span<const int64_t> dims) {
  return serve(inputs, caller, dims, [&](const Specialization& chosen, Frame& frame) {
    return chosen.executable->obstacle_to_capture(inputs, caller, frame, options_.watcher.get());
  });
}

CallRecord Program::last_call() {
  const std::lock_guard lock(mutex_);
  return latest_ == nullptr ? declared_call(graph_) : latest_->last_call;
}

CallRecord Program::last_call(const Schedule& schedule) {
  const std::lock_guard lock(mutex_);
  for (const auto& known : specializations_) {
    if (known->executable->schedule().get() == &schedule) return known->last_call;
  }
  return declared_call(schedule.graph);
}

std::shared_ptr<const Schedule> Program::schedule() {
  const std::lock_guard lock(mutex_);
  if (!specializations_.empty()) return specializations_.back()->executable->schedule();
  if (usual_schedule_ == nullptr) {
    const log::GraphScope scope(number_, next_number_++);
    const Graph graph = specialize(graph_, {usual_dims_}, /*symbolic=*/true);
    guard_magnitudes(graph, scalar_dims(graph_));
    usual_schedule_ = std::make_shared<Schedule>(make_schedule(graph, gpu(), options_.schedule));
  }
  return usual_schedule_;
}

}  // namespace fuser
