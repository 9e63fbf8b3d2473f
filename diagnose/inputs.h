#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnose/safetensors.h"
#include "ir/graph.h"
#include "ir/specialize.h"

namespace fuser {

struct IntegerRange {
  int64_t low;
  int64_t high;  // included
};

// For each input, the values that are drawn for it if it holds integers: its `range`, or else valid indices where it
// reaches a `gather`, 0 where it reaches a library call, and otherwise those within 100 of zero.
std::vector<IntegerRange> integer_ranges(const Graph& graph);

enum class Floats : uint8_t {
  kRandom,
  kConstant,  // for a timing: a hundred times quicker to make
};

// A tensor for each input, with its declared strides. Values are uniform within a `range`. Without one, floats are
// standard normal, and integers are uniform within their `integer_ranges`.
std::vector<Tensor> generate_inputs(const Graph& graph, uint64_t seed, Floats floats = Floats::kRandom);

// Gives each dim that is by itself an extent of an input the value that it has in `tensors`.
void bind_dims(const Graph& graph, const NamedTensors& tensors, Binding& binding);

// The tensor with each input's name, in the declared strides. Throws an InputError that starts with `source` if one is
// missing or does not fit.
std::vector<Tensor> take_inputs(const Graph& graph, const NamedTensors& tensors, const std::string& source);

}  // namespace fuser
