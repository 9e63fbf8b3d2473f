#pragma once

#include <cstddef>
#include <string_view>

namespace fuser {

// Hears how far long work has come, on the thread that asked for the work. It may throw, which ends the work.
using ProgressObserver = void (*)(std::string_view activity, size_t done, size_t total);

// One for the whole process, or none.
void set_progress_observer(ProgressObserver observer);
// An activity starts with `done` at 0 and ends with it at `total`.
void report_progress(std::string_view activity, size_t done, size_t total);

// An observer that keeps one line of standard error up to date, once an activity has taken half a second.
void show_progress(std::string_view activity, size_t done, size_t total);

}  // namespace fuser
