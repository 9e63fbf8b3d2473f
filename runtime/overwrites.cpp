#include "runtime/overwrites.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "scheduler/plan.h"

namespace fuser {
namespace {

struct Uses {
  int stores = 0;
  std::vector<std::pair<int, const Stage*>> readers;  // a launch, and its stage
};

// Whether a store covers each element once, after all else that its thread does at that point.
bool is_plain(const Stage& stage, const StageStore& store) {
  return !store.adds && !store.once_per_row && store.mask == kNoValue && !stage.work.ordered &&
         store.phase == std::max(stage.work.passes, 1) - 1 && stage.body.buffers[store.buffer].scratch < 0;
}

bool is_read_only_at(const Stage& stage, NodeId node, const Index& index) {
  const bool stores_rows = std::ranges::any_of(stage.stores, &StageStore::once_per_row);
  return std::ranges::all_of(stage.body.values, [&](const Value& value) {
    if (value.kind != Value::Kind::kLoad || stage.body.buffers[value.buffer].node != node) return true;
    // What is stored once for a row comes last, and may load anew what does not vary along the row.
    return value.index == index && (!stores_rows || (value.variables & kColumnBits) != 0);
  });
}

}  // namespace

std::vector<Overwrite> possible_overwrites(const Step& kernel) {
  std::vector<std::pair<int, const Stage*>> stages;
  for (const auto& plan : kernel.plans) {
    for (int launch = 0; launch < plan->launches(); ++launch) {
      for (const Stage& stage : plan->in_launch(launch)) stages.emplace_back(launch, &stage);
    }
  }
  absl::flat_hash_map<NodeId, Uses> uses;
  for (const auto& [launch, stage] : stages) {
    for (const StageStore& store : stage->stores) ++uses[stage->body.buffers[store.buffer].node].stores;
    for (const Value& value : stage->body.values) {
      if (value.kind == Value::Kind::kLoad)
        uses[stage->body.buffers[value.buffer].node].readers.emplace_back(launch, stage);
    }
  }

  std::vector<Overwrite> overwrites;
  for (const auto& own : stages) {
    const Stage& stage = *own.second;
    auto is_earlier = [&](const auto& reader) { return reader == own || reader.first < own.first; };
    for (const StageStore& store : stage.stores) {
      const Buffer& written = stage.body.buffers[store.buffer];
      if (!is_plain(stage, store) || uses[written.node].stores != 1) continue;
      for (const Buffer& read : stage.body.buffers) {
        if (read.scratch >= 0 || read.dtype != written.dtype || read.span != written.span || !read.aligned) continue;
        const Uses& use = uses[read.node];
        if (use.stores == 0 && std::ranges::all_of(use.readers, is_earlier) &&
            is_read_only_at(stage, read.node, store.index))
          overwrites.push_back({written.node, read.node});
      }
    }
  }
  return overwrites;
}

}  // namespace fuser
