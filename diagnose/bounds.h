#pragma once

#include <span>
#include <vector>

#include "diagnose/interval.h"
#include "ir/interpret.h"

namespace fuser {

// An interval for each element of a value. Floats are held in f64.
struct Bounds {
  Tensor low;
  Tensor high;

  Interval at(int64_t flat) const;
  void set(int64_t flat, const Interval& interval) const;
};

// For each node, the type to whose precision it must be computed: its own, or for an f32 on which only narrow floats
// depend, a narrow one.
using Precisions = std::vector<DType>;
Precisions needed_precisions(const Graph& graph);

// What a correct run of a graph may give: its evaluation in f64, widened at each operation by the error that the
// operation has when it runs by itself in its own type. Of library calls it knows what `call_builtin_library` does.
Results<Bounds> bound_results(const Graph& graph, std::span<const Tensor> inputs, const Precisions& precisions);

}  // namespace fuser
