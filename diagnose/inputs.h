#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnose/safetensors.h"
#include "ir/graph.h"
#include "ir/specialize.h"

namespace fuser {

// A tensor for each input, with its declared strides. Values are uniform within a `range`. Without one, floats are
// standard normal, integers that reach a `gather` are valid indices, and other integers are within 100 of zero.
std::vector<Tensor> generate_inputs(const Graph& graph, uint64_t seed);

// Gives each dim that is by itself an extent of an input the value that it has in `tensors`.
void bind_dims(const Graph& graph, const NamedTensors& tensors, Binding& binding);

// The tensor with each input's name, in the declared strides. Throws an InputError that starts with `source` if one is
// missing or does not fit.
std::vector<Tensor> take_inputs(const Graph& graph, const NamedTensors& tensors, const std::string& source);

}  // namespace fuser
