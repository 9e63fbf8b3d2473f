#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "python/core/pytorch.h"
#include "runtime/program.h"

namespace fuser::python {

class OverlapError : public std::runtime_error {
 public:
  OverlapError() : std::runtime_error("an input that the graph writes to overlaps another input") {}
};

// A program as a function of an FX graph's arguments. It keeps no tensor from one call to the next.
//
// A call holds the GIL except inside PyTorch's own functions, and all its state is on its stack, so threads may share
// a Function.
//
// A "source" names one of a call's objects: first come its arguments, then the extras that `prologue` returns for them.
struct Function {
  std::shared_ptr<Program> program;
  std::vector<int> inputs;   // a source for each input of the graph
  std::vector<int> dims;     // a source for each dim
  std::vector<int> outputs;  // a source, or ~K for the graph's Kth output
  nb::object prologue;       // None if there are no extras
  // By the name of an `extern` node. Each takes the extras, then the operands.
  absl::flat_hash_map<std::string, nb::object> library;
  std::vector<nb::object> allocators;  // the host's, then each GPU's
  nb::dict numbers;                    // each call leaves here, by position, the extras that are plain numbers
  nb::object owner;                    // lives as long as this does
  std::vector<int> donated;            // the arguments that may be written over, if no one else holds them
  bool is_guarded = false;             // by Dynamo, so that no argument is a negative view

  // AOTAutograd's convention: empties the list, so that an argument can be freed at its last use. Throws OverlapError,
  // and then has changed nothing.
  nb::object call_boxed(const nb::list& arguments) const;
  // What a CUDA graph of this call would be valid for: bytes that hold its integers and its tensors' layouts, and a
  // tuple with each argument's address. Or else, as text, why there can be no such graph.
  nb::object survey(const nb::list& arguments) const;
  // The sources that the graph stores into.
  std::vector<int> written() const;
};

// A Function that Dynamo calls without AOTAutograd's wrapper.
struct DirectFunction {
  Function function;
  std::vector<int> mutated;  // the arguments whose version counters advance
  nb::object eager;          // runs in its place when inputs overlap

  nb::object operator()(const nb::args& arguments) const;
};

}  // namespace fuser::python
