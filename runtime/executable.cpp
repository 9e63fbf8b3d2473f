#include "runtime/executable.h"

#include <absl/cleanup/cleanup.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>

#include "ir/reference.h"
#include "logging/log.h"
#include "scheduler/mapping.h"

namespace fuser {
namespace {

// Below this, asking who holds a tensor takes more of the host's time than its memory is worth.
constexpr int64_t kLeastReusedBytes = 1 << 20;

// One run of a script.
class Call {
 public:
  Call(const std::shared_ptr<const Schedule>& schedule, const Script& script, const Target* target, Caller& caller,
       Frame& frame, KernelWatcher* watcher)
      : schedule_(schedule),
        graph_(schedule->graph),
        script_(script),
        target_(target),
        caller_(caller),
        frame_(frame),
        watcher_(watcher),
        table_(frame.table) {}

  Placed placed(const Place& place) const {
    const auto numbers = table_.subspan(place.table);
    return {place.slot,
            place.dtype,
            place.device,
            numbers.first(place.rank),
            numbers.subspan(place.rank, place.rank),
            numbers[2 * static_cast<size_t>(place.rank)],
            place.whole};
  }

  void operator()(const Allocate& allocate) {
    const Placed tensor = placed(allocate.place);
    frame_.addresses[tensor.slot] = static_cast<std::byte*>(memory_for(tensor, allocate.donors));
  }

  void operator()(const Release& release) { caller_.release(release.slot); }

  void operator()(const RunKernel& kernel) {
    auto launch = [&] {
      nvtxRangePushA(kernel.label.c_str());
      const absl::Cleanup end_range = [] { nvtxRangePop(); };
      try {
        caller_.run_kernel(kernel.label, [&] {
          for (const Launch& each : kernel.launches) start(each);
        });
      } catch (const InternalError& error) {
        throw KernelError(error.what(), kernel.step);
      }
    };
    if (watcher_ == nullptr) return launch();
    const Extents dims(frame_.dims.begin(), frame_.dims.end());
    auto address_of = [&](NodeId node) {
      const Home& home = script_.homes[node];
      return frame_.addresses[home.slot] + substitute(home.offset, dims).hint();
    };
    const Step& step = schedule_->steps[kernel.step];
    watcher_->watch(
        {schedule_, step, frame_.dims, kernel.memory, *target_, caller_.stream(step.device), address_of, launch});
  }

  void operator()(const Evaluate& evaluate) {
    frame_.tensors.clear();
    for (const Place& operand : evaluate.operands)
      frame_.tensors.push_back(operand.slot < 0 ? Tensor() : tensor(operand));
    evaluate_node(graph_, graph_[evaluate.node], frame_.tensors, tensor(evaluate.result));
  }

  // By way of the host, which also changes the layout.
  void operator()(const Transfer& transfer) {
    auto on_host = [](const Tensor& tensor, Device device) {
      return device.is_host() ? tensor : Tensor::allocate(tensor.dtype, tensor.sizes, tensor.strides);
    };
    auto copy = [&](const Tensor& to, const Tensor& from, Device device) {
      if (!device.is_host()) target_->copy(to.data, from.data, from.span_bytes(), device, caller_.stream(device));
    };
    const Tensor from = tensor(transfer.from);
    const Tensor to = tensor(transfer.to);
    const Tensor source = on_host(from, transfer.from.device);
    copy(source, from, transfer.from.device);
    if (source.strides == to.strides && !transfer.to.device.is_host()) return copy(to, source, transfer.to.device);
    const Tensor arranged = on_host(to, transfer.to.device);
    copy_elements(source, arranged);
    copy(to, arranged, transfer.to.device);
  }

  void operator()(const CallLibrary& call) {
    frame_.placed.clear();
    for (const Place& place : call.operands) frame_.placed.push_back(placed(place));
    for (const Place& place : call.results) frame_.placed.push_back(placed(place));
    frame_.results.assign(call.results.size(), nullptr);
    const std::span<const Placed> all = frame_.placed;
    caller_.call_library(graph_[call.node], all.first(call.operands.size()), all.subspan(call.operands.size()),
                         call.indices, frame_.results);
    for (size_t result = 0; result < call.results.size(); ++result) {
      frame_.addresses[call.results[result].slot] = static_cast<std::byte*>(frame_.results[result]);
    }
  }

 private:
  void* memory_for(const Placed& tensor, std::span<const int> donors) {
    for (int donor : donors) {
      if (frame_.is_donated[donor] || span_bytes(tensor.dtype, tensor.sizes, tensor.strides) < kLeastReusedBytes)
        continue;
      const std::optional<void*> memory = caller_.allocate_over(tensor, donor);
      frame_.is_donated[donor] = memory.has_value();
      if (memory) return *memory;
    }
    return caller_.allocate(tensor);
  }

  void start(const Launch& launch) {
    std::vector<int64_t>& words = frame_.arguments;
    words.assign(table_.begin() + launch.arguments, table_.begin() + launch.arguments + launch.words);
    for (const auto& [word, slot] : launch.pointers) words[word] += reinterpret_cast<int64_t>(frame_.addresses[slot]);
    for (const auto& [word, node, place] : launch.scalars) {
      const Element value = read_element(address(place), place.dtype);
      frame_.host_values.emplace_back(node, value);
      write_element(&words[word], arithmetic_type(place.dtype), value);
    }
    const Function& function = *launch.function;
    const int64_t blocks = table_[launch.blocks];
    FUSER_LOG(kLaunch, kNormal, "launch",
              fmt::format("{} on {}: {} blocks of {} threads", function.name, function.device.text(), blocks,
                          function.threads),
              {{"kernel", function.name}, {"blocks", blocks}, {"threads", int64_t{function.threads}}});
    target_->launch(function, blocks, words, caller_.stream(function.device));
  }

  std::byte* address(const Place& place) const {
    return frame_.addresses[place.slot] + placed(place).offset * size_of(place.dtype);
  }

  Tensor tensor(const Place& place) const {
    const Placed where = placed(place);
    return {place.dtype,
            {where.sizes.begin(), where.sizes.end()},
            {where.strides.begin(), where.strides.end()},
            address(place)};
  }

  const std::shared_ptr<const Schedule>& schedule_;
  const Graph& graph_;
  const Script& script_;
  const Target* target_;
  Caller& caller_;
  Frame& frame_;
  KernelWatcher* watcher_;
  std::span<const int64_t> table_;
};

}  // namespace

bool is_aligned(const Argument& input) { return reinterpret_cast<uintptr_t>(input.data) % kVectorBytes == 0; }

Executable::Executable(std::shared_ptr<const Schedule> schedule, size_t declared_dims,
                       std::span<const int> misaligned_inputs, const Target* target, int graph_number, int number)
    : schedule_(std::move(schedule)),
      target_(target),
      script_(write_script(*schedule_, target)),
      declared_dims_(declared_dims),
      misaligned_(script_.inputs.size()),
      graph_number_(graph_number),
      number_(number) {
  // NVTX would do this at its first use, where threads race.
  [[maybe_unused]] static const bool has_nvtx = (nvtxInitialize(nullptr), true);
  const Graph& graph = schedule_->graph;
  for (int position : misaligned_inputs) misaligned_[position] = true;
  for (NodeId input : graph.inputs()) written_.push_back(graph.store_into(input) != kNoNode);
  has_stores_ = std::ranges::contains(written_, true);
  const auto& dims = graph.symbols()->dims();
  free_strides_.resize(dims.size() - declared_dims);
  for (size_t position = 0; position < graph.inputs().size(); ++position) {
    const Extents& strides = graph[graph.inputs()[position]].layout.strides;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (strides[axis].is_constant() || graph[graph.inputs()[position]].type.shape[axis] == 1) continue;
      for (size_t free = 0; free < free_strides_.size(); ++free) {
        if (dims[declared_dims + free].extent == strides[axis]) free_strides_[free] = {position, axis};
      }
    }
  }
}

Executable::Fit Executable::fit(size_t position, const Argument& input, std::span<const int64_t> table) const {
  const Place& place = script_.inputs[position];
  if (input.dtype != place.dtype) return Fit::kType;
  if (place.dtype == DType::kOpaque) return Fit::kFits;
  if (std::ssize(input.sizes) != place.rank) return Fit::kType;
  bool strides_differ = false;
  bool is_empty = false;
  for (int dim = 0; dim < place.rank; ++dim) {
    if (input.sizes[dim] != table[place.table + dim]) return Fit::kType;
    strides_differ |= input.sizes[dim] > 1 && input.strides[dim] != table[place.table + place.rank + dim];
    is_empty |= input.sizes[dim] == 0;
  }
  if (is_empty) return Fit::kFits;
  if (strides_differ) return Fit::kStrides;
  if (input.splits_elements()) return Fit::kAlignment;
  return place.device.is_host() || place.rank == 0 || is_aligned(input) != misaligned_[position] ? Fit::kFits
                                                                                                 : Fit::kAlignment;
}

bool Executable::accepts(std::span<const Argument> inputs, Frame& frame) const {
  frame.dims.resize(declared_dims_);
  for (const auto& [input, axis] : free_strides_)
    frame.dims.push_back(axis < inputs[input].strides.size() ? inputs[input].strides[axis] : 0);
  frame.table = script_.table.evaluate(frame.dims, frame.storage);
  if (frame.table.empty()) return false;
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (fit(position, inputs[position], frame.table) != Fit::kFits) return false;
  }
  return true;
}

std::string Executable::objection(std::span<const Argument> inputs, Frame& frame) const {
  if (accepts(inputs, frame) || frame.table.empty())
    return fmt::format("it needs {}", script_.table.failed_guard(frame.dims));
  size_t position = 0;
  while (fit(position, inputs[position], frame.table) == Fit::kFits) ++position;
  const Graph& graph = schedule_->graph;
  const bool strides = fit(position, inputs[position], frame.table) == Fit::kStrides;
  return fmt::format("{} has {}", graph[graph.inputs()[position]].name,
                     strides ? "other strides" : "another alignment");
}

bool Executable::stores_overlap(std::span<const Argument> inputs, Frame& frame) const {
  frame.ranges.clear();
  for (size_t position = 0; position < inputs.size(); ++position) {
    const Argument& input = inputs[position];
    const int64_t bytes = input.dtype == DType::kOpaque ? 0 : span_bytes(input.dtype, input.sizes, input.strides);
    const auto start = reinterpret_cast<uintptr_t>(input.data);
    if (bytes > 0) frame.ranges.push_back({start, start + bytes, written_[position]});
  }
  std::ranges::sort(frame.ranges, {}, &Frame::Range::start);
  uintptr_t any_end = 0;
  uintptr_t written_end = 0;
  for (const auto& [start, end, written] : frame.ranges) {
    if (start < (written ? any_end : written_end)) return true;
    any_end = std::max(any_end, end);
    if (written) written_end = std::max(written_end, end);
  }
  return false;
}

bool Executable::is_captured(Caller& caller) const {
  return std::ranges::any_of(script_.gpus, [&](Device gpu) { return target_->is_capturing(gpu, caller.stream(gpu)); });
}

std::string_view Executable::obstacle_to_replay(const KernelWatcher* watcher) const {
  if (script_.has_host_work) return "it uses values on the host, which a replay would not update";
  return watcher != nullptr && watcher->is_watching() ? "its kernels are being compared" : "";
}

std::string_view Executable::obstacle_to_capture(std::span<const Argument> inputs, Caller& caller, Frame& frame,
                                                 const KernelWatcher* watcher) const {
  if (has_stores_ && stores_overlap(inputs, frame)) return "an input that it writes to overlaps another";
  if (script_.gpus.empty()) return "it has no work for a GPU";
  if (script_.gpus.size() > 1) return "it uses several GPUs";
  return is_captured(caller) ? "its stream is being captured already" : obstacle_to_replay(watcher);
}

bool Executable::run(std::span<const Argument> inputs, Caller& caller, Frame& frame, KernelWatcher* watcher) const {
  frame.host_values.clear();
  if (has_stores_ && stores_overlap(inputs, frame)) return false;
  const log::GraphScope scope(graph_number_, number_);
  if (watcher != nullptr && !watcher->is_watching()) watcher = nullptr;
  caller.begin(script_.slots);
  if (is_captured(caller)) {
    if (const std::string_view obstacle = obstacle_to_replay(watcher); !obstacle.empty())
      refuse("a CUDA graph cannot capture this program: {}", obstacle);
    target_->keep_loaded(script_.functions);
  }
  frame.addresses.resize(script_.slots);
  frame.is_donated.assign(script_.slots, false);
  frame.scalars.resize(script_.scalar_slots.size());
  for (size_t position = 0; position < inputs.size(); ++position)
    frame.addresses[position] = static_cast<std::byte*>(inputs[position].data);
  for (size_t scalar = 0; scalar < frame.scalars.size(); ++scalar) {
    frame.addresses[script_.scalar_slots[scalar]] = reinterpret_cast<std::byte*>(&frame.scalars[scalar]);
  }
  Call call(schedule_, script_, target_, caller, frame, watcher);
  for (const Instruction& instruction : script_.instructions) std::visit(call, instruction);
  for (const Place& output : script_.outputs) caller.deliver(call.placed(output));
  return true;
}

}  // namespace fuser
