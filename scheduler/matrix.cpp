#include "scheduler/matrix.h"

#include <algorithm>
#include <bit>

#include "ir/inference.h"
#include "ir/layout.h"

namespace fuser {
namespace {

// A segment is whole vectors of the threads of one warp.
constexpr int64_t kShortestSegment = 8;
constexpr int64_t kLongestSegment = 128;

// Without a write of its own size, a result is there to be used at every point.
bool reaches_a_write(const Space& space, const Anchor& reduction) {
  return std::ranges::any_of(space.writes,
                             [&](const Anchor& write) { return set_of(write.axes) == set_of(reduction.axes); });
}

}  // namespace

bool Matrix::take(const Anchor& reduction) {
  const AxisSet reduced = set_of(reduction.reduced);
  const AxisSet rows = all & ~columns;
  if (reduced == columns || reduced == rows || reduced == all) return true;
  if (reduced == 0 || columns == 0 || (reduced & columns) != 0) return false;
  if (sheets == 0) sheets = rows & ~reduced;
  return sheets == (rows & ~reduced);
}

bool Matrix::take_segmented(const Graph& graph, const Space& space, const Anchor& reduction) {
  const Node& node = graph[reduction.node];
  const AxisSet reduced = set_of(reduction.reduced);
  if ((reduced & ~columns) != 0 || reduced == columns || (segment != 0 && segment != reduced)) return false;
  const Extent length = space.count(reduced);
  const bool is_plain = node.op == Op::kSum || node.op == Op::kMean || node.op == Op::kAmax || node.op == Op::kAmin;
  const bool fits = is_plain && reduction.fit == Anchor::Fit::kExact && is_float(node.type.dtype) &&
                    length.is_constant() && std::has_single_bit<uint64_t>(length.hint()) &&
                    length.hint() >= kShortestSegment && length.hint() <= kLongestSegment &&
                    reduces_fastest_dim(graph, reduction.node);
  if (fits) segment = reduced;
  return fits;
}

bool reduces_fastest_dim(const Graph& graph, NodeId reduction) {
  const Node& operand = graph[graph[reduction].operands[0]];
  const Dims order = memory_order(operand.type.shape, operand.layout.strides);
  const auto fastest =
      std::find_if(order.rbegin(), order.rend(), [&](int dim) { return operand.type.shape[dim] != 1; });
  return fastest == order.rend() || std::ranges::contains(dims_of(graph[reduction], operand.type.rank()), *fastest);
}

AxisSet row_axes(const Graph& graph, const Space& space) {
  const Anchor* chosen = &space.reductions.front();
  for (const Anchor& reduction : space.reductions) {
    if (reduction.axes.empty()) continue;
    const bool is_within = (set_of(reduction.reduced) & ~set_of(chosen->reduced)) == 0;
    if (chosen->axes.empty() || (!is_within && reduces_fastest_dim(graph, reduction.node))) chosen = &reduction;
  }
  return set_of(chosen->reduced);
}

AxisSet chained_row_axes(const Graph& graph, const Space& space) {
  const AxisSet along = row_axes(graph, space);
  for (const Anchor& reduction : space.reductions) {
    const AxisSet reduced = set_of(reduction.reduced);
    if (reduced != 0 && (reduced & along) == 0 && !reaches_a_write(space, reduction)) return reduced;
  }
  return along;
}

const Anchor* find_misfit(const Graph& graph, const Space& space) {
  // The results of these exist only within one launch, so nothing beside them may take a second one.
  const auto fleeting = std::ranges::find_if(space.reductions, [&](const Anchor& anchor) {
    return graph[anchor.node].kind() == OpKind::kScan || anchor.fit == Anchor::Fit::kFloating;
  });
  auto has_fastest_dim = [&](const Anchor& anchor) {
    return !anchor.axes.empty() && reduces_fastest_dim(graph, anchor.node);
  };
  Matrix matrix{space.all(), chained_row_axes(graph, space)};
  for (const Anchor& reduction : space.reductions) {
    const bool fits = fleeting != space.reductions.end()
                          ? reduction.reduced == fleeting->reduced
                          : matrix.take(reduction) || matrix.take_segmented(graph, space, reduction);
    if (reduction.domain() != space.all() || !fits) return &reduction;
    // Sheets pay only if they lie apart in memory, and no second pass waits for their results.
    const bool by_sheet = matrix.sheets != 0 && set_of(reduction.axes) == (matrix.sheets | matrix.columns);
    if (by_sheet && !(reaches_a_write(space, reduction) && std::ranges::any_of(space.reductions, has_fastest_dim)))
      return &reduction;
  }
  return nullptr;
}

}  // namespace fuser
