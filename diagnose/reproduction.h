#pragma once

#include <span>
#include <string>
#include <vector>

#include "diagnose/inputs.h"
#include "runtime/call_record.h"
#include "scheduler/gpu.h"

// Graph files that repeat a call.

namespace fuser {

// All that it takes to make an input like one that a call had.
struct InputDescription : InputRecord {
  std::string name;
  Device device;
  IntegerRange valid;  // unless it is a float
};

std::vector<InputDescription> describe_inputs(const Graph& graph, const CallRecord& call);

// The options with which `fuser run` plans for `gpu` and misaligns its inputs as a call did. Each starts with a space.
std::string reproduction_options(const Graph& graph, const CallRecord& call, const Gpu& gpu);

// The graph with the call's dims, strides and scalars. Its first line is a comment with the command that runs it.
std::string reproduction_text(const Graph& graph, const CallRecord& call, const Gpu& gpu);

// One argument of a shell command.
std::string shell_word(std::string_view text);

// A private one, in FUSER_CHECK_DIR or else among temporary files.
std::string new_reproduction_folder();

// Writes a graph and its real inputs into such a folder. Returns the
// command that runs them, without --check. The graph's present dims must be those of the inputs.
std::string save_reproduction(const Graph& graph, std::span<const Tensor> inputs, const Gpu& gpu);
// The same with generated inputs.
std::string save_reproduction(const Graph& graph, const CallRecord& call, const Gpu& gpu);

// The call that gives a graph these tensors at its dims' present values.
CallRecord call_with(const Graph& graph, std::span<const Tensor> inputs);
NamedTensors named_inputs(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace fuser
