#include <absl/container/btree_map.h>
#include <absl/strings/str_join.h>

#include <nlohmann/json.hpp>

#include "scheduler/plan.h"
#include "scheduler/why.h"

namespace fuser {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string counted(size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string step_text(const Graph& graph, const Step& step) {
  if (step.kind == Step::Kind::kLibrary) {
    return fmt::format("library call {}: {}\n", step.name,
                       graph[step.nodes[0]].attributes.get<std::string>(Key::kTarget));
  }
  if (step.kind == Step::Kind::kTransfer) return fmt::format("copy {} to {}\n", step.name, step.device.text());
  std::string text = fmt::format("{} on {}: {} bytes, {:.1f} us predicted", step.name, step.device.text(), step.bytes,
                                 step.predicted_us);
  if (step.plans.size() > 1) text += fmt::format(", {} packed", step.plans.size());
  if (step.launches() > 1) text += fmt::format(", {} launches", step.launches());
  return fmt::format("{}\n  {}\n", text, absl::StrJoin(names_of(graph, step.nodes), " "));
}

}  // namespace

int Step::launches() const {
  size_t most = 0;
  for (const auto& plan : plans) most = std::max(most, plan->stages.size());
  return static_cast<int>(most);
}

std::vector<std::string> names_of(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (NodeId id : nodes) names.push_back(graph[id].name);
  return names;
}

std::string boundary_text(const Graph& graph, const Boundary& boundary) {
  const std::string place = boundary.location(graph);
  return fmt::format("{} us  {} -> {} ({}): {}{}", time_text(boundary.cost_us), graph[boundary.producer].name,
                     graph[boundary.consumer].name, info(boundary.rejection.reason).code,
                     boundary.rejection.message(graph), place.empty() ? "" : " at " + place);
}

std::string schedule_text(const Schedule& schedule) {
  const Graph& graph = schedule.graph;
  const auto kernels = std::ranges::count(schedule.steps, Step::Kind::kKernel, &Step::kind);
  std::string text = fmt::format("{} in {}, planned for {}\n", counted(schedule.nodes, "node", "nodes"),
                                 counted(kernels, "GPU kernel", "GPU kernels"), schedule.gpu.name);
  for (const Step& step : schedule.steps) text += step_text(graph, step);
  text += counted(schedule.boundaries.size(), "boundary", "boundaries") +
          (schedule.boundaries.empty() ? "\n" : ", the costliest first:\n");
  absl::btree_map<Reason, std::pair<int, double>> totals;
  for (const Boundary& boundary : schedule.boundaries) {
    auto& [count, cost] = totals[boundary.rejection.reason];
    ++count;
    cost += boundary.cost_us;
    text += fmt::format("  {}\n", boundary_text(graph, boundary));
  }
  for (const auto& [reason, total] : totals) {
    text += fmt::format("{} x {} ({}), {} us in all; hint: {}\n", total.first, info(reason).code, info(reason).kind,
                        time_text(total.second), info(reason).hint);
  }
  return text;
}

std::string schedule_json(const Schedule& schedule) {
  const Graph& graph = schedule.graph;
  Json json = {{"nodes", schedule.nodes}, {"pass_us", schedule.pass_us}, {"gpu", schedule.gpu.name},
               {"rounds", Json::array()}, {"kernels", Json::array()},    {"boundaries", Json::array()}};
  for (const Round& round : schedule.rounds)
    json["rounds"].push_back({{"before", round.before}, {"after", round.after}});
  for (const Step& step : schedule.steps) {
    if (!step.is_listed()) continue;
    json["kernels"].push_back({{"name", step.name},
                               {"device", step.device.text()},
                               {"nodes", names_of(graph, step.nodes)},
                               {"bytes", step.bytes},
                               {"predicted_us", step.predicted_us},
                               {"launches", step.launches()}});
  }
  for (const Boundary& boundary : schedule.boundaries) {
    const auto& [producer, consumer, rejection, cost] = boundary;
    const ReasonInfo& reason = info(rejection.reason);
    json["boundaries"].push_back({{"producer", graph[producer].name},
                                  {"consumer", graph[consumer].name},
                                  {"reason", reason.code},
                                  {"kind", reason.kind},
                                  {"message", rejection.message(graph)},
                                  {"cost_us", cost},
                                  {"hint", reason.hint},
                                  {"location", boundary.location(graph)}});
  }
  return dump(json);
}

std::string answer_json(const Answer& answer) {
  const Json reason = answer.reason ? Json(info(*answer.reason).code) : Json();
  return dump({{"verdict", answer.verdict}, {"reason", reason}, {"text", answer.text}});
}

}  // namespace fuser
