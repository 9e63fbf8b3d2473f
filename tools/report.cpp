#include <fmt/core.h>

#include "diagnose/graph_report.h"
#include "tools/prepared_run.h"

namespace fuser::tools {

ExitStatus report_command(const GraphOptions& graph_options, const RunOptions& run_options,
                          const ReportOptions& options) {
  PreparedRun run = prepare_graph(graph_options, run_options);
  ReportFolder folder(options.folder);
  run.executor = choose_executor(run_options.executor);
  if (options.consistency || options.save_inputs) add_inputs(run, run_options);
  const GraphReport report =
      report_graph(run.symbolic, run.inputs,
                   {.title = graph_options.file,
                    .command = std::filesystem::read_symlink("/proc/self/exe"),
                    .executor = run.executor,
                    .gpu = run.gpu,
                    .check = options.consistency ? std::max(run.check, Check::kWrong) : Check::kOff,
                    .benchmark = options.benchmark,
                    .save_inputs = options.save_inputs,
                    .seed = run_options.seed},
                   folder);
  fmt::print("{}the report is in {}\n", report.text, folder.path().string());
  return report.passed ? kFine : kCheckFailed;
}

}  // namespace fuser::tools
