#pragma once

#include <span>
#include <variant>

#include "scheduler/reasons.h"
#include "scheduler/summary.h"

namespace fuser {

struct FusionContext {
  const Graph& graph;
  const Gpu& gpu;
  // For each node, the number of groups that read it from memory; an output counts as one more.
  std::span<const int> readers;
  double idle_us;  // of `gpu`

  // Whether nothing else needs the value in memory.
  bool is_only(const Read& read) const { return readers[read.node] == (read.is_counted ? 1 : 0); }
};

struct Fusion {
  Summary merged;
  double saving_us;
};

// Whether two groups can be one, where `second` may read what `first` writes. It does not look for cycles.
std::variant<Fusion, Rejection> can_fuse(const FusionContext& context, const Summary& first, const Summary& second);

// As `can_fuse`, for kinds of step that `check_kinds` allows, and even if the saving is negative.
std::variant<Fusion, Rejection> merge_summaries(const FusionContext& context, const Summary& first,
                                                const Summary& second);

// The time of a kernel that does next to nothing.
double idle_us(const Gpu& gpu);
// The time of two independent kernels that share a launch.
double packed_us(const FusionContext& context, double one_us, double other_us);

// The part of `can_fuse` that depends only on the kinds of step.
std::optional<Rejection> check_kinds(const Graph& graph, const Summary& first, const Summary& second);

}  // namespace fuser
