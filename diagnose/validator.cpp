#include "diagnose/validator.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "diagnose/non_finite.h"
#include "diagnose/reproduction.h"
#include "diagnose/screen.h"
#include "ir/text.h"
#include "logging/log.h"
#include "runtime/host_call.h"

namespace fuser {
namespace {

// An interval takes 16 bytes of the host's memory, and several values are alive at once.
constexpr int64_t kMostBoundedElements = int64_t{1} << 27;

struct Subscriber {
  ComparisonCallback callback;
  bool run_fallback;
};

std::mutex subscriber_mutex;
std::atomic<bool> has_subscriber = false;

// Never destroyed: a callback may belong to an interpreter that ends first.
std::shared_ptr<const Subscriber>& subscriber_slot() {
  static auto& slot = *new std::shared_ptr<const Subscriber>();
  return slot;
}

std::shared_ptr<const Subscriber> current_subscriber() {
  const std::lock_guard lock(subscriber_mutex);
  return subscriber_slot();
}

int64_t work_of(const Graph& graph) {
  int64_t work = 0;
  for (NodeId id = 0; id < graph.size(); ++id) work += graph[id].type.elements().hint();
  return work;
}

bool is_too_large_to_bound(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].type.elements().hint() > kMostBoundedElements) return true;
  }
  return false;
}

std::vector<Tensor> tensors_of(const Graph& graph, const Evaluation& evaluation) {
  std::vector<Tensor> tensors;
  for (const auto& [id, tensor] : results_of(graph, evaluation)) tensors.push_back(tensor);
  return tensors;
}

// A reproduction that cannot be saved must not hide the finding.
std::string how_to_repeat(absl::FunctionRef<std::string()> save) {
  try {
    return "to repeat it: " + save();
  } catch (const InputError& error) {
    return fmt::format("no reproduction was saved: {}", error.what());
  }
}

}  // namespace

// A kernel's graph with each operation by itself. Neither compiles anything until it runs.
struct Validator::Twins {
  std::weak_ptr<const Schedule> schedule;
  Program unfused;
  std::once_flag screened;
  std::optional<Screen> screen;
};

// What a kernel read and what it wrote. Copies on the GPU come to the host only if something there needs them.
class Validator::Copies {
 public:
  // Launches the kernel.
  Copies(const KernelRun& run, const KernelGraph& kernel, bool with_inputs, bool on_gpu) : run_(run), on_gpu_(on_gpu) {
    const Graph& graph = kernel.graph;
    auto input_now = [&](size_t position) { return copy(kernel.inputs[position], graph[graph.inputs()[position]]); };
    inputs.resize(kernel.inputs.size());
    for (size_t position = 0; position < inputs.size() && with_inputs; ++position)
      inputs[position] = input_now(position);
    run.launch();
    actual.inputs = inputs;
    for (NodeId id : graph.outputs()) actual.outputs.push_back(copy(kernel.outputs[actual.outputs.size()], graph[id]));
    for (size_t position = 0; position < inputs.size(); ++position) {
      if (graph.store_into(graph.inputs()[position]) != kNoNode) actual.inputs[position] = input_now(position);
    }
  }

  void move_to_host() {
    if (!std::exchange(on_gpu_, false)) return;
    for (size_t position = 0; position < inputs.size(); ++position) {
      Tensor& after = actual.inputs[position];
      const bool unchanged = after.data == inputs[position].data;
      inputs[position] = copy(inputs[position], false);
      after = unchanged ? inputs[position] : copy(after, false);
    }
    for (Tensor& output : actual.outputs) output = copy(output, false);
  }

  std::vector<Tensor> inputs;
  Evaluation actual;

 private:
  Tensor copy(const Tensor& from, bool to_gpu) const {
    const Device device = run_.step.device;
    const Tensor to = to_gpu ? allocate_on_gpu(device, from.dtype, from.sizes, from.strides, from.misalignment())
                             : Tensor::allocate(from.dtype, from.sizes, from.strides, from.misalignment());
    if (from.data != nullptr && to.span_bytes() > 0)
      run_.target.copy(to.data, from.data, to.span_bytes(), device, run_.stream);
    return to;
  }

  // Of the memory of `id`, which `node` describes at this call's dims. What the kernel never reads is zeros.
  Tensor copy(NodeId id, const Node& node) const {
    const bool is_used = std::ranges::binary_search(run_.memory, id);
    const Tensor memory{node.type.dtype, hints_of(node.type.shape), hints_of(node.layout.strides),
                        is_used ? run_.address(id) : nullptr};
    return is_used && node.device.is_host() ? memory.clone() : copy(memory, on_gpu_ && is_used);
  }

  const KernelRun& run_;
  bool on_gpu_;
};

void set_comparison_callback(ComparisonCallback callback, bool run_fallback) {
  auto next = callback ? std::make_shared<const Subscriber>(Subscriber{std::move(callback), run_fallback}) : nullptr;
  // The old callback is destroyed after the lock is released.
  const std::lock_guard lock(subscriber_mutex);
  has_subscriber = next != nullptr;
  subscriber_slot().swap(next);
}

Check check_from_environment() {
  const char* given = std::getenv("FUSER_CHECK");
  const std::string_view text = given == nullptr ? "" : given;
  if (text.empty() || text == "0") return Check::kOff;
  if (text != "1" && text != "finite") refuse("FUSER_CHECK is 0, 1 or finite, not '{}'", text);
  return text == "1" ? Check::kWrong : Check::kFinite;
}

bool Validator::is_watching() const { return options_.check != Check::kOff || has_subscriber; }

std::shared_ptr<Validator::Twins> Validator::twins_of(const KernelRun& run, const Graph& graph) {
  const std::lock_guard lock(mutex_);
  if (const auto known = twins_.find(&run.step); known != twins_.end() && !known->second->schedule.expired())
    return known->second;
  std::erase_if(twins_, [](const auto& entry) { return entry.second->schedule.expired(); });
  const ProgramOptions options{
      .executor = options_.executor == Executor::kCuda ? Executor::kCuda : Executor::kReference,
      .gpu = run.schedule->gpu,
      .schedule = {.fuse = false}};
  return twins_[&run.step] = std::shared_ptr<Twins>(new Twins{run.schedule, Program(graph, options)});
}

void Validator::check(const KernelRun& run, const KernelGraph& kernel, Copies& copies) {
  const Graph& graph = kernel.graph;
  const std::vector<Tensor>& inputs = copies.inputs;
  auto repetition = [&](const char* flag) -> std::string {
    if (!options_.saves) return "";
    return "\n" + how_to_repeat([&] { return save_reproduction(graph, inputs, run.schedule->gpu) + flag; });
  };
  const Precisions of_whole = needed_precisions(run.schedule->graph);
  Precisions precisions;
  for (NodeId id : kernel.nodes) precisions.push_back(of_whole[id]);
  std::optional<Screening> screening;
  if (work_of(graph) > options_.most_unscreened) {
    const std::shared_ptr<Twins> twins = twins_of(run, graph);
    std::call_once(twins->screened, [&] { twins->screen.emplace(twins->unfused); });
    screening = twins->screen->run(inputs, run.dims, copies.actual, precisions);
  }
  const bool is_settled = screening && screening->comparison.passed() && (screening->finite || has_warned_);
  if (!is_settled) copies.move_to_host();
  // The screen can be misled by a tie that rounding decides. The intervals cannot.
  const Comparison comparison = screening && (screening->comparison.passed() || is_too_large_to_bound(graph))
                                    ? screening->comparison
                                    : compare_with_reference(graph, inputs, copies.actual, precisions);
  FUSER_LOG(kCheck, kNormal, "checked", fmt::format("{} is {}", run.step.name, comparison.passed() ? "right" : "wrong"),
            {{"kernel", run.step.name}, {"passed", comparison.passed()}, {"elements", comparison.elements}});
  if (!comparison.passed()) {
    throw CheckError(fmt::format("check failed: the kernel {} is wrong\n  {}{}", run.step.name,
                                 absl::StrJoin(comparison.mismatches, "\n  "), repetition(" --check")),
                     true);
  }
  if (is_settled || has_warned_) return;
  const std::optional<std::string> origin = find_non_finite(graph, inputs, copies.actual);
  if (!origin) return;
  const std::string finding =
      fmt::format("the kernel {} makes a NaN or an infinity out of finite inputs, as its operations would\n  {}{}",
                  run.step.name, *origin, repetition(" --check-finite"));
  if (options_.check == Check::kFinite) throw CheckError("check failed: " + finding, false);
  has_warned_ = true;
  if (options_.warn) return options_.warn(finding);
  fmt::print(stderr, "fuser: {}\n", finding);
}

std::string Validator::explain_failure(const Schedule& schedule, const Step& step, const CallRecord& call) {
  if (!options_.saves) return "";
  return how_to_repeat([&] {
    const KernelGraph kernel = kernel_graph(schedule, step, call.dims);
    return save_reproduction(kernel.graph, kernel_call(schedule, kernel, call), schedule.gpu);
  });
}

void Validator::watch(const KernelRun& run) {
  const std::shared_ptr<const Subscriber> subscriber = current_subscriber();
  const bool runs_fallback = subscriber != nullptr && subscriber->run_fallback;
  const KernelGraph kernel = kernel_graph(*run.schedule, run.step, run.dims, run.memory);
  const Graph& graph = kernel.graph;
  const bool checks = options_.check != Check::kOff;
  const bool screens = checks && work_of(graph) > options_.most_unscreened;
  Copies copies(run, kernel, runs_fallback || checks, screens && options_.executor == Executor::kCuda);
  if (checks) check(run, kernel, copies);
  if (subscriber == nullptr) return;
  copies.move_to_host();
  KernelResults results{.fused = tensors_of(graph, copies.actual),
                        .graph_text = graph_text(graph),
                        .device = options_.executor == Executor::kCuda ? run.step.device : Device()};
  if (runs_fallback)
    results.unfused = tensors_of(graph, run_on_host_tensors(twins_of(run, graph)->unfused, copies.inputs, run.dims));
  subscriber->callback(results);
}

}  // namespace fuser
