#pragma once

#include "diagnose/bounds.h"
#include "diagnose/compare.h"

// A comparison for graphs that are too large to evaluate on the host.

namespace fuser {

// The same graph with every float in f64. It stores nothing: its outputs are the graph's `results_of`.
Graph in_double_precision(const Graph& graph);

// A result may be a few times as far from `wide`, the run of that graph, as the `unfused` run's worst element is.
Comparison screen(const Graph& graph, const Evaluation& actual, const Evaluation& unfused, const Evaluation& wide,
                  const Precisions& precisions);

}  // namespace fuser
