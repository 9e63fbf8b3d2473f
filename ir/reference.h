#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ir/interpret.h"
#include "ir/tensor.h"

// The reference evaluator: one operation at a time, one element at a time, on the host.

namespace fuser {

// A pointwise operation on elements of `arithmetic_type(type)`. A comparison gives 0 or 1 in that type.
Element apply_pointwise(Op op, DType type, const std::array<Element, 3>& operands);
// In its place for the operations that `reinterprets` names, whose results have another type.
Element reinterpret(Op op, Element operand);

// Computes any node but an input, a literal and a library call into `result`. `operands` has an entry for each
// operand, which is ignored for a literal. With `wide`, float arithmetic is in f64 and only a cast rounds.
void evaluate_node(const Graph& graph, const Node& node, std::span<const Tensor> operands, const Tensor& result,
                   bool wide = false);

// Computes an `extern` node that has a `result=`.
using LibraryCall = std::function<void(const Node& node, std::span<const Tensor> operands, const Tensor& result)>;

// Knows "aten.mm.default", and refuses the rest.
void call_builtin_library(const Node& node, std::span<const Tensor> operands, const Tensor& result);

using Evaluation = Results<Tensor>;

// Evaluates a graph at its dims' present values. The given inputs are not changed.
Evaluation evaluate(const Graph& graph, std::span<const Tensor> inputs, bool wide = false,
                    const LibraryCall& library = call_builtin_library);

}  // namespace fuser
