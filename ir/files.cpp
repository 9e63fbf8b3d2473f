#include "ir/files.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "ir/error.h"

namespace fuser {

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) refuse("{}: {}", path, std::strerror(errno));
  if (std::filesystem::is_directory(path)) refuse("{}: this is a folder, not a file", path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::string& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) refuse("{}: cannot write: {}", path, std::strerror(errno));
}

}  // namespace fuser
