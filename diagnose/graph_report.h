#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/report_folder.h"
#include "diagnose/verdict.h"

namespace fuser {

struct GraphReportOptions {
  std::string title;
  std::string command;  // the path of the `fuser` command, for scripts
  Executor executor;
  std::optional<Gpu> gpu;
  Check check;
  bool benchmark;
  bool save_inputs;
  uint64_t seed;  // of the inputs, if they were generated
};

struct GraphReport {
  bool passed;
  std::string text;  // a summary
};

// Writes the report of one graph, at its dims' present values. `inputs` are needed only to check or to save.
GraphReport report_graph(const Graph& graph, std::span<const Tensor> inputs, const GraphReportOptions& options,
                         ReportFolder& folder);

}  // namespace fuser
