#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace fuser {

// The folder of a report. It replaces an earlier report, and nothing that anyone else wrote or changed there.
//
// A report's files are index.html, report.json, and those named graph0, graph1, ... with any ending, in the subfolders
// graphs, consistency, benchmark, failures and inputs.
class ReportFolder {
 public:
  // Makes the folder. Throws InputError if it cannot be written, or if a user's file has one of a report's names.
  explicit ReportFolder(std::filesystem::path path);

  // The first write removes the earlier report. A file is written whole or not at all.
  void write(const std::string& name, std::string_view bytes, bool executable = false);
  const std::filesystem::path& path() const { return path_; }

 private:
  void require_own(const std::string& name) const;
  void write_manifest() const;

  std::filesystem::path path_;
  std::multimap<std::string, std::string> hashes_;  // by name, of what reports have written
  bool has_begun_ = false;
};

}  // namespace fuser
