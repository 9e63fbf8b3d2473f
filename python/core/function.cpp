#include "python/core/function.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

namespace fuser::python {
namespace {

constexpr uintptr_t kAlignment = 16;

template <class T>
using Few = absl::InlinedVector<T, 16>;

// Strides that no element uses do not count.
bool has_layout(const Argument& tensor, const Placed& promised) {
  if (std::ranges::contains(tensor.sizes, 0)) return true;
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim) {
    if (tensor.sizes[dim] != 1 && tensor.strides[dim] != promised.strides[dim]) return false;
  }
  return reinterpret_cast<uintptr_t>(tensor.data) % kAlignment == 0;
}

// One call of a Function.
class Call final : public Caller {
 public:
  // `arguments` is a tuple, or a list that the call empties.
  Call(const Function& function, nb::handle arguments)
      : function_(function),
        arguments_(arguments),
        boxed_(PyList_Check(arguments.ptr())),
        extras_(function.prologue.is_none() ? nb::tuple() : nb::cast<nb::tuple>(function.prologue(arguments))) {
    const Graph& graph = function_.program->graph();
    inputs_.reserve(function_.inputs.size());
    slots_.reserve(function_.inputs.size());
    for (int input : function_.inputs) {
      const bool opaque = graph[graph.inputs()[inputs_.size()]].type.dtype == DType::kOpaque;
      slots_.push_back(
          {function_.is_guarded || opaque ? nb::borrow(source(input)) : torch_.resolved(source(input)), true});
      inputs_.push_back(opaque ? Argument{nullptr, DType::kOpaque} : torch_.describe(slots_.back().tensor));
      if (inputs_.back().splits_elements() && graph.store_into(graph.inputs()[inputs_.size() - 1]) == kNoNode) {
        slots_.back().tensor = torch_.restrided(slots_.back().tensor, inputs_.back().strides);
        inputs_.back() = torch_.describe(slots_.back().tensor);
      }
    }
    for (int dim : function_.dims) dims_.push_back(nb::cast<int64_t>(source(dim)));
  }

  // The outputs, or nothing if inputs overlap.
  nb::object run() {
    for (size_t position = 0; position < extras_.size() && !function_.library.empty(); ++position) {
      const nb::handle extra = extras_[position];
      if (PyLong_Check(extra.ptr()) || PyFloat_Check(extra.ptr())) function_.numbers[nb::int_(position)] = extra;
    }
    Few<nb::object> passed_on;
    for (int output : function_.outputs) passed_on.push_back(output < 0 ? nb::object() : nb::borrow(source(output)));

    if (!function_.program->run(inputs_, *this, dims_)) return {};

    nb::object outputs = nb::steal(PyList_New(std::ssize(passed_on)));
    if (!outputs) nb::raise_python_error();
    for (size_t position = 0; position < passed_on.size(); ++position) {
      const int output = function_.outputs[position];
      PyList_SET_ITEM(outputs.ptr(), position,
                      (output < 0 ? delivered_[~output] : passed_on[position]).inc_ref().ptr());
    }
    return outputs;
  }

  // As Function::survey.
  nb::object survey() {
    if (const std::string_view why = function_.program->obstacle_to_capture(inputs_, *this, dims_); !why.empty())
      return nb::str(why.data(), why.size());
    const auto count = static_cast<size_t>(PySequence_Fast_GET_SIZE(arguments_.ptr()));
    std::vector<int64_t> layouts;
    std::vector<int64_t> addresses(count);
    for (size_t position = 0; position < count; ++position) {
      if (const nb::handle argument = source(static_cast<int>(position)); PyLong_Check(argument.ptr()))
        layouts.push_back(PyLong_AsLongLong(argument.ptr()));
    }
    if (PyErr_Occurred() != nullptr) nb::raise_python_error();
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const int position = function_.inputs[input];
      const nb::handle tensor = slots_[input].tensor;
      if (!tensor.is(source(position))) return nb::str("an input is a negative view, or lies at an odd address");
      if (static_cast<size_t>(position) >= count || tensor.is_none()) continue;
      const Argument found = inputs_[input].dtype == DType::kOpaque ? torch_.describe(tensor) : inputs_[input];
      addresses[position] = reinterpret_cast<int64_t>(found.data);
      layouts.insert(layouts.end(), found.sizes.begin(), found.sizes.end());
      layouts.insert(layouts.end(), found.strides.begin(), found.strides.end());
      layouts.push_back(addresses[position] % static_cast<int64_t>(kAlignment));
      if (inputs_[input].dtype == DType::kOpaque) layouts.push_back(nb::cast<bool>(tensor.attr("is_conj")()) ? 1 : 0);
    }
    return nb::make_tuple(nb::bytes(layouts.data(), layouts.size() * sizeof(int64_t)), tuple_of(addresses));
  }

  void begin(int slots) override {
    slots_.resize(slots);
    if (boxed_) nb::borrow<nb::list>(arguments_).clear();
  }

  void* stream(Device device) override {
    return function_.program->options().executor == Executor::kCuda ? torch_.current_stream(device) : nullptr;
  }

  void* allocate(const Placed& tensor) override {
    slots_[tensor.slot] = {torch_.allocate(function_.allocators.at(tensor.device.index + 1), tensor)};
    return torch_.describe(slots_[tensor.slot].tensor).data;
  }

  std::optional<void*> allocate_over(const Placed& tensor, int donor) override {
    const nb::handle old = slots_[donor].tensor;
    const int64_t bytes = span_bytes(tensor.dtype, tensor.sizes, tensor.strides);
    if (Py_REFCNT(old.ptr()) != 1) return std::nullopt;
    const bool is_offered =
        donor >= std::ssize(inputs_) || std::ranges::contains(function_.donated, function_.inputs[donor]);
    if (!is_offered || !torch_.is_sole_owner(old, bytes)) return std::nullopt;
    slots_[tensor.slot] = {torch_.view(old, tensor)};
    return torch_.describe(slots_[tensor.slot].tensor).data;
  }

  void release(int slot) override { slots_[slot] = {}; }

  void call_library(const Node& node, std::span<const Placed> operands, std::span<const Placed> results,
                    std::span<const int> indices, std::span<void*> addresses) override {
    Few<nb::object> tensors;
    Few<PyObject*> arguments = {extras_.ptr()};
    for (const Placed& operand : operands) {
      const nb::object& base = slots_[operand.slot].tensor;
      arguments.push_back(tensors.emplace_back(operand.whole ? base : torch_.view(base, operand)).ptr());
    }
    const nb::object returned = call(function_.library.at(node.name), arguments);
    for (size_t position = 0; position < results.size(); ++position) {
      const int index = indices[position];
      addresses[position] = keep(node, index < 0 ? returned : nb::object(returned[index]), results[position]);
    }
  }

  void run_kernel(const std::string& label, absl::FunctionRef<void()> launch) override {
    torch_.profile(label, launch);
  }

  void deliver(const Placed& output) override {
    Slot& slot = slots_[output.slot];
    const bool itself = output.dtype == DType::kOpaque || (output.whole && !std::exchange(slot.known, true));
    delivered_.push_back(itself ? slot.tensor : torch_.view(slot.tensor, output));
  }

 private:
  struct Slot {
    nb::object tensor;
    bool known = false;  // the user has this Python object already, so it cannot be another output too
  };

  nb::handle source(int index) const {
    const Py_ssize_t count = PySequence_Fast_GET_SIZE(arguments_.ptr());
    if (index < count) return PySequence_Fast_GET_ITEM(arguments_.ptr(), index);
    if (index - count >= PyTuple_GET_SIZE(extras_.ptr())) refuse("the graph takes more than {} arguments", count);
    return PyTuple_GET_ITEM(extras_.ptr(), index - count);
  }

  // Puts a library's result into its slot, in the promised layout.
  void* keep(const Node& node, nb::object result, const Placed& promised) {
    nb::object& tensor = slots_[promised.slot].tensor;
    if (promised.dtype == DType::kOpaque) {
      tensor = std::move(result);
      return nullptr;
    }
    tensor = torch_.resolved(result);
    const Argument found = torch_.describe(tensor);
    if (found.dtype != promised.dtype || !std::ranges::equal(found.sizes, promised.sizes)) {
      auto text = [](const auto& value) {
        return TensorType{value.dtype, {value.sizes.begin(), value.sizes.end()}}.text();
      };
      refuse_at(node.location,
                fmt::format("{} returned {}, where its fake kernel gave {}",
                            node.attributes.get<std::string>(Key::kTarget), text(found), text(promised)));
    }
    if (has_layout(found, promised)) return found.data;
    tensor = torch_.restrided(tensor, promised.strides);
    return torch_.describe(tensor).data;
  }

  const PyTorch& torch_ = PyTorch::get();
  const Function& function_;
  const nb::handle arguments_;
  const bool boxed_;
  const nb::tuple extras_;
  Few<Argument> inputs_;  // they point into tensors that the call may release
  Few<int64_t> dims_;
  Few<Slot> slots_;
  Few<nb::object> delivered_;
};

}  // namespace

nb::object Function::call_boxed(const nb::list& arguments) const {
  nb::object results = Call(*this, arguments).run();
  if (!results) throw OverlapError();
  return results;
}

nb::object Function::survey(const nb::list& arguments) const { return Call(*this, arguments).survey(); }

std::vector<int> Function::written() const {
  std::vector<int> sources;
  const Graph& graph = program->graph();
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (graph.store_into(graph.inputs()[input]) != kNoNode) sources.push_back(inputs[input]);
  }
  return sources;
}

nb::object DirectFunction::operator()(const nb::args& arguments) const {
  nb::object results = Call(function, arguments).run();
  if (!results) return eager(*arguments);
  if (!mutated.empty()) {
    nb::list tensors;
    for (int position : mutated) tensors.append(arguments[position]);
    PyTorch::get().bump_versions(tensors);
  }
  return results;
}

}  // namespace fuser::python
