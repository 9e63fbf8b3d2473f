#include "scheduler/refit.h"

#include <algorithm>
#include <utility>

namespace fuser {
namespace {

constexpr int64_t kMostStretch = 2;  // the points of a row, for each element of the reduction

// The axes that all its writes have, and that all its reductions keep; none if there are no such.
AxisSet rows_of_statistics(const Graph& graph, const Summary& summary) {
  const Space& space = summary.space;
  if (summary.kind != Step::Kind::kKernel || summary.updates || space.reductions.empty()) return 0;
  const AxisSet rows = set_of(space.reductions[0].axes);
  auto is_by_row = [&](const Anchor& anchor) {
    return set_of(anchor.axes) == rows && anchor.fit == Anchor::Fit::kExact &&
           graph[anchor.node].kind() != OpKind::kScan;
  };
  return std::ranges::all_of(space.reductions, is_by_row) && std::ranges::all_of(space.writes, is_by_row) ? rows : 0;
}

// How a kernel reads the statistics of another.
struct Use {
  AxisSet rows = 0;
  bool aligned = true;
  bool alone = true;  // it reads them all, and nothing else does
  int places = 1;
};

Use use_of(const FusionContext& context, const Summary& first, const Summary& second) {
  Use use;
  for (const Anchor& write : first.space.writes) {
    const Read* read = second.find_read(write.node);
    use.alone = use.alone && read != nullptr && context.readers[write.node] == 1;
    if (read == nullptr) continue;
    use.rows |= set_of(read->axes);
    use.aligned = use.aligned && read->aligned;
    use.places = std::max(use.places, read->places);
  }
  return use;
}

}  // namespace

std::optional<Refit> refit_statistics(const Groups& groups, GroupId producer, GroupId reader) {
  const FusionContext context = groups.context();
  const Summary& first = groups[producer].summary;
  const AxisSet rows = rows_of_statistics(context.graph, first);
  if (rows == 0 || first.reads.empty() || groups[reader].summary.kind != Step::Kind::kKernel) return std::nullopt;
  const NodeId elements_source = std::ranges::max_element(first.reads, {}, &Read::bytes)->node;
  if (groups[reader].summary.find_read(elements_source) == nullptr) return std::nullopt;
  // A merged summary does not know what the masks of one side do to the indices that the other gathers with.
  Summary second = groups[reader].summary;
  std::vector<NodeId> members = groups.sorted_members(reader);
  resummarize(context.graph, members, context.gpu, second);
  const Use use = use_of(context, first, second);
  if (use.rows == 0 || use.rows == second.space.all() || !(use.aligned || use.alone)) return std::nullopt;
  const Extent columns = second.space.count(second.space.all() & ~use.rows);
  const int64_t elements = first.space.count(first.space.all() & ~rows).hint();
  const int64_t terms = ceil_div(elements, columns.hint()).hint();
  if (terms > kMostTerms || columns.hint() > kMostStretch * elements) return std::nullopt;

  Refit refit{first, second};
  Space& space = refit.first.space;
  space.keep(rows);
  const auto own_rows = static_cast<double>(space.count(space.all()).hint());
  if (!use.aligned) {
    // The rows that it reads allow for its masks already.
    refit.first.masks |= std::exchange(refit.second.masks, false);
    space.extents = {second.space.count(use.rows)};
    for (Anchor& write : space.writes) write.axes = {0};
    for (Read& read : refit.second.reads) {
      if (first.find_write(read.node) != nullptr) read.aligned = true, read.axes = axes_in(use.rows);
    }
  }
  refit.first.code *= static_cast<int>(terms) * use.places;
  refit.first.instructions *= use.places * static_cast<double>(space.count(space.all()).hint()) / own_rows;
  for (Anchor& reduction : space.reductions) {
    if (!use.aligned) reduction.axes = {0};
    reduction.reduced = {static_cast<uint8_t>(space.extents.size())};
    reduction.fit = use.aligned ? Anchor::Fit::kStretched : Anchor::Fit::kFloating;
  }
  space.extents.push_back(columns);
  for (Read& read : refit.first.reads) {
    if (!read.axes.empty()) read.aligned = false, read.axes = axes_in(space.all());
  }
  return refit;
}

}  // namespace fuser
