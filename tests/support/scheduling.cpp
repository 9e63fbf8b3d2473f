#include "tests/support/scheduling.h"

#include <fmt/format.h>

#include "ir/specialize.h"
#include "ir/text.h"

namespace fuser::test {

Schedule schedule_from(const std::string& text, const ScheduleOptions& options, const std::string& gpu) {
  const Graph graph = parse_graph(text, "g.fuse");
  return make_schedule(specialize(graph, usual_binding(graph), /*symbolic=*/true), find_gpu(gpu), options);
}

std::vector<std::string> kernels_of(const Schedule& schedule) {
  std::vector<std::string> kernels;
  for (const Step& step : schedule.steps) {
    if (step.kind == Step::Kind::kKernel)
      kernels.push_back(fmt::format("{}", fmt::join(names_of(schedule.graph, step.nodes), " ")));
  }
  return kernels;
}

std::vector<std::string> boundaries_of(const Schedule& schedule) {
  std::vector<std::string> boundaries;
  for (const Boundary& boundary : schedule.boundaries) {
    boundaries.push_back(fmt::format("{} -> {}: {}", schedule.graph[boundary.producer].name,
                                     schedule.graph[boundary.consumer].name, info(boundary.rejection.reason).code));
  }
  return boundaries;
}

}  // namespace fuser::test
