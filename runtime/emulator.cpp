#include <absl/strings/str_split.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "codegen/embedded.h"
#include "codegen/hash.h"
#include "ir/files.h"
#include "runtime/emulator/fibers.h"
#include "runtime/target.h"

namespace fuser {
namespace {

// A misaligned vector traps, as on a GPU.
constexpr const char* kFlags =
    "-std=c++20 -O1 -w -shared -fPIC -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-exceptions "
    "-fsanitize=alignment -fsanitize-undefined-trap-on-error";

std::string environment(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? fallback : value;
}

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "fuser-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) refuse("{}: {}", path_, std::strerror(errno));
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// Returns whether the command succeeded.
bool run_command(std::vector<std::string> words, const std::string& log) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    refuse("the emulator needs a C++ compiler, and cannot start '{}': {}", words[0], std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

class Emulator : public Target {
 public:
  std::string identity(const Gpu& /*gpu*/) const override { return identity_; }

  std::string build(const LaunchSource& launch, const Gpu& /*gpu*/) const override {
    const TemporaryFolder folder;
    write_file(folder.file("kernel.cpp"),
               fmt::format("{}{}\nextern \"C\" void run_emulated(EmulatedMachine* given, const void* arguments) {{\n"
                           "  machine = given;\n  call_kernel({}, arguments);\n}}\n",
                           header_, launch.source, launch.function));
    std::vector<std::string> words = absl::StrSplit(command_, ' ', absl::SkipEmpty());
    words.insert(words.end(), {folder.file("kernel.cpp"), "-o", folder.file("kernel.so")});
    if (!run_command(words, folder.file("log"))) throw InternalError(read_file(folder.file("log")));
    return read_file(folder.file("kernel.so"));
  }

  void* load(const std::string& binary, const Function& function) const override {
    const TemporaryFolder folder;
    const std::string path = folder.file(function.name + ".so");
    write_file(path, binary);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) refuse("the emulator cannot load a kernel: {}", dlerror());
    return dlsym(library, "run_emulated");
  }

  void unload(const Function& function) const override {
    Dl_info found;
    void* library = dladdr(function.handle, &found) == 0 ? nullptr : dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    // Once for this opening, and once for that of `load`.
    for (int opening = 0; opening < 2 && library != nullptr; ++opening) dlclose(library);
  }

  void launch(const Function& function, int64_t blocks, std::span<const int64_t> arguments,
              void* /*stream*/) const override {
    const char* failure =
        run_on_fibers({reinterpret_cast<decltype(EmulatedLaunch::entry)>(function.handle), arguments.data(), blocks,
                       function.threads, function.crew, function.shared_bytes, function.synchronizes,
                       environment("FUSER_EMULATOR_REVERSE", "0") != "0"});
    if (failure != nullptr) refuse("{} in {}", failure, function.name);
  }

  void copy(void* to, const void* from, size_t bytes, Device /*device*/, void* /*stream*/) const override {
    std::memcpy(to, from, bytes);
  }
  bool is_capturing(Device /*device*/, void* /*stream*/) const override { return false; }

 private:
  std::string command_ = fmt::format("{} {}", environment("FUSER_EMULATOR_CXX", "c++"), kFlags);
  std::string header_ = fmt::format("{}{}{}", embedded::kScalarMath, embedded::kMachine, embedded::kTwins);
  std::string identity_ = "emulator " + hash_text(command_ + header_);
};

}  // namespace

const Target& emulator_target() {
  static const Emulator target;
  return target;
}

}  // namespace fuser
