#include "scheduler/boundaries.h"

#include <algorithm>

#include "logging/printable.h"
#include "scheduler/cost.h"

namespace fuser {
namespace {

// What would be saved if the value stayed in registers.
double cost_us(const Groups& groups, const Refusal& refusal, Edge edge, double launch) {
  const Summary& from = groups[refusal.pair.first].summary;
  const Summary& to = groups[refusal.pair.second].summary;
  if (refusal.rejection.reason == Reason::kUnprofitable) return 0;
  if (from.device.is_host() && to.kind != Step::Kind::kTransfer) return kHostOperationUs;
  if (from.device != to.device) return kTransferUs;
  if (edge.kind == Edge::Kind::kOrder) return launch;
  const FusionContext context = groups.context();
  const double written =
      static_cast<double>(context.graph[edge.producer].type.bytes()) / context.readers[edge.producer];
  return launch + memory_us(static_cast<double>(to.find_read(edge.producer)->bytes) + written, context.gpu);
}

}  // namespace

std::vector<Boundary> find_boundaries(const Groups& groups, const FusionResult& fusion) {
  const std::vector<Refusal>& refusals = fusion.refusals;
  std::vector<int> sharing(groups.size());  // a group's launch
  for (const Pack& pack : fusion.packing.packs) {
    for (GroupId id : pack) sharing[id] = static_cast<int>(pack.size());
  }
  std::vector<Boundary> boundaries;
  boundaries.reserve(refusals.size());
  std::vector<const Refusal*> refusal_of(groups.size());  // by first group, for the second group in hand
  std::vector<GroupId> bounded_with(groups.size(), kNoGroup);
  auto next = refusals.begin();
  for (GroupId id : groups.in_order()) {
    for (; next != refusals.end() && next->pair.second == id; ++next) refusal_of[next->pair.first] = &*next;
    groups.for_each_predecessor(id, [&](GroupId other, Edge edge) {
      if (groups.is_library_order(edge)) return;
      const Refusal* refusal = refusal_of[other];
      expect(refusal != nullptr && refusal->pair.second == id, "every boundary has a reason");
      const bool is_first = std::exchange(bounded_with[other], id) != id;
      const bool is_value = edge.kind == Edge::Kind::kValue;
      if (!is_first && !is_value) return;
      // Of the boundaries between two groups, one bears the share of a launch that fusing them would save.
      const double launch = is_first ? kLaunchUs / std::max(sharing[id], sharing[other]) : 0;
      boundaries.push_back({edge.producer, edge.consumer, refusal->rejection, cost_us(groups, *refusal, edge, launch),
                            is_value ? groups.graph()[edge.producer].type.bytes() : 0});
    });
  }
  std::ranges::stable_sort(boundaries, std::greater(), &Boundary::cost_us);
  return boundaries;
}

std::string boundary_place(const Graph& graph, const Boundary& boundary) {
  const std::string place = boundary.location(graph);
  return place.empty() ? "" : " at " + log::printable(place);
}

std::string Boundary::location(const Graph& graph) const {
  return graph[graph[consumer].location.file ? consumer : producer].location.text();
}

}  // namespace fuser
