#pragma once

#include <deque>

#include "diagnose/bounds.h"
#include "diagnose/compare.h"
#include "runtime/program.h"

// A comparison for graphs that are too large to evaluate on the host. It runs where the tensors are.

namespace fuser {

struct Screening {
  Comparison comparison;
  bool finite = true;  // all the results are
};

class Screen {
 public:
  // `unfused` runs the graph with each operation by itself.
  explicit Screen(Program& unfused);

  // A result may be a few times as far from a run in f64 as the unfused run's worst element is.
  Screening run(std::span<const Tensor> inputs, std::span<const int64_t> dims, const Evaluation& actual,
                const Precisions& precisions);

 private:
  Program& unfused_;
  Program wide_;
  std::deque<Program> judges_;  // for each result
};

}  // namespace fuser
