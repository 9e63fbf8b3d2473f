#include "scheduler/packing.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_set.h>
#include <xxhash.h>

#include <algorithm>
#include <limits>
#include <tuple>

namespace fuser {
namespace {

// A launch takes 32,764 bytes of arguments.
constexpr int kMaxArgumentWords = 4090;
// Each form is code to compile, and the launch has the registers of the hungriest.
constexpr int kMaxForms = 12;
// Kernels run early, to share launches, until their results would hold this much more memory while they wait.
constexpr int64_t kMaxEarlyBytes = int64_t{64} << 20;

// A bound on the arguments of any of a plan's launches: its tensors, scalars and constants, and a few sizes.
int argument_words(const Plan& plan) {
  constexpr int kSizes = 8;
  int most = 0;
  for (const Stage& stage : plan.stages) {
    auto is_argument = [](const Value& value) {
      return value.kind == Value::Kind::kHostScalar || value.kind == Value::Kind::kConstant;
    };
    const auto words = std::ssize(stage.body.buffers) * (stage.work.peeled ? 2 : 1) +
                       std::ranges::count_if(stage.body.values, is_argument);
    const bool flat = stage.work.rows == 1 && stage.work.passes == 0 && stage.work.columns.is_constant();
    most = std::max(most, static_cast<int>(words) + (flat ? 2 : kSizes));
  }
  return most;
}

bool shares_launches(const Plan& plan) {
  return std::ranges::all_of(plan.stages, [](const Stage& stage) { return stage.mapping.shares_launches(); });
}

Rejection own_launch(const Groups& groups, GroupId id) {
  return {Reason::kForeachLaunch, {Rejection::Named{groups.name_node(id)}}};
}

void pack_kernels(const Groups& groups, const Pack& level, const Plans& plans, Packing& packing) {
  if (level.size() == 1) return packing.packs.push_back(level);
  auto refuse_pair = [&](GroupId first, GroupId second, const Rejection& rejection) {
    packing.refusals.push_back({{first, second, groups.sibling_edge(first, second)}, rejection});
  };
  absl::flat_hash_set<uint64_t> forms;
  int words = 0;
  Pack open;
  for (GroupId id : level) {
    const Plan& plan = *plans[id];
    if (!shares_launches(plan)) {
      refuse_pair(level[id == level[0] ? 1 : 0], id, own_launch(groups, id));
      packing.packs.push_back({id});
      continue;
    }
    const uint64_t form = form_of(plan);
    const int own_words = argument_words(plan);
    if (!open.empty() &&
        (words + own_words > kMaxArgumentWords || (std::ssize(forms) == kMaxForms && !forms.contains(form)))) {
      refuse_pair(open.front(), id, {Reason::kForeachLimit, {std::ssize(open), std::ssize(forms)}});
      packing.packs.push_back(std::exchange(open, {}));
      forms.clear();
      words = 0;
    }
    open.push_back(id);
    forms.insert(form);
    words += own_words;
  }
  if (!open.empty()) packing.packs.push_back(open);
}

// The memory that a kernel's results take until they are read, less that of the intermediates which it frees.
int64_t held_bytes(const Groups& groups, GroupId id, const std::vector<bool>& is_output) {
  const Graph& graph = groups.graph();
  const Summary& summary = groups[id].summary;
  int64_t bytes = 0;
  for (const Anchor& write : summary.space.writes) {
    if (graph[write.node].op != Op::kStore && !is_output[write.node]) bytes += graph[write.node].type.bytes();
  }
  for (const Read& read : summary.reads) {
    const bool frees = graph[read.node].op != Op::kInput && groups.context().readers[read.node] == 1;
    if (frees) bytes -= graph[read.node].type.bytes();
  }
  return bytes;
}

// As early as they can run, unless that holds too much memory: then just before their first reader. Otherwise all that
// a backward pass recomputes from its inputs would be computed at its start.
std::vector<int> choose_depths(const Groups& groups, std::span<const GroupId> order) {
  constexpr int kNever = std::numeric_limits<int>::max();
  std::vector<int> depths(groups.size());
  for (GroupId id : order) {
    // Host work on the inputs alone comes first, and holds no kernel back from its neighbours.
    int& depth = depths[id] = groups[id].summary.kind == Step::Kind::kHost ? -1 : 0;
    groups.for_each_predecessor(id, [&](GroupId other, Edge) { depth = std::max(depth, depths[other] + 1); });
  }
  std::vector<bool> is_output(groups.graph().size());
  for (NodeId output : groups.graph().outputs()) is_output[groups.graph().base(output)] = true;
  std::vector<int> needed_at(groups.size(), kNever);
  int64_t room = kMaxEarlyBytes;
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const bool waits = needed_at[*id] != kNever && needed_at[*id] > depths[*id] + 1;
    if (waits && groups[*id].summary.kind == Step::Kind::kKernel) {
      // One that frees as much as it takes would hold back what it reads, so it counts by all that it writes.
      const int64_t held = held_bytes(groups, *id, is_output);
      const int64_t bytes = held == 0 ? groups[*id].summary.written_bytes(groups.graph()) : held;
      if (bytes > room) {
        depths[*id] = needed_at[*id] - 1;
      } else if (bytes > 0) {
        room -= bytes;
      }
    }
    groups.for_each_predecessor(
        *id, [&](GroupId other, Edge) { needed_at[other] = std::min(needed_at[other], depths[*id]); });
  }
  return depths;
}

}  // namespace

uint64_t form_of(const Plan& plan) {
  std::vector<int32_t> words;
  for (const Value& value : plan.stages.front().body.values) {
    words.insert(words.end(), {static_cast<int>(value.kind), static_cast<int>(value.op), static_cast<int>(value.type)});
    words.insert(words.end(), value.operands.begin(), value.operands.end());
  }
  return XXH3_64bits(words.data(), words.size() * sizeof(int32_t));
}

Packing pack_groups(const Groups& groups, std::span<const GroupId> order, const Plans& plans) {
  Packing packing{.depths = choose_depths(groups, order)};
  absl::btree_map<std::tuple<int, Step::Kind, int>, Pack> levels;
  for (GroupId id : order)
    levels[{packing.depths[id], groups[id].summary.kind, groups[id].summary.device.index}].push_back(id);
  for (const auto& [key, level] : levels) {
    const Step::Kind kind = std::get<Step::Kind>(key);
    if (kind == Step::Kind::kKernel) {
      pack_kernels(groups, level, plans, packing);
    } else if (kind == Step::Kind::kHost) {
      packing.packs.push_back(level);
    } else {
      for (GroupId id : level) packing.packs.push_back({id});
    }
  }
  return packing;
}

Rejection why_not_packed(const Groups& groups, const Plans& plans, const Packing& packing, GroupId one, GroupId other) {
  if (const auto rejection = check_kinds(groups.graph(), groups[one].summary, groups[other].summary)) return *rejection;
  if (packing.depths[one] != packing.depths[other])
    return {Reason::kForeachDepth, {int64_t{packing.depths[one]}, int64_t{packing.depths[other]}}};
  for (GroupId id : {one, other}) {
    if (!shares_launches(*plans[id])) return own_launch(groups, id);
  }
  // The earlier one's pack was full before the later one came.
  const GroupId earlier = groups.precedes(one, other) ? one : other;
  const Pack& pack =
      *std::ranges::find_if(packing.packs, [&](const Pack& ids) { return std::ranges::count(ids, earlier) > 0; });
  return std::ranges::find_if(packing.refusals,
                              [&](const Refusal& refusal) {
                                return refusal.pair.first == pack[0] &&
                                       refusal.rejection.reason == Reason::kForeachLimit;
                              })
      ->rejection;
}

}  // namespace fuser
