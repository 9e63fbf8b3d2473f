#include "scheduler/schedule.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <set>

#include "ir/text.h"
#include "logging/log.h"
#include "scheduler/boundaries.h"
#include "scheduler/cost.h"
#include "scheduler/fusion_log.h"

namespace fuser {
namespace {

// Its most telling operations, and a number from all of them.
std::string kernel_name(const Graph& graph, const Step& step) {
  constexpr size_t kNamedOps = 3;
  constexpr uint64_t kShortHash = 0xffff;
  std::vector<Op> ops;
  for (NodeId id : step.nodes) {
    if (!graph.is_view(id) && !std::ranges::contains(ops, graph[id].op)) ops.push_back(graph[id].op);
  }
  auto interest = [](Op op) {
    return info(op).kind == OpKind::kPointwise ? info(op).cost : op == Op::kStore ? 0 : 1000;
  };
  std::ranges::stable_sort(ops, std::greater(), interest);
  std::string name = step.kind == Step::Kind::kHost ? "host" : step.plans.size() > 1 ? "packed" : "fused";
  for (size_t place = 0; place < std::min(ops.size(), kNamedOps); ++place)
    name += "_" + std::string(info(ops[place]).name);
  std::set<uint64_t> forms;
  for (const auto& plan : step.plans) forms.insert(form_of(*plan));
  return forms.empty()
             ? name
             : fmt::format("{}_{:04x}", name, std::accumulate(forms.begin(), forms.end(), uint64_t{0}) & kShortHash);
}

// Packed plans fill the GPU together, so a launch takes as long as its slowest stage or as all of its traffic.
double kernel_us(const Step& step, const Gpu& gpu) {
  double total = 0;
  for (int launch = 0; launch < step.launches(); ++launch) {
    double slowest = 0;
    double traffic = kLaunchUs;
    for (const auto& plan : step.plans) {
      for (const Stage& stage : plan->in_launch(launch)) {
        slowest = std::max(slowest, launch_us(stage.work, stage.mapping, gpu));
        traffic += memory_us(stage.work.read_bytes + stage.work.written_bytes, gpu);
      }
    }
    total += std::max(slowest, traffic);
  }
  return total;
}

Step make_step(const Groups& groups, const Pack& pack, const FusionResult& fusion) {
  const Graph& graph = groups.graph();
  Step step{.kind = groups[pack[0]].summary.kind, .device = groups[pack[0]].summary.device};
  for (GroupId id : pack) {
    const Group& group = groups[id];
    for (NodeId member : group.members) {
      step.nodes.push_back(member);
      for (NodeId operand : graph[member].operands) {
        for (; graph.is_view(operand) && step.kind == Step::Kind::kKernel; operand = graph[operand].operands[0])
          step.nodes.push_back(operand);
      }
    }
    if (const auto& plan = fusion.plans[id]) {
      step.plans.push_back(plan);
      step.bytes += plan->bytes;
    } else {
      step.bytes += group.summary.read_bytes() + group.summary.written_bytes;
      step.predicted_us += group.summary.predicted_us;
    }
  }
  if (!step.plans.empty()) step.predicted_us = kernel_us(step, groups.context().gpu);
  std::ranges::sort(step.nodes);
  step.nodes.erase(std::unique(step.nodes.begin(), step.nodes.end()), step.nodes.end());
  step.name = step.is_listed() ? kernel_name(graph, step) : graph[step.nodes[0]].name;
  return step;
}

}  // namespace

Schedule make_schedule(const Graph& graph, const Gpu& gpu, const ScheduleOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  Schedule schedule{.gpu = gpu, .options = options};
  schedule.graph = simplify(graph, &schedule.removals);
  FUSER_LOG(kIr, kDetail, "", "as given:\n" + graph_text(graph));
  if (log::enabled(log::Channel::kIr)) {
    const std::string text = graph_text(schedule.graph);
    FUSER_LOG(kIr, kNormal, "graph", text, {{"text", text}});
  }

  Groups groups(schedule.graph, gpu);
  FusionResult fusion = run_rounds(groups, options, make_fusion_log(schedule.graph, options).get());
  schedule.steps.reserve(fusion.packing.packs.size());
  for (const Pack& pack : fusion.packing.packs) schedule.steps.push_back(make_step(groups, pack, fusion));
  schedule.peak_bytes = fusion.packing.peak_bytes;
  schedule.nodes = fusion.nodes;
  schedule.rounds = std::move(fusion.rounds);
  schedule.boundaries = find_boundaries(groups, fusion);
  schedule.pass_us = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  log_schedule(schedule);
  return schedule;
}

}  // namespace fuser
