#include "codegen/cache.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "codegen/nvrtc.h"
#include "ir/error.h"
#include "ir/files.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

std::string binary_for(const std::string& key) { return std::string(1000, 'x') + key; }

// Why the binary was built, or "hit".
std::string look_up(const std::string& key) {
  const CachedBinary found = find_or_build(key, [&] { return binary_for(key); });
  expect(found.bytes == binary_for(key), "the cache gives the key's own binary");
  return found.miss.empty() ? "hit" : found.miss;
}

pid_t start_process(const std::function<bool()>& succeeds) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(succeeds() ? 0 : 1);
  } catch (const std::exception&) {
    _exit(2);
  }
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// A write past this size fails, as on a full disk, and by default kills the process.
void limit_files_to(rlim_t bytes) {
  const rlimit none = {0, 0};
  const rlimit limit = {bytes, bytes};
  setrlimit(RLIMIT_CORE, &none);
  setrlimit(RLIMIT_FSIZE, &limit);
}

class Cache : public testing::Test {
 protected:
  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(folder_.path(""))) {
      if (entry.is_regular_file()) found.push_back(entry.path());
    }
    return found;
  }

  TemporaryFolder folder_;
  ScopedVariable place_{"FUSER_CACHE_DIR", folder_.path("cache")};
};

TEST_F(Cache, KeepsWhatWasBuiltWhereOnlyItsUserCanReadIt) {
  EXPECT_EQ(look_up("a"), "it has no entry");
  EXPECT_EQ(look_up("a"), "hit");
  const fs::path entry = files().at(0);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(fs::status(entry.parent_path()).permissions(), fs::perms::owner_all);
}

TEST_F(Cache, ADamagedEntryCostsOneBuild) {
  look_up("other");
  const fs::path other = files().at(0);
  const std::string others_entry = read_file(other);
  fs::remove(other);
  look_up("a");
  const fs::path entry = files().at(0);
  const std::string whole = read_file(entry);
  std::string flipped = whole;
  flipped[500] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, 9), whole.substr(0, 500), flipped, others_entry}) {
    write_file(entry, damaged);
    EXPECT_EQ(look_up("a"), "its entry is damaged");
    EXPECT_EQ(look_up("a"), "hit");
  }
}

TEST_F(Cache, AKillInTheMiddleOfAWriteLeavesNoEntry) {
  const int status = status_of(start_process([] {
    limit_files_to(500);
    return look_up("a").empty();
  }));
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(fs::file_size(files().at(0)), 500);
  EXPECT_EQ(look_up("a"), "it has no entry");
  EXPECT_EQ(look_up("a"), "hit");
}

TEST_F(Cache, AFullDiskLeavesNothingBehindAndLosesNoFile) {
  const std::string precious = folder_.write("precious", "old");
  EXPECT_EQ(0, status_of(start_process([&] {
              std::signal(SIGXFSZ, SIG_IGN);
              limit_files_to(500);
              return look_up("a").starts_with("it has no entry; it was not kept") &&
                     error_of([&] { write_file(precious, binary_for("")); }).starts_with(precious + ": cannot write");
            })));
  EXPECT_THAT(files(), testing::ElementsAre(precious));
  EXPECT_EQ(read_file(precious), "old");
}

TEST_F(Cache, AReadOnlyFolderStillServesItsEntries) {
  constexpr uid_t kNobody = 65534;
  fs::permissions(folder_.path(""), fs::perms::all);
  EXPECT_EQ(0, status_of(start_process([&] {
              // Permissions do not bind root.
              if (geteuid() == 0 && seteuid(kNobody) != 0) return false;
              look_up("a");
              const fs::path kernels = folder_.path("cache/kernels");
              fs::permissions(kernels, fs::perms::owner_read | fs::perms::owner_exec);
              const bool served = look_up("a") == "hit" && look_up("b").ends_with("Permission denied)");
              fs::permissions(kernels, fs::perms::owner_all);
              return served;
            })));
}

TEST_F(Cache, WhatOthersMayWriteToIsNotRun) {
  look_up("a");
  const fs::path entry = files().at(0);
  for (const fs::path& part : {entry, entry.parent_path(), entry.parent_path().parent_path()}) {
    fs::permissions(part, fs::perms::others_write, fs::perm_options::add);
    EXPECT_THAT(look_up("a"), testing::StartsWith("another user may write to " + part.string()));
    fs::permissions(part, fs::perms::others_write, fs::perm_options::remove);
    EXPECT_EQ(look_up("a"), "hit");
  }
}

TEST_F(Cache, StaysWithinItsLimitAndKeepsWhatIsInUse) {
  const ScopedVariable limit("FUSER_CACHE_MB", "1");
  look_up("favourite");
  for (int key = 0; key < 2000; ++key) {
    look_up(std::to_string(key));
    ASSERT_EQ(look_up("favourite"), "hit");
  }
  uintmax_t total = 0;
  for (const fs::path& file : files()) total += fs::file_size(file);
  EXPECT_LE(total, 1 << 20);
  EXPECT_GT(total, 1 << 19);
  const ScopedVariable bad_limit("FUSER_CACHE_MB", "1G");
  EXPECT_THAT(error_of([] { look_up("a"); }), HasSubstr("whole number of megabytes"));
}

TEST_F(Cache, EightProcessesShareIt) {
  constexpr int kKeys = 100;
  auto work = [] {
    for (int key = 0; key < kKeys; ++key) {
      const std::string verdict = look_up(std::to_string(key));
      if (verdict != "hit" && verdict != "it has no entry") return false;
    }
    return true;
  };
  std::vector<pid_t> children(8);
  for (pid_t& child : children) child = start_process(work);
  for (pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(files().size(), kKeys);
}

TEST_F(Cache, KeepsASourceThatNvrtcRefuses) {
  const std::string source = "__global__ void broken() { missing(); }";
  EXPECT_THAT([&] { compile_cubin(source, 90); }, testing::ThrowsMessage<InternalError>(testing::AllOf(
                                                      HasSubstr("\"missing\" is undefined"), HasSubstr("sm_90"),
                                                      HasSubstr(folder_.path("cache/failed/")))));
  EXPECT_EQ(read_file(files().at(0)), source);
  EXPECT_THAT(error_of([&] { compile_cubin("", 999); }), HasSubstr("cannot compile for sm_999"));
}

}  // namespace
}  // namespace fuser::test
