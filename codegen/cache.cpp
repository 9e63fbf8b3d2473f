#include "codegen/cache.h"

#include <absl/strings/numbers.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "codegen/hash.h"
#include "ir/error.h"
#include "ir/files.h"

namespace fuser {
namespace {

namespace fs = std::filesystem;

// Entries are spread over folders that each get an equal part of the limit, so that a write looks at only one.
constexpr size_t kShardDigits = 2;
constexpr uintmax_t kShards = uintmax_t{1} << (4 * kShardDigits);
constexpr uint32_t kUsualMegabytes = 1024;
constexpr std::string_view kExtension = ".kernel";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

uintmax_t shard_limit() {
  uint32_t megabytes = kUsualMegabytes;
  const std::string given = variable("FUSER_CACHE_MB");
  if (!given.empty() && !absl::SimpleAtoi(given, &megabytes)) {
    refuse("FUSER_CACHE_MB must be a whole number of megabytes, not '{}'", given);
  }
  return (uintmax_t{megabytes} << 20) / kShards;
}

void require_private(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) refuse("{}: {}", path.string(), std::strerror(errno));
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    refuse("another user may write to {}", path.string());
  }
}

void make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) refuse("{}: {}", folder.string(), std::strerror(errno));
  require_private(folder);
}

// Keeps the entries that were used last. A draft that a killed writer left counts as one, and so goes in its turn.
void trim(const fs::path& shard, uintmax_t limit) {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator entry(shard, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const uintmax_t size = entry->file_size(error);
    if (!error && entry->path().extension().string().starts_with(kExtension)) {
      entries.emplace_back(entry->last_write_time(error), size, entry->path());
    }
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    if ((total += size) > limit) fs::remove(path, error);
  }
}

// An entry is the hash of its key and its binary, then the binary. Throws InputError with the reason for a miss.
std::string read_entry(const fs::path& path, const std::string& key) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) refuse("it has no entry");
  for (const fs::path& part : {path.parent_path().parent_path(), path.parent_path(), path}) require_private(part);
  const std::string entry = read_file(path);
  std::string bytes = entry.substr(std::min(entry.size(), kHashLength));
  if (!entry.starts_with(hash_text(key + bytes))) refuse("its entry is damaged");
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return bytes;
}

void write_entry(const fs::path& path, const std::string& key, const std::string& bytes, uintmax_t limit) {
  const fs::path shard = path.parent_path();
  make_private_folder(shard.parent_path());
  make_private_folder(shard);
  const std::string entry = hash_text(key + bytes) + bytes;
  if (entry.size() > limit) refuse("it is too large for FUSER_CACHE_MB");
  trim(shard, limit - entry.size());
  write_file(path, entry, S_IRUSR | S_IWUSR);
}

}  // namespace

fs::path cache_folder() {
  if (fs::path chosen = variable("FUSER_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "fuser";
  if (const fs::path home = variable("HOME"); home.is_absolute()) return home / ".cache/fuser";
  return fs::temp_directory_path() / fmt::format("fuser-{}", geteuid());
}

CachedBinary find_or_build(const std::string& key, const std::function<std::string()>& build) {
  const uintmax_t limit = shard_limit();
  const std::string name = hash_text(key);
  const fs::path path = cache_folder() / "kernels" / name.substr(0, kShardDigits) / (name + std::string(kExtension));
  CachedBinary binary;
  try {
    return {read_entry(path, key)};
  } catch (const InputError& error) {
    binary.miss = error.what();
  }
  binary.bytes = build();
  try {
    write_entry(path, key, binary.bytes, limit);
  } catch (const InputError& error) {
    binary.miss += fmt::format("; it was not kept ({})", error.what());
  }
  return binary;
}

std::string keep_failed_source(const std::string& source) {
  const fs::path shard = cache_folder() / "failed";
  const fs::path path = shard / (hash_text(source) + std::string(kExtension));
  try {
    make_private_folder(shard);
    trim(shard, shard_limit());
    write_file(path, source, S_IRUSR | S_IWUSR);
  } catch (const InputError&) {
    return "";
  }
  return path;
}

}  // namespace fuser
