#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ir/tensor.h"
#include "runtime/caller.h"

namespace fuser {

// All about an input but its memory.
struct InputRecord {
  DType dtype;
  Sizes sizes;
  Sizes strides;
  int64_t offset = 0;            // in elements, from the last multiple of 16 bytes
  std::optional<Element> value;  // of a 0-dim input on the host
};

// The values that the host passed to kernels.
using HostValues = std::vector<std::pair<NodeId, Element>>;

// What a call was given. Writing over an earlier call of the same ranks allocates nothing.
struct CallRecord {
  std::vector<int64_t> dims;
  std::vector<InputRecord> inputs;
  HostValues host_values;

  void write(const Graph& graph, std::span<const Argument> arguments, std::span<const int64_t> bound_dims);
};

// The call that a graph declares: its dims' present values and its inputs' strides.
CallRecord declared_call(const Graph& graph);

}  // namespace fuser
