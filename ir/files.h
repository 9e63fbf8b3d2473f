#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>

namespace fuser {

// These throw InputErrors that start with the path.

std::string read_file(const std::string& path, size_t most_bytes = std::numeric_limits<size_t>::max());

// A plain file is replaced whole or not at all. A new one gets `permissions`, less the umask.
void write_file(const std::string& path, std::string_view bytes, unsigned permissions = 0666);

}  // namespace fuser
