#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <array>
#include <span>

#include "runtime/caller.h"

namespace fuser::python {

namespace nb = nanobind;

// What a call needs from PyTorch, reached through Python objects and DLPack so that nothing links to libtorch.
// Every function needs the GIL.
class PyTorch {
 public:
  static const PyTorch& get();

  // The sizes and strides point into the tensor. A negative view's flag is lost: see `resolved`.
  Argument describe(nb::handle tensor) const;
  // The tensor itself, or a copy if it is a negative view.
  nb::object resolved(nb::handle tensor) const;
  // `allocator` takes sizes, strides and a dtype.
  nb::object allocate(nb::handle allocator, const Placed& tensor) const;
  // A tensor in the memory of `base`. Autograd does not know it for a view; AOTAutograd redoes those that it should.
  nb::object view(nb::handle base, const Placed& tensor) const;
  // A new, aligned tensor with the same values and these strides.
  nb::object restrided(nb::handle tensor, std::span<const int64_t> strides) const;
  // Whether no other tensor or storage object refers to a tensor's memory, which has just that size.
  bool is_sole_owner(nb::handle tensor, int64_t bytes) const;
  void bump_versions(nb::handle tensors) const;
  void* current_stream(Device device) const;
  // Calls `work`, under this label if PyTorch's profiler is on.
  void profile(const std::string& label, absl::FunctionRef<void()> work) const;

 private:
  PyTorch();

  const DLPackExchangeAPI* exchange_;
  nb::object is_neg_;
  nb::object reinterpret_;
  nb::object restrided_;
  nb::object is_sole_owner_;
  nb::object increment_version_;
  nb::object profiler_;
  nb::object is_profiling_;  // the name of its flag
  nb::object record_function_;
  std::array<nb::object, static_cast<size_t>(DType::kOpaque)> dtypes_;
};

nb::object tuple_of(std::span<const int64_t> numbers);

// Calls with no conversion of the arguments.
nb::object call(nb::handle function, std::span<PyObject* const> arguments);

}  // namespace fuser::python
