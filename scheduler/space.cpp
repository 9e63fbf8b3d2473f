#include "scheduler/space.h"

#include <algorithm>
#include <bit>

#include "ir/in_place.h"
#include "ir/inference.h"

namespace fuser {

AxisSet set_of(const Axes& axes) {
  AxisSet set = 0;
  for (int axis : axes) set |= AxisSet{1} << axis;
  return set;
}

Axes axes_in(AxisSet set) {
  Axes axes;
  for (; set != 0; set &= set - 1) axes.push_back(std::countr_zero(set));
  return axes;
}

Extent Space::count(AxisSet set) const {
  Extent count = 1;
  for (; set != 0; set &= set - 1) count = count * extents[std::countr_zero(set)];
  return count;
}

bool Space::floats() const { return std::ranges::contains(reductions, Anchor::Fit::kFloating, &Anchor::fit); }

void Space::split(int axis, Extent inner) {
  const auto added = static_cast<uint8_t>(extents.size());
  extents[axis] = floor_div(extents[axis], inner);
  extents.push_back(inner);
  for_each_list([&](Axes& axes) {
    auto* const place = std::ranges::find(axes, axis);
    if (place != axes.end()) axes.insert(place + 1, added);
  });
}

void Space::keep(AxisSet kept) {
  Extents left;
  for (int axis : axes_in(kept)) left.push_back(extents[axis]);
  extents = std::move(left);
  for_each_list([&](Axes& axes) {
    Axes renumbered;
    for (int axis : axes) {
      if ((kept >> axis & 1) != 0) renumbered.push_back(std::popcount(kept & ((AxisSet{1} << axis) - 1)));
    }
    axes = std::move(renumbered);
  });
}

Space space_of(const Graph& graph, NodeId id, bool fills) {
  const Node& node = graph[id];
  const bool scans = node.kind() == OpKind::kScan;
  const bool reduces = scans || node.kind() == OpKind::kReduction;
  const bool scatters = node.kind() == OpKind::kScatter && !fills;
  const TensorType& domain = reduces || scatters ? graph[node.operands[scatters ? 1 : 0]].type : node.type;
  const Dims reduced = reduces ? dims_of(node, domain.rank()) : Dims();
  Space space;
  Anchor anchor{id};
  const Axes* previous = nullptr;
  for (int dim = 0; dim < domain.rank(); ++dim) {
    if (domain.shape[dim] == 1) continue;
    Axes& list = std::ranges::contains(reduced, dim) ? anchor.reduced : anchor.axes;
    if (&list != previous) {
      list.push_back(space.extents.size());
      space.extents.push_back(1);
    }
    space.extents.back() = space.extents.back() * domain.shape[dim];
    previous = &list;
  }
  space.writes.push_back({id, scans ? axes_in(space.all()) : anchor.axes});
  if (reduces) space.reductions.push_back(anchor);
  return space;
}

bool has_scatter(const Graph& graph, const Space& space) {
  return std::ranges::contains(space.writes, OpKind::kScatter,
                               [&](const Anchor& write) { return graph[write.node].kind(); });
}

bool needs_filling(const Graph& graph, const Anchor& write) {
  return graph[write.node].kind() == OpKind::kScatter && updated_input(graph, write.node) == kNoNode;
}

NodeId filled_scatter(const Graph& graph, const Space& space) {
  const auto* found =
      std::ranges::find_if(space.writes, [&](const Anchor& write) { return needs_filling(graph, write); });
  return found == space.writes.end() ? kNoNode : found->node;
}

}  // namespace fuser
