#include "runtime/executable.h"

#include <algorithm>

#include "ir/reference.h"
#include "logging/log.h"
#include "scheduler/mapping.h"

namespace fuser {
namespace {

// One run of a script.
class Call {
 public:
  Call(const Graph& graph, const Target* target, Caller& caller, Frame& frame)
      : graph_(graph), target_(target), caller_(caller), frame_(frame), table_(frame.table) {}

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
    frame_.addresses[allocate.place.slot] = static_cast<std::byte*>(caller_.allocate(placed(allocate.place)));
  }

  void operator()(const Release& release) { caller_.release(release.slot); }

  void operator()(const Launch& launch) {
    std::vector<int64_t>& words = frame_.arguments;
    words.assign(table_.begin() + launch.arguments, table_.begin() + launch.arguments + launch.words);
    for (const auto& [word, slot] : launch.pointers) words[word] += reinterpret_cast<int64_t>(frame_.addresses[slot]);
    for (const auto& [word, place] : launch.scalars) {
      write_element(&words[word], arithmetic_type(place.dtype), read_element(address(place), place.dtype));
    }
    const Function& function = *launch.function;
    const int64_t blocks = table_[launch.blocks];
    FUSER_LOG(kLaunch, kNormal, "launch",
              fmt::format("{} on {}: {} blocks of {} threads", function.name, function.device.text(), blocks,
                          function.threads),
              {{"kernel", function.name}, {"blocks", blocks}, {"threads", int64_t{function.threads}}});
    target_->launch(function, blocks, words, caller_.stream(function.device));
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

  const Graph& graph_;
  const Target* target_;
  Caller& caller_;
  Frame& frame_;
  std::span<const int64_t> table_;
};

}  // namespace

bool is_aligned(const Argument& input) { return reinterpret_cast<uintptr_t>(input.data) % kVectorBytes == 0; }

Executable::Executable(const Graph& graph, const Gpu& gpu, const ScheduleOptions& options, const Target* target,
                       int graph_number, int number)
    : schedule_(std::make_shared<Schedule>(make_schedule(graph, gpu, options))),
      target_(target),
      script_(write_script(*schedule_, target)),
      misaligned_(graph.inputs().size()),
      graph_number_(graph_number),
      number_(number) {
  for (int position : options.misaligned_inputs) misaligned_[position] = true;
  for (NodeId input : graph.inputs()) written_.push_back(graph.store_into(input) != kNoNode);
  has_stores_ = std::ranges::count(written_, true) > 0;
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
  return place.device.is_host() || place.rank == 0 || is_aligned(input) != misaligned_[position] ? Fit::kFits
                                                                                                 : Fit::kAlignment;
}

bool Executable::accepts(std::span<const Argument> inputs, Frame& frame) const {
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
    if (input.dtype == DType::kOpaque || std::ranges::count(input.sizes, 0) > 0) continue;
    int64_t span = 1;
    for (size_t dim = 0; dim < input.sizes.size(); ++dim) span += (input.sizes[dim] - 1) * input.strides[dim];
    const auto start = reinterpret_cast<uintptr_t>(input.data);
    frame.ranges.push_back({start, start + span * size_of(input.dtype), written_[position]});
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

bool Executable::run(std::span<const Argument> inputs, Caller& caller, Frame& frame) const {
  if (has_stores_ && stores_overlap(inputs, frame)) return false;
  const log::GraphScope scope(graph_number_, number_);
  caller.begin(script_.slots);
  for (Device gpu : script_.gpus) {
    if (script_.has_host_work && target_->is_capturing(gpu, caller.stream(gpu))) {
      refuse("a CUDA graph cannot capture this program: it uses values on the host, which a replay would not update");
    }
  }
  frame.addresses.resize(script_.slots);
  frame.scalars.resize(script_.scalar_slots.size());
  for (size_t position = 0; position < inputs.size(); ++position)
    frame.addresses[position] = static_cast<std::byte*>(inputs[position].data);
  for (size_t scalar = 0; scalar < frame.scalars.size(); ++scalar) {
    frame.addresses[script_.scalar_slots[scalar]] = reinterpret_cast<std::byte*>(&frame.scalars[scalar]);
  }
  Call call(schedule_->graph, target_, caller, frame);
  for (const Instruction& instruction : script_.instructions) std::visit(call, instruction);
  for (const Place& output : script_.outputs) caller.deliver(call.placed(output));
  return true;
}

}  // namespace fuser
