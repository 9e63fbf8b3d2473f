#include "diagnose/report_folder.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "codegen/hash.h"
#include "ir/error.h"
#include "ir/files.h"

namespace fuser {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifest = ".fuser-report";
constexpr std::string_view kHeading =
    "# What fuser wrote here. The next report replaces those files, unless they were changed.";
constexpr std::array kSubfolders = {"graphs", "consistency", "benchmark", "failures", "inputs"};

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

void make_writable_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) refuse("{}: cannot make this folder: {}", path.string(), error.message());
  if (access(path.c_str(), R_OK | W_OK | X_OK) != 0)
    refuse("{}: cannot write: {}", path.string(), std::strerror(errno));
}

// The files in a folder that have a report's names.
std::vector<std::string> report_files(const fs::path& folder) {
  std::vector<std::string> names;
  for (const char* name : {"index.html", "report.json"}) {
    if (is_present(folder / name)) names.emplace_back(name);
  }
  for (const char* subfolder : kSubfolders) {
    if (!is_present(folder / subfolder)) continue;
    make_writable_folder(folder / subfolder);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / subfolder)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("graph") && absl::ascii_isdigit(name[std::strlen("graph")]))
        names.push_back(fs::path(subfolder) / name);
    }
  }
  return names;
}

}  // namespace

ReportFolder::ReportFolder(fs::path path) : path_(std::move(path)) {
  if (path_.empty()) refuse("the report's folder needs a name");
  make_writable_folder(path_);
  if (const fs::path manifest = path_ / kManifest; is_present(manifest)) {
    const std::vector<std::string> lines = absl::StrSplit(read_file(manifest), '\n');
    if (lines.front() != kHeading)
      refuse("{}: a report did not write this file; choose another folder", manifest.string());
    for (const std::string& line : lines) {
      if (line.size() > kHashLength) hashes_.emplace(line.substr(kHashLength + 1), line.substr(0, kHashLength));
    }
  }
  for (const std::string& name : report_files(path_)) require_own(name);
}

void ReportFolder::require_own(const std::string& name) const {
  const fs::path file = path_ / name;
  if (!is_present(file)) return;
  const auto [first, end] = hashes_.equal_range(name);
  if (first != end && fs::is_regular_file(fs::symlink_status(file))) {
    const std::string hash = hash_text(read_file(file));
    if (std::any_of(first, end, [&](const auto& entry) { return entry.second == hash; })) return;
  }
  refuse("{}: this file is not as a report left it, and would be replaced; move it, or choose another folder",
         file.string());
}

void ReportFolder::write_manifest() const {
  std::string text = fmt::format("{}\n", kHeading);
  for (const auto& [name, hash] : hashes_) text += fmt::format("{} {}\n", hash, name);
  write_file(path_ / kManifest, text);
}

void ReportFolder::write(const std::string& name, std::string_view bytes, bool executable) {
  if (!has_begun_) {
    for (const std::string& old : report_files(path_)) {
      require_own(old);
      fs::remove(path_ / old);
    }
    hashes_.clear();
    has_begun_ = true;
  }
  require_own(name);
  make_writable_folder((path_ / name).parent_path());
  // The manifest comes first, so that an interruption leaves no file that it does not know.
  hashes_.emplace(name, hash_text(bytes));
  write_manifest();
  write_file(path_ / name, bytes, executable ? 0777 : 0666);
}

}  // namespace fuser
