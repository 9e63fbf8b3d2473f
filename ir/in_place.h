#pragma once

#include "ir/graph.h"

// A scatter over an input, whose result is stored back into that input, writes only its own elements and writes them
// straight into the input's memory. `simplify` leaves that form only where nothing else needs the old contents.

namespace fuser {

// Whether `value`, stored into `input`, is a scatter over it with every element where the input has it.
bool is_scattered_back(const Graph& graph, NodeId input, NodeId value);

// These two are for a simplified graph. The input in whose memory a scatter lies, or else kNoNode.
NodeId updated_input(const Graph& graph, NodeId scatter);
// Whether a node is the store of such a scatter, which leaves it nothing to do.
bool is_idle_store(const Graph& graph, NodeId node);

}  // namespace fuser
