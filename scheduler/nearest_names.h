#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace fuser {

// The few of `names` that the fewest keystrokes make of `typed`, the nearest first.
std::vector<std::string_view> nearest_names(std::string_view typed, std::span<const std::string_view> names);

}  // namespace fuser
