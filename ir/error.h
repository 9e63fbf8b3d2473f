#pragma once

#include <fmt/core.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace fuser {

// A place in a graph file or in the user's program. A column of 0 is unknown.
struct Location {
  std::shared_ptr<const std::string> file;
  int line = 0;
  int column = 0;

  // "FILE:LINE", or nothing when the place is unknown.
  std::string text() const { return file ? fmt::format("{}:{}", *file, line) : std::string(); }
};

// The user's mistake: a bad graph, bad arguments, a missing file or GPU. The message is complete.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A fault of fuser, of NVRTC or of the driver.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] inline void refuse_at(const Location& location, std::string_view cause) {
  if (!location.file) refuse("{}", cause);
  if (location.column == 0) refuse("{}: {}", location.text(), cause);
  refuse("{}:{}: {}", location.text(), location.column, cause);
}

// States an invariant of fuser itself.
inline void expect(bool holds, const char* invariant) {
  if (!holds) throw InternalError(fmt::format("internal error: expected that {}", invariant));
}

}  // namespace fuser
