#include "codegen/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "codegen/hash.h"
#include "ir/error.h"
#include "ir/files.h"

namespace fuser {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxCacheBytes = uintmax_t{1} << 30;
constexpr std::string_view kExtension = ".kernel";

// Makes the folder if it is missing.
bool is_private(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// Keeps the entries that were used last.
void trim(const fs::path& folder) {
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const uintmax_t size = entry.file_size(error);
    if (!error && entry.path().extension().string().starts_with(kExtension))
      entries.emplace_back(entry.last_write_time(error), size, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    if ((total += size) > kMaxCacheBytes) fs::remove(path, error);
  }
}

// An entry is the hash of its key and its binary, then the binary. It appears whole or not at all.
void write_entry(const fs::path& path, const std::string& key, const std::string& bytes) {
  static std::once_flag trimmed;
  std::call_once(trimmed, trim, path.parent_path());
  const fs::path draft = fmt::format("{}-{}", path.string(), gettid());
  std::error_code error;
  try {
    write_file(draft, hash_text(key + bytes) + bytes);
    fs::rename(draft, path, error);
  } catch (const InputError&) {
    fs::remove(draft, error);
  }
}

}  // namespace

fs::path cache_folder() {
  auto variable = [](const char* name) { return fs::path(std::getenv(name) == nullptr ? "" : std::getenv(name)); };
  if (!variable("FUSER_CACHE_DIR").empty()) return variable("FUSER_CACHE_DIR");
  return (variable("XDG_CACHE_HOME").is_absolute() ? variable("XDG_CACHE_HOME") : variable("HOME") / ".cache") /
         "fuser";
}

CachedBinary find_or_build(const std::string& key, const std::function<std::string()>& build) {
  const fs::path folder = cache_folder() / "kernels";
  if (!is_private(folder))
    return {build(), fmt::format("{} is not a folder that only this user can write to", folder.string())};
  const fs::path path = folder / (hash_text(key) + std::string(kExtension));
  std::string miss = "its entry is damaged";
  try {
    const std::string entry = read_file(path);
    std::string bytes = entry.substr(std::min(entry.size(), kHashLength));
    if (entry.starts_with(hash_text(key + bytes))) {
      std::error_code ignored;
      fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
      return {std::move(bytes)};
    }
  } catch (const InputError&) {
    miss = "it has no entry";
  }
  CachedBinary built{build(), std::move(miss)};
  write_entry(path, key, built.bytes);
  return built;
}

}  // namespace fuser
