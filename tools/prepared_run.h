#pragma once

#include "diagnose/validator.h"
#include "tools/commands.h"

namespace fuser::tools {

// What the options of a command that runs a graph come to.
struct PreparedRun {
  Graph declared;
  Binding binding;
  Graph graph;  // specialized for the binding
  std::vector<Tensor> inputs;
  Executor executor;
  std::optional<Gpu> gpu;
  Check check;
};

PreparedRun prepare_run(const GraphOptions& graph_options, const RunOptions& options);

}  // namespace fuser::tools
