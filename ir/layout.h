#pragma once

#include "ir/graph.h"

namespace fuser {

// The layout of a typed node that is about to become node `id`. A view shares its operand's memory where strides can
// express it. Anything else has its `strides` attribute, or is dense in the order of its largest operand.
Layout infer_layout(const Graph& graph, const Node& node, NodeId id);

// Dims from the slowest to the fastest in memory.
Dims memory_order(std::span<const Extent> shape, std::span<const Extent> strides);

}  // namespace fuser
