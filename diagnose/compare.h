#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/reference.h"

namespace fuser {

struct Comparison {
  std::vector<std::string> mismatches;  // a line for each wrong value, with its worst element
  int64_t elements = 0;                 // of the outputs and of the inputs that are stored into
  int64_t undecided = 0;                // of those, the ones that rounding alone could turn into anything

  bool passed() const { return mismatches.empty(); }
  std::string text() const;
};

// Judges a run of `graph` on `inputs` by `bound_results`: an element may be as far from the evaluation in f64 as the
// unfused operations' own errors can take it. So moved data, integers, NaN and infinity must match exactly, unless
// they hang on a rounding. Inputs that are not stored into must be unchanged. Writes the `check` log.
// `precisions` are the graph's `needed_precisions` by default; a part of a larger graph has those of the whole.
Comparison compare_with_reference(const Graph& graph, std::span<const Tensor> inputs, const Evaluation& actual,
                                  const std::vector<DType>& precisions = {});

// What a graph leaves behind: its outputs, and then its stores.
std::vector<NodeId> result_nodes(const Graph& graph);
std::vector<std::pair<NodeId, Tensor>> results_of(const Graph& graph, const Evaluation& evaluation);

// A view of a tensor without gaps as one dimension, which is several times quicker to walk. Any other is left as it is.
Tensor in_memory_order(const Tensor& tensor);

// A value's name, and the user's line.
std::string value_text(const Node& node);
std::string position_text(const Sizes& sizes, int64_t flat);
// An element with the digits that its type holds.
std::string element_text(Element element, DType type);

}  // namespace fuser
