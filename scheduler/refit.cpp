#include "scheduler/refit.h"

#include <algorithm>
#include <utility>

namespace fuser {
namespace {

constexpr int64_t kMostStretch = 2;  // the points of a row, for each element of the reduction

bool is_by_row(const Graph& graph, const Space& space, const Anchor& anchor) {
  return !anchor.axes.empty() && set_of(anchor.axes) == set_of(space.reductions[0].axes) &&
         anchor.fit == Anchor::Fit::kExact && graph[anchor.node].kind() != OpKind::kScan;
}

// Whether all its reductions keep the same axes, and each of its writes has those, or is only for `reader`.
bool makes_statistics(const FusionContext& context, const Summary& summary, const Summary& reader) {
  const Space& space = summary.space;
  if (summary.kind != Step::Kind::kKernel || summary.updates || space.reductions.empty()) return false;
  auto stays = [&](const Anchor& anchor) { return is_by_row(context.graph, space, anchor); };
  auto stays_or_moves = [&](const Anchor& write) {
    return stays(write) || (context.readers[write.node] == 1 && reader.find_read(write.node) != nullptr);
  };
  return std::ranges::all_of(space.reductions, stays) && std::ranges::all_of(space.writes, stays_or_moves);
}

// The two kernels with the producer's work on single elements moved to the reader, for which it writes its reductions.
std::optional<Refit> move_elements(const Groups& groups, GroupId producer, GroupId reader) {
  const FusionContext context = groups.context();
  Refit refit{groups[producer].summary, groups[reader].summary};
  Summary& first = refit.first;
  Summary& second = refit.second;
  auto& writes = first.space.writes;
  auto is_moved = [&](const Anchor& write) { return !is_by_row(context.graph, first.space, write); };
  writes.erase(std::remove_if(writes.begin(), writes.end(), is_moved), writes.end());
  std::vector<NodeId> own = groups.sorted_members(producer);
  std::vector<NodeId> members = groups.sorted_members(reader);
  for (NodeId node : own) {
    if (first.find_write(node) != nullptr || context.graph[node].kind() == OpKind::kReduction) continue;
    if (!groups.traits(node).recomputable) return std::nullopt;
    if (!std::ranges::binary_search(members, node)) members.insert(std::ranges::lower_bound(members, node), node);
  }
  resummarize(context.graph, members, context.gpu, second);
  for (Read& read : second.reads) {
    if (groups.owner(read.node) != producer) continue;
    read.is_counted = groups[reader].summary.find_read(read.node) != nullptr;
    if (first.find_write(read.node) != nullptr) continue;
    if (!first.can_write(read.node)) return std::nullopt;
    first.write_reduction(context.graph, read.node);
  }
  if (writes.empty()) return std::nullopt;
  resummarize(context.graph, own, context.gpu, first);
  if (first.space.reductions.size() < groups[producer].summary.space.reductions.size()) return std::nullopt;
  // A merge has to beat the two as they are.
  first.predicted_us = groups[producer].summary.predicted_us;
  second.predicted_us = groups[reader].summary.predicted_us;
  return refit;
}

// The two kernels, of which the first writes only statistics.
std::optional<Refit> leave_statistics(const Groups& groups, GroupId producer, GroupId reader) {
  const FusionContext context = groups.context();
  const Summary& first = groups[producer].summary;
  auto stays = [&](const Anchor& write) { return is_by_row(context.graph, first.space, write); };
  if (!std::ranges::all_of(first.space.writes, stays)) return move_elements(groups, producer, reader);
  // A merged summary does not know what the masks of one side do to the indices that the other gathers with.
  Refit refit{first, groups[reader].summary};
  std::vector<NodeId> members = groups.sorted_members(reader);
  resummarize(context.graph, members, context.gpu, refit.second);
  return refit;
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
    use.alone = use.alone && read != nullptr && context.is_only(*read);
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
  // The launch that fills a scatter's result has no rows to reduce.
  const bool may = groups[reader].summary.kind == Step::Kind::kKernel &&
                   filled_scatter(context.graph, groups[reader].summary.space) == kNoNode &&
                   makes_statistics(context, groups[producer].summary, groups[reader].summary);
  const auto parts = may ? leave_statistics(groups, producer, reader) : std::nullopt;
  if (!parts || parts->first.reads.empty()) return std::nullopt;
  const auto& [first, second] = *parts;
  if (second.find_read(std::ranges::max_element(first.reads, {}, &Read::bytes)->node) == nullptr) return std::nullopt;
  const AxisSet rows = set_of(first.space.reductions[0].axes);
  const Use use = use_of(context, first, second);
  if (use.rows == 0 || use.rows == second.space.all() || !(use.aligned || use.alone)) return std::nullopt;
  const Extent columns = second.space.count(second.space.all() & ~use.rows);
  const int64_t elements = first.space.count(first.space.all() & ~rows).hint();
  const int64_t terms = ceil_div(elements, columns.hint()).hint();
  if (terms > kMostTerms || columns.hint() > kMostStretch * elements) return std::nullopt;

  Refit refit = *parts;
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
