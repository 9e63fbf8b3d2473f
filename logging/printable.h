#pragma once

#include <string>
#include <string_view>

namespace fuser::log {

// One line of valid UTF-8 without control characters, so that grep and terminals take it as text.
std::string printable(std::string_view text);

}  // namespace fuser::log
