#pragma once

#include <optional>
#include <span>
#include <string>

#include "ir/reference.h"

namespace fuser {

// Says where a run first made a NaN or an infinity that reached a result whose own inputs are all finite. One that
// the graph spells out, as a mask does with -inf, does not count.
std::optional<std::string> find_non_finite(const Graph& graph, std::span<const Tensor> inputs,
                                           const Evaluation& actual);

}  // namespace fuser
