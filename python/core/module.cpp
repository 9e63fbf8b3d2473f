// The extension fuser._core. fuser/_core.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "codegen/source.h"
#include "ir/progress.h"
#include "ir/text.h"
#include "logging/log.h"
#include "python/core/diagnose.h"
#include "python/core/function.h"
#include "scheduler/why.h"

namespace fuser::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

void bind_graph(nb::module_& module) {
  nb::class_<Location>(module, "Location")
      .def(nb::init<>())
      .def("__init__",
           [](Location* self, std::string file, int line) {
             new (self) Location{std::make_shared<const std::string>(std::move(file)), line};
           })
      .def("__str__", &Location::text);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("add_line", &parse_line)
      .def("interface",
           [](const Graph& graph) {
             bool has_stores = false;
             nb::list externs;
             nb::list devices;
             for (NodeId id = 0; id < graph.size(); ++id) {
               has_stores |= graph[id].op == Op::kStore;
               if (graph[id].op == Op::kExtern) externs.append(graph[id].name);
               if (graph[id].op == Op::kInput) devices.append(graph[id].device.index);
             }
             return nb::make_tuple(graph.outputs().size(), has_stores, externs, devices);
           })
      .def("type_of", [](const Graph& graph, NodeId id) {
        if (id < 0 || id >= graph.size()) throw nb::index_error();
        const Node& node = graph[id];
        nb::list sizes;
        for (Extent extent : node.type.shape) sizes.append(extent.hint());
        return nb::make_tuple(name_of(node.type.dtype), node.device.index, nb::tuple(sizes));
      });
}

void bind_program(nb::module_& module) {
  nb::enum_<Executor>(module, "Executor")
      .value("CUDA", Executor::kCuda)
      .value("EMULATOR", Executor::kEmulator)
      .value("REFERENCE", Executor::kReference);
  module.def("find_executor", &find_executor);
  module.def("executor_from_environment", &executor_from_environment);

  nb::class_<Schedule>(module, "Schedule")
      .def("json", &schedule_json)
      .def("summary", &schedule_summary)
      .def("why", [](const Schedule& schedule, std::string_view one,
                     std::string_view other) { return answer_json(why(schedule, one, other)); })
      .def("sources", [](const Schedule& schedule) {
        std::vector<std::string> sources;
        for (const Step& step : schedule.steps) {
          if (!step.is_listed()) continue;
          sources.push_back(step.kind == Step::Kind::kKernel ? generate(schedule, step).text() : "");
        }
        return sources;
      });

  nb::class_<Program>(module, "Program")
      .def(nb::new_([](const Graph& graph, Executor executor, const std::optional<std::string>& gpu, bool fuse) {
             ProgramOptions options{
                 .executor = executor, .schedule = {.fuse = fuse}, .watcher = make_validator(executor)};
             if (gpu) options.gpu = find_gpu(*gpu);
             return std::make_shared<Program>(graph, options);
           }),
           "graph"_a, "executor"_a, "gpu"_a.none(), "fuse"_a)
      .def_prop_ro("executor", [](const Program& program) { return program.options().executor; })
      .def("text", [](const Program& program) { return graph_text(program.graph()); })
      .def("schedule", &Program::schedule);
}

void bind_function(nb::module_& module) {
  nb::class_<Function>(module, "Function")
      .def(
          "__init__",
          [](Function* self, std::shared_ptr<Program> program, std::vector<int> inputs, std::vector<int> dims,
             std::vector<int> outputs, nb::object prologue, const nb::dict& library, std::vector<nb::object> allocators,
             nb::dict numbers, nb::object owner) {
            Function function{std::move(program),    std::move(inputs),   std::move(dims),
                              std::move(outputs),    std::move(prologue), {},
                              std::move(allocators), std::move(numbers),  std::move(owner)};
            for (const auto& [name, callable] : library) {
              function.library[nb::cast<std::string>(name)] = nb::borrow(callable);
            }
            new (self) Function(std::move(function));
          },
          "program"_a, "inputs"_a, "dims"_a, "outputs"_a, "prologue"_a.none(), "library"_a, "allocators"_a, "numbers"_a,
          "owner"_a.none())
      .def_ro("program", &Function::program)
      .def_rw("is_guarded", &Function::is_guarded)
      .def_rw("donated", &Function::donated)
      .def("call_boxed", &Function::call_boxed)
      .def("survey", &Function::survey)
      .def("written", &Function::written);

  nb::class_<DirectFunction>(module, "DirectFunction")
      .def(nb::init<Function, std::vector<int>, nb::object>(), "function"_a, "mutated"_a, "eager"_a)
      .def("__call__", &DirectFunction::operator());
}

void bind_log(nb::module_& module) {
  module.def("configure_log", [](std::string channels, std::string text_path, std::string trace_path) {
    log::configure({std::move(channels), std::move(text_path), std::move(trace_path)});
  });
  module.def("set_rank", &log::set_rank);
  module.def("set_gpu_shared", &set_gpu_shared);
  set_gpu_shared(false);
  module.def("log_replay",
             [](const std::string& text) { FUSER_LOG(kCache, kNormal, "replay", text, {{"message", text}}); });
  module.def(
      "log_fallback",
      [](const std::string& target, const std::string& reason, const Location& location, const Program* program) {
        const log::GraphScope scope(program == nullptr ? -1 : program->number(), 0);
        FUSER_LOG(
            kFallback, kNormal, "fallback",
            fmt::format("{} runs in PyTorch: {}{}", target, reason, location.file ? " (" + location.text() + ")" : ""),
            {{"operator", target}, {"reason", reason}, {"location", location.text()}});
      },
      "operator"_a, "reason"_a, "location"_a, "program"_a = nb::none());
}

}  // namespace
}  // namespace fuser::python

NB_MODULE(_core, module) {
  using namespace fuser::python;  // NOLINT(google-build-using-namespace)
  // Dynamo keeps compiled functions until the process ends.
  nb::set_leak_warnings(false);
  // NOLINTBEGIN(bugprone-unused-raii): making one registers it
  nb::exception<fuser::InputError>(module, "InputError", PyExc_RuntimeError);
  nb::exception<fuser::InternalError>(module, "InternalError", PyExc_RuntimeError);
  nb::exception<OverlapError>(module, "OverlapError", PyExc_RuntimeError);
  // NOLINTEND(bugprone-unused-raii)
  // Ctrl-C only sets a flag, which the interpreter cannot look at until a compilation returns.
  fuser::set_progress_observer([](std::string_view, size_t, size_t) {
    const nb::gil_scoped_acquire interpreter;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  bind_graph(module);
  bind_program(module);
  bind_function(module);
  bind_log(module);
  bind_diagnosis(module);
}
