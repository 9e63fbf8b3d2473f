#pragma once

#include <cstdint>
#include <string>

#include "tools/graph_options.h"

// The commands, one to a file. Each prints its result, returns its exit status, and throws InputError on bad input.
// main.cpp alone knows how options are spelled.

namespace fuser::tools {

enum ExitStatus : uint8_t { kFine, kCheckFailed, kBadInput, kInternalFault };

struct RunOptions {
  std::string executor;
  bool check = false;
  bool check_finite = false;
  std::vector<std::string> offsets;  // each is NAME=ELEMENTS
  uint64_t seed = 0;
  std::string inputs;
  std::string save;
};

struct ReportOptions {
  std::string folder;
  bool consistency = true;
  bool benchmark = true;
  bool save_inputs = false;
};

ExitStatus run_command(const GraphOptions& graph_options, const RunOptions& options);
ExitStatus schedule_command(const GraphOptions& graph_options, bool json, std::optional<int> max_kernels);
ExitStatus emit_command(const GraphOptions& graph_options, const std::string& cubin_folder);
ExitStatus bench_command(const GraphOptions& options);
ExitStatus report_command(const GraphOptions& graph_options, const RunOptions& run_options,
                          const ReportOptions& options);
ExitStatus shrink_command(const GraphOptions& graph_options, const RunOptions& options, const std::string& test);
ExitStatus reasons_command();
ExitStatus why_command(const GraphOptions& graph_options, const std::string& one, const std::string& other, bool json);
ExitStatus diff_command(const std::string& before_path, const std::string& after_path);

}  // namespace fuser::tools
