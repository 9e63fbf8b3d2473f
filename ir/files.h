#pragma once

#include <string>
#include <string_view>

namespace fuser {

// These throw InputErrors that start with the path.
std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view bytes);

}  // namespace fuser
