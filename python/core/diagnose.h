#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "runtime/program.h"

namespace fuser::python {

// It follows FUSER_CHECK and the comparison callback, and warns through Python's `warnings`.
std::shared_ptr<KernelWatcher> make_validator(Executor executor);

void bind_diagnosis(nanobind::module_& module);

}  // namespace fuser::python
