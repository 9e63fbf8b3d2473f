#include "scheduler/packing.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_set.h>
#include <xxhash.h>

#include <algorithm>
#include <tuple>

namespace fuser {
namespace {

// A launch takes 32,764 bytes of arguments.
constexpr int kMaxArgumentWords = 4090;
// Each form is code to compile, and the launch has the registers of the hungriest.
constexpr int kMaxForms = 12;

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
  return std::ranges::all_of(plan.stages, [](const Stage& stage) {
    return stage.mapping.threads() == kBlockThreads && !stage.mapping.clustered && stage.mapping.staged_turns == 0;
  });
}

void pack_kernels(const Groups& groups, const Pack& level, const std::vector<std::shared_ptr<const Plan>>& plans,
                  Packing& packing) {
  absl::flat_hash_set<uint64_t> forms;
  int words = 0;
  Pack open;
  for (GroupId id : level) {
    const Plan& plan = *plans[id];
    if (!shares_launches(plan)) {
      const Rejection::Named name{groups[id].summary.space.writes.front().node};
      if (level.size() > 1)
        packing.refusals.push_back({level[id == level[0] ? 1 : 0], id, {Reason::kForeachLaunch, {name}}});
      packing.packs.push_back({id});
      continue;
    }
    const uint64_t form = form_of(plan);
    if (!open.empty() && (words + argument_words(plan) > kMaxArgumentWords ||
                          (std::ssize(forms) == kMaxForms && !forms.contains(form)))) {
      packing.refusals.push_back({open.front(), id, {Reason::kForeachLimit, {std::ssize(open), std::ssize(forms)}}});
      packing.packs.push_back(std::exchange(open, {}));
      forms.clear();
      words = 0;
    }
    open.push_back(id);
    forms.insert(form);
    words += argument_words(plan);
  }
  if (!open.empty()) packing.packs.push_back(open);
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

Packing pack_groups(const Groups& groups, const std::vector<std::shared_ptr<const Plan>>& plans) {
  std::vector<int> depths(groups.size());
  absl::btree_map<std::tuple<int, Step::Kind, int>, Pack> levels;
  for (GroupId id : groups.in_order()) {
    const Summary& summary = groups[id].summary;
    // Host work on the inputs alone comes first, and holds no kernel back from its neighbours.
    int& depth = depths[id] = summary.kind == Step::Kind::kHost ? -1 : 0;
    groups.for_each_predecessor(id, [&](GroupId other, Edge) { depth = std::max(depth, depths[other] + 1); });
    levels[{depth, summary.kind, summary.device.index}].push_back(id);
  }
  Packing packing;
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

}  // namespace fuser
