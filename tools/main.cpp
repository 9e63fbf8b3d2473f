#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "ir/progress.h"
#include "runtime/program.h"
#include "tools/commands.h"

namespace fuser::tools {
namespace {

constexpr const char* kFooter = R"(Environment:
  FUSER_LOGS       log channels, such as "fusion"; "help" lists them
  FUSER_LOGS_OUT   a file for the log
  FUSER_TRACE      a file for every event, as JSON Lines
  FUSER_EXECUTOR   the default of --executor
  FUSER_CHECK      1 for --check, or "finite" for --check-finite
  FUSER_CHECK_DIR  where a check saves its reproduction
  FUSER_CACHE_DIR  the folder of compiled kernels
  FUSER_CACHE_MB   the limit on its size; 1024 by default

Exit status: 0 fine, 1 a check failed or traces differ, 2 bad input or usage, 3 a fault in fuser.)";

CLI::App& add_graph_command(CLI::App& app, const char* name, const char* description, GraphOptions& options) {
  const std::string gpus =
      absl::StrJoin(known_gpus(), ", ", [](std::string* text, const Gpu& gpu) { *text += gpu.name; });
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("FILE", options.file, "A graph file")->required()->type_name("");
  command.add_option("--set", options.dims, "Give a dim another value; may be repeated")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--gpu", options.gpu, "The GPU to plan for: " + gpus)->type_name("NAME");
  command.add_flag_callback("--shared-gpu", [] { set_gpu_shared(true); }, "Plan no launch that needs the whole GPU");
  return command;
}

void add_schedule_options(CLI::App& command, ScheduleOptions& options, bool& json) {
  command.add_flag("--json", json, "Print one JSON object");
  command.add_flag("!--no-fuse", options.fuse, "Make each operation a kernel");
  command.add_flag("--force", options.force, "Fuse also where that is predicted to be slower");
  command.add_option("--rounds", options.rounds, "The most rounds of fusion; 10 by default")->type_name("INTEGER");
}

void add_run_options(CLI::App& command, RunOptions& options) {
  command.add_option("--executor", options.executor, "cuda, emulator or reference; cuda by default if there is a GPU")
      ->type_name("NAME");
  command.add_flag("--check-finite", options.check_finite,
                   "Check, and also fail on a NaN or infinity from finite inputs");
  command.add_option("--offset", options.offsets, "Start an input past a multiple of 16 bytes; may be repeated")
      ->type_name("NAME=ELEMENTS")
      ->allow_extra_args(false);
  auto read_seed = [&](const std::string& text) {
    if (!absl::SimpleAtoi(text, &options.seed)) refuse("--seed takes an integer from 0 to 2^64 - 1, not '{}'", text);
  };
  command.add_option_function<std::string>("--seed", read_seed, "The seed of the generated inputs; 0 by default")
      ->type_name("INTEGER");
  command.add_option("--inputs", options.inputs, "Take the inputs from a safetensors file, by name")->type_name("FILE");
}

ExitStatus dispatch(int count, char** arguments) {
  CLI::App app("A fusion compiler for GPUs that explains its decisions.", "fuser");
  app.set_version_flag("--version", "fuser " FUSER_VERSION);
  app.require_subcommand(0, 1);
  app.footer(kFooter);
  set_gpu_shared(false);
  ExitStatus status = kFine;
  GraphOptions graph;

  RunOptions run_options;
  CLI::App& run = add_graph_command(app, "run", "Run a graph and summarize its results", graph);
  add_run_options(run, run_options);
  run.add_flag("--check", run_options.check, "Compare each kernel, and the results, with the reference evaluator");
  run.add_option("--save", run_options.save, "Write the results to a safetensors file")->type_name("FILE");
  run.callback([&] { status = run_command(graph, run_options); });

  bool json = false;
  CLI::App& schedule = add_graph_command(app, "schedule", "Show the kernels and the boundaries between them", graph);
  add_schedule_options(schedule, graph.schedule, json);
  std::optional<int> max_kernels;
  schedule.add_option("--max-kernels", max_kernels, "Exit with status 1 if there are more GPU kernels")
      ->check(CLI::NonNegativeNumber)
      ->type_name("INTEGER");
  schedule.callback([&] { status = schedule_command(graph, json, max_kernels); });

  std::string one;
  std::string other;
  CLI::App& why = add_graph_command(app, "why", "Say why two values do or do not share a kernel", graph);
  why.add_option("A", one, "A value's name")->required()->type_name("");
  why.add_option("B", other, "Another")->required()->type_name("");
  add_schedule_options(why, graph.schedule, json);
  why.callback([&] { status = why_command(graph, one, other, json); });

  CLI::App& diff = *app.add_subcommand("diff", "Show the decisions that differ between two traces");
  diff.add_option("A", one, "A file that FUSER_TRACE wrote")->required()->type_name("");
  diff.add_option("B", other, "Another")->required()->type_name("");
  diff.callback([&] { status = diff_command(one, other); });

  std::string cubin_folder;
  CLI::App& emit = add_graph_command(app, "emit", "Print the generated CUDA", graph);
  emit.add_option("--cubin", cubin_folder, "Also compile it with NVRTC, into this folder")->type_name("DIR");
  emit.callback([&] { status = emit_command(graph, cubin_folder); });

  add_graph_command(app, "bench", "Measure and predict each kernel's time, fused and unfused", graph).callback([&] {
    status = bench_command(graph);
  });

  ReportOptions report_options;
  CLI::App& report =
      add_graph_command(app, "report", "Write a folder with checks, times, scripts and index.html", graph);
  report.add_option("--out", report_options.folder, "The folder")->required()->type_name("DIR");
  report.add_flag("!--no-consistency", report_options.consistency, "Do not check the graph");
  report.add_flag("!--no-benchmark", report_options.benchmark, "Do not time it");
  report.add_flag("--save-inputs", report_options.save_inputs, "Write the inputs' contents too");
  add_run_options(report, run_options);
  report.callback([&] { status = report_command(graph, run_options, report_options); });

  std::string test;
  CLI::App& shrink = add_graph_command(app, "shrink", "Print the smallest graph that still fails", graph);
  shrink.add_flag("--check", run_options.check, "The failure is that of `fuser run --check`; the default");
  shrink
      .add_option("--test", test,
                  "The failure is a shell command's exit status; it gets a graph file as its last argument")
      ->type_name("COMMAND");
  add_run_options(shrink, run_options);
  shrink.callback([&] { status = shrink_command(graph, run_options, test); });

  app.add_subcommand("reasons", "List every reason not to fuse")->callback([&] { status = reasons_command(); });

  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kFine;
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    refuse("{}; see 'fuser {}--help'", error.what(), chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (app.get_subcommands().empty()) refuse("a command is needed\n{}", app.help());
  if (std::fflush(stdout) != 0) refuse("cannot write to standard output: {}", std::strerror(errno));
  return status;
}

ExitStatus fail(ExitStatus status, const char* message) {
  std::fflush(stdout);
  std::fprintf(stderr, "%s\n", message);
  return status;
}

}  // namespace
}  // namespace fuser::tools

int main(int count, char** arguments) {
  namespace tools = fuser::tools;
  if (isatty(STDERR_FILENO) != 0) fuser::set_progress_observer(fuser::show_progress);
  try {
    return tools::dispatch(count, arguments);
  } catch (const fuser::InputError& error) {
    return tools::fail(tools::kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return tools::fail(tools::kBadInput, "this graph does not fit in this machine's memory");
  } catch (const std::exception& error) {
    return tools::fail(tools::kInternalFault, error.what());
  }
}
