#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace fuser {

// The text format of docs/graph-format.md. Errors are InputErrors that start with "FILE:LINE:COLUMN:".
Graph parse_graph(std::string_view text, const std::string& file = "<text>");
Graph load_graph(const std::string& path);

// Adds one line of that format to a graph. Returns the node that it defines, or kNoNode.
NodeId parse_line(Graph& graph, std::string_view line, const Location& location);

// Text that parses back to the same graph.
std::string graph_text(const Graph& graph);
// A node's right-hand side, such as "sum(square, dims=[0])".
std::string operation_text(const Graph& graph, const Node& node);

}  // namespace fuser
