#pragma once

#include "diagnose/safetensors.h"
#include "diagnose/validator.h"
#include "tools/commands.h"

namespace fuser::tools {

// What the options of a command that runs a graph come to.
struct PreparedRun {
  Graph declared;
  Binding binding;
  Graph graph;     // specialized for the binding
  Graph symbolic;  // the same, with its dims as formulas
  NamedTensors given;
  std::vector<Tensor> inputs;
  Executor executor;
  std::optional<Gpu> gpu;
  Check check;
};

PreparedRun prepare_run(const GraphOptions& graph_options, const RunOptions& options);

// Its three parts.
PreparedRun prepare_graph(const GraphOptions& graph_options, const RunOptions& options);
void add_inputs(PreparedRun& run, const RunOptions& options);
Executor choose_executor(const std::string& name);

}  // namespace fuser::tools
