#include "diagnose/graph_report.h"

#include <nlohmann/json.hpp>

#include "diagnose/report_page.h"
#include "diagnose/reproduction.h"
#include "diagnose/timing.h"

namespace fuser {
namespace {

using nlohmann::json;

// No line of a graph is one word, so none ends the here-document.
constexpr std::string_view kScript = R"(#!/bin/sh
# Options: --executor cuda|emulator|reference, --compute-type forward, --check-consistency, and those of `fuser run`.
# FUSER may name another fuser command.
set -eu
fuser={command}
fuser=${{FUSER:-$fuser}}
graph=$(mktemp)
trap 'rm -f "$graph"' EXIT
cat >"$graph" <<'GRAPH'
{graph}GRAPH

check={check}
measure={measure}
skip=
for word do
  shift
  if [ -n "$skip" ]; then
    [ "$word" = forward ] || {{ echo "a graph file has only a forward pass" >&2; exit 2; }}
    skip=
  else
    case $word in
      --compute-type) skip=1 ;;
      --compute-type=forward) ;;
      --check-consistency) check={check_flag} ;;
      *) set -- "$@" "$word" ;;
    esac
  fi
done
if [ -n "$check" ] || [ $# -gt 0 ]; then
  "$fuser" run "$graph"{options} $check "$@"
fi
if [ -n "$measure" ]; then
  "$fuser" bench "$graph"{gpu}
fi
)";

constexpr const char* kInputs = "inputs/graph0.safetensors";

class Reporter {
 public:
  Reporter(const Graph& graph, std::span<const Tensor> inputs, const GraphReportOptions& options, ReportFolder& folder)
      : graph_(graph),
        inputs_(inputs),
        options_(options),
        folder_(folder),
        program_(graph, {.executor = options.executor, .gpu = options.gpu}),
        call_(call_with(graph, inputs)),
        text_(reproduction_text(graph, call_, program_.gpu())) {}

  GraphReport run() {
    write("graphs/graph0.fuse", text_);
    if (options_.save_inputs) write(kInputs, safetensors_bytes(named_inputs(graph_, inputs_)));
    if (options_.check != Check::kOff) check();
    if (options_.benchmark) attempt("benchmark", [&] { benchmark(); });
    attempt("schedule", [&] {
      entry_["programs"].push_back(json::parse(program_json(program_, "forward", options_.benchmark && measures())));
    });
    const json report = {{"title", options_.title}, {"graphs", json::array({entry_})}};
    write_report_page(folder_, report.dump(-1, ' ', false, json::error_handler_t::replace));
    return result_;
  }

 private:
  bool measures() const { return options_.executor == Executor::kCuda; }

  void write(const std::string& name, std::string_view bytes) {
    folder_.write(name, bytes, name.ends_with(".sh"));
    entry_["files"].push_back(name);
  }

  std::string script(bool checks, bool measures) const {
    const char* flag = options_.check == Check::kFinite ? "--check-finite" : "--check";
    const std::string inputs = options_.save_inputs ? fmt::format(R"sh( --inputs "$(dirname "$0")/../{}")sh", kInputs)
                                                    : fmt::format(" --seed {}", options_.seed);
    return fmt::format(fmt::runtime(kScript), fmt::arg("command", shell_word(options_.command)),
                       fmt::arg("graph", text_), fmt::arg("check", checks ? flag : ""), fmt::arg("check_flag", flag),
                       fmt::arg("measure", measures ? "1" : ""),
                       fmt::arg("options", reproduction_options(graph_, call_, program_.gpu()) + inputs),
                       fmt::arg("gpu", reproduction_options(graph_, {}, program_.gpu())));
  }

  void note(const std::string& name, const std::string& status, const std::string& text) {
    entry_["checks"].push_back({{"name", name}, {"status", status}, {"text", text}});
    result_.text += fmt::format("{}: {}\n", name, text);
    if (status == "passed" || !std::exchange(result_.passed, false)) return;
    write("failures/graph0.txt", text + "\n");
    write("failures/graph0.sh", script(true, name == "benchmark"));
  }

  void attempt(const std::string& name, absl::FunctionRef<void()> action) {
    try {
      action();
    } catch (const InputError& error) {
      note(name, "error", error.what());
    } catch (const InternalError& error) {
      note(name, "error", error.what());
    }
  }

  void check() {
    write("consistency/graph0.sh", script(true, false));
    const auto [kind, text] = check_graph(graph_, inputs_, options_.gpu,
                                          {.executor = options_.executor, .check = options_.check, .saves = false});
    note("consistency",
         kind == Verdict::Kind::kPassed  ? "passed"
         : kind >= Verdict::Kind::kFault ? "error"
                                         : "failed",
         text);
  }

  void benchmark() {
    write("benchmark/graph0.sh", script(false, true));
    for (const bool fuse : {true, false}) {
      auto [us, peak_bytes] = predict(graph_, call_, program_.gpu(), fuse);
      if (measures()) us = measured_us(graph_, program_.gpu(), fuse);
      const char* name = fuse ? "fused" : "unfused";
      entry_["times"].push_back({{"executor", name},
                                 {"compute_type", "forward"},
                                 {"us", us},
                                 {"peak_bytes", peak_bytes},
                                 {"predicted", !measures()}});
      result_.text += fmt::format("{}: {:.1f} us {}, {} bytes at the peak\n", name, us,
                                  measures() ? "measured" : "predicted", peak_bytes);
    }
  }

  const Graph& graph_;
  const std::span<const Tensor> inputs_;
  const GraphReportOptions& options_;
  ReportFolder& folder_;
  Program program_;
  const CallRecord call_;
  const std::string text_;
  json entry_ = {{"name", "graph0"},
                 {"checks", json::array()},
                 {"times", json::array()},
                 {"files", json::array()},
                 {"programs", json::array()}};
  GraphReport result_{true};
};

}  // namespace

GraphReport report_graph(const Graph& graph, std::span<const Tensor> inputs, const GraphReportOptions& options,
                         ReportFolder& folder) {
  return Reporter(graph, inputs, options, folder).run();
}

}  // namespace fuser
