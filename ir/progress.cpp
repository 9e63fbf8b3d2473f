#include "ir/progress.h"

#include <fmt/core.h>

#include <atomic>
#include <chrono>

namespace fuser {
namespace {

std::atomic<ProgressObserver> progress_observer = nullptr;

}  // namespace

void set_progress_observer(ProgressObserver observer) { progress_observer = observer; }

void report_progress(std::string_view activity, size_t done, size_t total) {
  if (const ProgressObserver observer = progress_observer) observer(activity, done, total);
}

void show_progress(std::string_view activity, size_t done, size_t total) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kPatience(500);
  constexpr std::chrono::milliseconds kInterval(100);
  constexpr std::string_view kClearLine = "\x1b[K";
  thread_local Clock::time_point due;
  thread_local bool shown = false;
  if (done == 0) due = Clock::now() + kPatience;
  if (done == total) {
    if (shown) fmt::print(stderr, "{}", kClearLine);
    shown = false;
  } else if (Clock::now() >= due) {
    // The cursor goes back to the start, so that whatever is printed next takes the line's place.
    fmt::print(stderr, "{}fuser: {} {}/{}\r", kClearLine, activity, done, total);
    due = Clock::now() + kInterval;
    shown = true;
  }
}

}  // namespace fuser
