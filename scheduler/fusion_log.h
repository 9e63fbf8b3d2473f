#pragma once

#include <memory>

#include "scheduler/rounds.h"

namespace fuser {

// The observer that writes the `fusion` channel; null if nobody listens to that.
std::unique_ptr<Observer> make_fusion_log(const Graph& graph, const ScheduleOptions& options);

// The final kernels and boundaries, as the `schedule` channel's text and as events of the trace.
void log_schedule(const Schedule& schedule);

}  // namespace fuser
