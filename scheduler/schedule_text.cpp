#include <absl/strings/str_join.h>

#include <nlohmann/json.hpp>

#include "logging/printable.h"
#include "scheduler/boundaries.h"
#include "scheduler/plan.h"
#include "scheduler/why.h"

namespace fuser {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string counted(size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

// As many of a step's values as fit in `room` letters. Views do no work, so they are the first to be left out.
std::string brief_names(const Graph& graph, const Step& step, size_t room) {
  std::string text;
  size_t shown = 0;
  for (NodeId id : step.nodes) {
    if (graph.is_view(id)) continue;
    if (shown > 0 && text.size() + graph[id].name.size() >= room) break;
    text += (shown++ == 0 ? "" : " ") + graph[id].name;
  }
  const auto rest = std::ranges::count_if(step.nodes, [&](NodeId id) { return !graph.is_view(id); }) - shown;
  return rest == 0 ? text : fmt::format("{} and {} more", text, rest);
}

std::string kernel_heading(const Step& step) {
  std::string text = fmt::format("{} on {}: {}, {} us predicted", step.name, step.device.text(), bytes_text(step.bytes),
                                 time_text(step.predicted_us));
  if (step.plans.size() > 1) text += fmt::format(", {} packed", step.plans.size());
  if (step.launches() > 1) text += fmt::format(", {} launches", step.launches());
  return text;
}

std::string step_text(const Graph& graph, const Step& step) {
  if (step.kind == Step::Kind::kLibrary) {
    return fmt::format("library call {}: {}\n", step.name,
                       log::printable(graph[step.nodes[0]].attributes.get<std::string>(Key::kTarget)));
  }
  if (step.kind == Step::Kind::kTransfer) return fmt::format("copy {} to {}\n", step.name, step.device.text());
  return fmt::format("{}\n  {}\n", kernel_heading(step), absl::StrJoin(names_of(graph, step.nodes), " "));
}

std::string heading(const Schedule& schedule) {
  double total_us = 0;
  for (const Step& step : schedule.steps) total_us += step.kind == Step::Kind::kKernel ? step.predicted_us : 0;
  const auto calls = std::ranges::count(schedule.steps, Step::Kind::kLibrary, &Step::kind);
  return fmt::format("{} in {} ({} us predicted on {}){}; intermediates and outputs peak at {}\n",
                     counted(schedule.nodes, "node", "nodes"),
                     counted(count_gpu_kernels(schedule), "GPU kernel", "GPU kernels"), time_text(total_us),
                     schedule.gpu.name, calls == 0 ? "" : " and " + counted(calls, "library call", "library calls"),
                     bytes_text(schedule.peak_bytes));
}

// The boundaries that have one reason, the costliest first.
struct Tally {
  std::vector<const Boundary*> boundaries;
  double cost_us = 0;

  std::string text() const {
    const ReasonInfo& reason = info(boundaries.front()->rejection.reason);
    return fmt::format("{} x {} ({}), {} us in all; hint: {}\n", boundaries.size(), reason.code, reason.kind,
                       time_text(cost_us), reason.hint);
  }
};

std::vector<Tally> tally_reasons(const Schedule& schedule) {
  std::vector<Tally> tallies(all_reasons().size());
  for (const Boundary& boundary : schedule.boundaries) {
    Tally& tally = tallies[static_cast<size_t>(boundary.rejection.reason)];
    tally.boundaries.push_back(&boundary);
    tally.cost_us += boundary.cost_us;
  }
  std::erase_if(tallies, [](const Tally& tally) { return tally.boundaries.empty(); });
  std::ranges::stable_sort(tallies, std::greater(), &Tally::cost_us);
  return tallies;
}

template <class Item, class Text>
std::string first_few(const std::vector<Item>& items, size_t count, Text text_of) {
  std::string text;
  for (size_t place = 0; place < std::min(count, items.size()); ++place)
    text += fmt::format("  {}\n", text_of(items[place]));
  return items.size() <= count ? text : text + fmt::format("  and {} more\n", items.size() - count);
}

}  // namespace

int Step::launches() const {
  int most = 0;
  for (const auto& plan : plans) most = std::max(most, plan->launches());
  return most;
}

std::vector<std::string> names_of(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (NodeId id : nodes) names.push_back(graph[id].name);
  return names;
}

std::string boundary_text(const Graph& graph, const Boundary& boundary) {
  return fmt::format("{} us  {} -> {} ({}): {}{}", time_text(boundary.cost_us), graph[boundary.producer].name,
                     graph[boundary.consumer].name, info(boundary.rejection.reason).code,
                     boundary.rejection.message(graph), boundary_place(graph, boundary));
}

int count_gpu_kernels(const Schedule& schedule) {
  return static_cast<int>(std::ranges::count(schedule.steps, Step::Kind::kKernel, &Step::kind));
}

std::string step_label(const Graph& graph, const Step& step) {
  constexpr size_t kRoom = 200;
  return fmt::format("{}: {}", step.name, brief_names(graph, step, kRoom));
}

std::string schedule_text(const Schedule& schedule) {
  std::string text = heading(schedule);
  for (const Step& step : schedule.steps) text += step_text(schedule.graph, step);
  text += counted(schedule.boundaries.size(), "boundary", "boundaries") +
          (schedule.boundaries.empty() ? "\n" : ", the costliest first:\n");
  for (const Boundary& boundary : schedule.boundaries)
    text += fmt::format("  {}\n", boundary_text(schedule.graph, boundary));
  for (const Tally& tally : tally_reasons(schedule)) text += tally.text();
  return text;
}

std::string schedule_summary(const Schedule& schedule) {
  constexpr size_t kKernels = 5;
  constexpr size_t kBoundaries = 3;
  constexpr size_t kRoom = 80;
  const Graph& graph = schedule.graph;
  std::vector<const Step*> kernels;
  for (const Step& step : schedule.steps) {
    if (step.is_listed()) kernels.push_back(&step);
  }
  if (kernels.size() > kKernels) std::ranges::stable_sort(kernels, std::greater(), &Step::predicted_us);
  std::string text = heading(schedule) + first_few(kernels, kKernels, [&](const Step* step) {
                       return fmt::format("{}\n    {}", kernel_heading(*step), brief_names(graph, *step, kRoom));
                     });
  for (const Tally& tally : tally_reasons(schedule)) {
    text += tally.text() + first_few(tally.boundaries, kBoundaries,
                                     [&](const Boundary* boundary) { return boundary_text(graph, *boundary); });
  }
  return text;
}

std::string schedule_json(const Schedule& schedule) {
  const Graph& graph = schedule.graph;
  Json json = {{"nodes", schedule.nodes},           {"pass_us", schedule.pass_us}, {"gpu", schedule.gpu.name},
               {"peak_bytes", schedule.peak_bytes}, {"rounds", Json::array()},     {"kernels", Json::array()},
               {"boundaries", Json::array()}};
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
    const auto& [producer, consumer, rejection, cost, bytes] = boundary;
    const ReasonInfo& reason = info(rejection.reason);
    json["boundaries"].push_back({{"producer", graph[producer].name},
                                  {"consumer", graph[consumer].name},
                                  {"reason", reason.code},
                                  {"kind", reason.kind},
                                  {"message", rejection.message(graph)},
                                  {"bytes", bytes},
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
