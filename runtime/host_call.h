#pragma once

#include <span>
#include <vector>

#include "ir/reference.h"
#include "runtime/program.h"

namespace fuser {

// Runs a program on tensors in host memory, copying them to the GPU and back under the cuda executor. Library calls
// go to `call_builtin_library`. The given inputs are not changed. `dims` is as for Program::run.
Evaluation run_on_host_tensors(Program& program, std::span<const Tensor> inputs, std::span<const int64_t> dims = {});

}  // namespace fuser
