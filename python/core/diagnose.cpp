#include "python/core/diagnose.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "diagnose/kernel_graph.h"
#include "diagnose/report_page.h"
#include "diagnose/reproduction.h"
#include "diagnose/timing.h"
#include "diagnose/validator.h"
#include "ir/files.h"
#include "ir/text.h"
#include "python/core/pytorch.h"

namespace fuser::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

// A call of a program or of one of its kernels.
struct LastCall {
  Graph graph;
  CallRecord call;
  Gpu gpu;
};

nb::object number_of(const InputRecord& input) {
  if (!input.value) return nb::none();
  return is_float(input.dtype) ? nb::cast(input.value->real) : nb::cast(input.value->integer);
}

nb::list inputs_of(const LastCall& last) {
  nb::list rows;
  for (const InputDescription& input : describe_inputs(last.graph, last.call)) {
    rows.append(nb::make_tuple(input.name, name_of(input.dtype), input.device.index, tuple_of(input.sizes),
                               tuple_of(input.strides), input.offset, number_of(input), input.valid.low,
                               input.valid.high));
  }
  return rows;
}

nb::dict dims_of(const LastCall& last) {
  nb::dict dims;
  for (const Symbols::Dim& dim : last.graph.symbols()->dims()) {
    const int64_t value = last.call.dims[dims.size()];
    dims[dim.name.c_str()] = value;
  }
  return dims;
}

nb::list library_calls(const LastCall& last) {
  nb::list rows;
  for (NodeId id = 0; id < last.graph.size(); ++id) {
    const Node& node = last.graph[id];
    if (node.op != Op::kExtern) continue;
    rows.append(
        nb::make_tuple(node.name, node.attributes.get<std::string>(Key::kTarget), node.operands.size(),
                       node.attributes.has(Key::kArguments) ? node.attributes.get<std::string>(Key::kArguments) : ""));
  }
  return rows;
}

LastCall last_kernel_call(Program& program, const Schedule& schedule, size_t listed) {
  const auto step =
      std::ranges::find_if(schedule.steps, [&](const Step& each) { return each.is_listed() && listed-- == 0; });
  if (step == schedule.steps.end()) throw nb::index_error();
  const CallRecord call = program.last_call(schedule);
  const KernelGraph kernel = kernel_graph(schedule, *step, call.dims);
  return {kernel.graph, kernel_call(schedule, kernel, call), schedule.gpu};
}

nb::list memories_of(const std::vector<Tensor>& tensors) {
  nb::list rows;
  for (const Tensor& tensor : tensors) {
    rows.append(nb::make_tuple(nb::bytearray(tensor.data, tensor.span_bytes()), name_of(tensor.dtype),
                               tuple_of(tensor.sizes), tuple_of(tensor.strides)));
  }
  return rows;
}

void subscribe(const nb::object& callback, bool run_fallback) {
  if (callback.is_none()) return set_comparison_callback(nullptr);
  auto forward = [callback](const KernelResults& results) {
    callback(memories_of(results.fused), memories_of(results.unfused), results.graph_text, results.device.index);
  };
  set_comparison_callback(forward, run_fallback);
}

nb::bytes saved_bytes(const nb::dict& tensors) {
  NamedTensors named;
  for (const auto& [name, tensor] : tensors) {
    const auto [data, dtype, sizes, strides] = PyTorch::get().describe(tensor);
    named[nb::cast<std::string>(name)] = {
        dtype, {sizes.begin(), sizes.end()}, {strides.begin(), strides.end()}, static_cast<std::byte*>(data)};
  }
  const std::string bytes = safetensors_bytes(named);
  return nb::bytes(bytes.data(), bytes.size());
}

nb::dict saved_memories(const std::string& path) {
  nb::dict memories;
  for (const auto& [name, tensor] : read_safetensors(path)) memories[name.c_str()] = memories_of({tensor})[0];
  return memories;
}

void bind_report(nb::module_& module) {
  nb::class_<ReportFolder>(module, "ReportFolder")
      .def(nb::init<std::string>())
      .def("write", [](ReportFolder& folder, const std::string& name,
                       const nb::bytes& bytes) { folder.write(name, {bytes.c_str(), bytes.size()}); })
      .def("write_page", &write_report_page);
  module.def("program_json", &program_json);
  module.def("predict", [](Program& program, bool fuse) {
    const auto [us, peak_bytes] = predict(program.graph(), program.last_call(), program.gpu(), fuse);
    return nb::make_tuple(us, peak_bytes);
  });
  module.def("write_file", [](const std::string& path, std::string_view text) { write_file(path, text); });
  module.def("safetensors_bytes", &saved_bytes);
  module.def("read_safetensors", &saved_memories);
}

}  // namespace

std::shared_ptr<KernelWatcher> make_validator(Executor executor) {
  auto warn = [](const std::string& finding) {
    if (PyErr_WarnEx(PyExc_RuntimeWarning, ("fuser: " + finding).c_str(), 1) != 0) nb::raise_python_error();
  };
  return std::make_shared<Validator>(ValidatorOptions{.executor = executor, .warn = warn});
}

void bind_diagnosis(nb::module_& module) {
  nb::exception<CheckError>(module, "CheckError", PyExc_RuntimeError);  // NOLINT(bugprone-unused-raii)
  module.def("set_comparison_callback", &subscribe, "callback"_a.none(), "run_fallback"_a);

  nb::class_<LastCall>(module, "LastCall")
      .def("inputs", &inputs_of)
      .def("dims", &dims_of)
      .def("library_calls", &library_calls)
      .def("shares_gpu", [](const LastCall& last) { return !last.gpu.cooperates; })
      .def("graph_file", [](const LastCall& last) { return reproduction_text(last.graph, last.call, last.gpu); });
  module.def("last_call",
             [](Program& program) { return LastCall{program.graph(), program.last_call(), program.gpu()}; });
  module.def("last_kernel_call", &last_kernel_call);
  bind_report(module);
}

}  // namespace fuser::python
