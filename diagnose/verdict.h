#pragma once

#include <optional>
#include <span>
#include <string>

#include "diagnose/validator.h"

namespace fuser {

struct Verdict {
  enum class Kind : uint8_t {
    kPassed,
    kWrong,
    kNonFinite,
    kFault,    // of fuser, NVRTC or the driver
    kRefused,  // the graph or its inputs cannot run
  };

  Kind kind;
  std::string text;
};

// Runs a graph at its dims' present values, and checks each kernel and then the results.
Verdict check_graph(const Graph& graph, std::span<const Tensor> inputs, const std::optional<Gpu>& gpu,
                    const ValidatorOptions& options);

}  // namespace fuser
