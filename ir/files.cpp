#include "ir/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>

#include "ir/error.h"

namespace fuser {
namespace {

// Closes the file. Leaves errno set if it fails.
bool write_all(int file, std::string_view bytes) {
  if (file < 0) return false;
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file, bytes.data(), bytes.size()));
    if (written < 0) break;
    bytes.remove_prefix(written);
  }
  return close(file) == 0 && bytes.empty();
}

}  // namespace

std::string read_file(const std::string& path, size_t most_bytes) {
  std::ifstream file(path, std::ios::binary);
  struct stat status{};
  if (!file || stat(path.c_str(), &status) != 0) refuse("{}: {}", path, std::strerror(errno));
  if (S_ISDIR(status.st_mode)) refuse("{}: this is a folder, not a file", path);
  auto require_within_limit = [&](size_t size) {
    if (size > most_bytes) refuse("{}: this file is larger than the limit of {} bytes", path, most_bytes);
  };
  require_within_limit(status.st_size);
  std::string bytes;
  bytes.reserve(status.st_size);
  // A pipe does not say how long it is.
  for (std::array<char, 1 << 14> block; file;) {
    bytes.append(block.data(), file.read(block.data(), block.size()).gcount());
    require_within_limit(bytes.size());
  }
  if (file.bad()) refuse("{}: cannot read: {}", path, std::strerror(errno));
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes, unsigned permissions) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_CLOEXEC;
  struct stat status{};
  const bool exists = lstat(path.c_str(), &status) == 0;
  // Renaming would replace a link or a device, and not write to it; and it would ignore that a file is read-only.
  if (exists && (!S_ISREG(status.st_mode) || access(path.c_str(), W_OK) != 0)) {
    if (write_all(open(path.c_str(), kFlags | O_TRUNC, permissions), bytes)) return;
    refuse("{}: cannot write: {}", path, std::strerror(errno));
  }
  const std::string draft = fmt::format("{}-{:08x}", path, std::random_device()());
  const int file = open(draft.c_str(), kFlags | O_EXCL, exists ? status.st_mode & permissions : permissions);
  if (write_all(file, bytes) && rename(draft.c_str(), path.c_str()) == 0) return;
  const int error = errno;
  if (file >= 0) unlink(draft.c_str());
  refuse("{}: cannot write: {}", path, std::strerror(error));
}

}  // namespace fuser
