#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace fuser {

// FUSER_CACHE_DIR, or else "fuser" in the user's XDG cache folder.
std::filesystem::path cache_folder();

struct CachedBinary {
  std::string bytes;
  std::string miss;  // why it had to be built; empty for a hit
};

// The binary that the cache on disk holds for `key`, or else what `build` makes, which it then keeps. An entry that is
// damaged or cannot be written only costs a build. Entries are code that will run, so a folder that others may write
// to is not used. Past FUSER_CACHE_MB, the entries that were used longest ago go. Processes and threads may share it.
CachedBinary find_or_build(const std::string& key, const std::function<std::string()>& build);

// Keeps a source that did not compile, for a bug report. Returns its path, or nothing if it cannot be written.
std::string keep_failed_source(const std::string& source);

}  // namespace fuser
