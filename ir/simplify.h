#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace fuser {

// A value that simplification took out of a graph.
struct Removal {
  enum class Cause : uint8_t {
    kDead,      // no result depends on it
    kIdle,      // it only hands on `replacement`
    kRepeated,  // `replacement` is the same computation
  };

  std::string name;
  Cause cause;
  NodeId replacement = kNoNode;  // in the new graph
};

// The graph without dead, repeated and idle operations. It has the same inputs, outputs, stores and library calls, in
// the same order, and the same results to the bit. Later passes rely on these forms:
//  - an operation that makes or reduces no elements is a `full`, and nothing is stored into an empty input;
//  - a store's value never lies in an input that is stored into, and no output does.
Graph simplify(const Graph& graph, std::vector<Removal>* removals = nullptr);

}  // namespace fuser
