#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/specialize.h"
#include "scheduler/schedule.h"

namespace fuser::tools {

// What every command that reads a graph takes.
struct GraphOptions {
  std::string file;
  std::vector<std::string> dims;  // each is NAME=VALUE
  std::string gpu;
  ScheduleOptions schedule;
};

// Applies `--set`.
void set_dims(const GraphOptions& options, const Graph& graph, Binding& binding);
// What `--gpu` names, if it is given.
std::optional<Gpu> chosen_gpu(const GraphOptions& options);
// The schedule that `fuser run` would follow. Needs no GPU.
Schedule load_schedule(const GraphOptions& options);

}  // namespace fuser::tools
