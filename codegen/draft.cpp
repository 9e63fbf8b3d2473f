#include "codegen/draft.h"

#include <charconv>

namespace fuser {

void Draft::append(std::string_view line) {
  text_.append(line.starts_with('#') ? 0 : 2 * static_cast<size_t>(depth_), ' ').append(line) += '\n';
}

void Draft::open(std::string_view head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  ++depth_;
}

void Draft::close(std::string_view tail) {
  --depth_;
  line("}}{}", tail);
}

std::string Draft::name(std::string_view user_name, std::string_view suffix) {
  constexpr size_t kLongestName = 40;
  const auto [entry, is_new] = name_numbers_.try_emplace(std::string(suffix), names_.size());
  if (is_new)
    names_.emplace_back(
        user_name.substr(std::min(user_name.find_first_not_of("_0123456789"), user_name.size()), kLongestName));
  return fmt::format("@{}@_{}", entry->second, suffix);
}

std::string Draft::slot(const Slot& slot) {
  const auto [entry, is_new] = slot_numbers_.try_emplace(slot.name, slots_.size());
  if (is_new) slots_.push_back(slot);
  return fmt::format("${}$", entry->second);
}

std::string Draft::render(std::string_view text, std::span<const std::string> slots, bool named) const {
  std::string result;
  for (size_t mark = text.find_first_of("@$"); mark != std::string_view::npos; mark = text.find_first_of("@$")) {
    size_t number = 0;
    const char* end = std::from_chars(text.data() + mark + 1, text.data() + text.size(), number).ptr;
    result += text.substr(0, mark);
    if (text[mark] == '$') {
      result += slots[number];
    } else {
      result += named && !names_[number].empty() ? names_[number] : "value";
    }
    text.remove_prefix(end + 1 - text.data());
  }
  return result += text;
}

}  // namespace fuser
