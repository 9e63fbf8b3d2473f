#pragma once

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/source.h"

namespace fuser {

// Something that a body takes from outside: a pointer, a size, a scalar or a constant.
struct Slot {
  std::string name;
  std::string type;
  Word word;
  std::string literal;  // empty if it is known only at a call
};

// The code of a body with its names and slots left open. Bodies that differ only in those have the same `text`, so
// they share one function and one entry of the cache.
class Draft {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...));
  }
  // Starts a braced block after `head`.
  void open(std::string_view head);
  void close(std::string_view tail = "");

  // An identifier that begins with a name from the graph. `suffix` makes it unique, and never a word of C++ or CUDA.
  std::string name(std::string_view user_name, std::string_view suffix);
  // What stands for a slot. Slots with one name are one slot.
  std::string slot(const Slot& slot);

  const std::string& text() const { return text_; }
  const std::vector<Slot>& slots() const { return slots_; }
  // Fills in the slots, and the names if `named`.
  std::string render(std::string_view text, std::span<const std::string> slots, bool named) const;

 private:
  void append(std::string_view line);

  std::string text_;
  int depth_ = 1;
  std::vector<std::string> names_;
  std::vector<Slot> slots_;
  absl::flat_hash_map<std::string, size_t> slot_numbers_;
  absl::flat_hash_map<std::string, size_t> name_numbers_;
};

}  // namespace fuser
