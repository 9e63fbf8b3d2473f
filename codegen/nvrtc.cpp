#include "codegen/nvrtc.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <cuda.h>
#include <nvrtc.h>

#include <array>
#include <filesystem>
#include <vector>

#include "codegen/cache.h"
#include "codegen/shared_library.h"

namespace fuser {
namespace {

namespace fs = std::filesystem;

// Products are contracted only where the generated code says so.
constexpr std::array<const char*, 4> kOptions = {"--std=c++20", "--fmad=false", "--device-as-default-execution-space",
                                                 "--disable-warnings"};

// Where NVIDIA's wheels put their libraries, seen from a program or an extension that pip installed beside them.
std::vector<std::string> libraries_in_wheels() {
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(&libraries_in_wheels), &self) == 0) return {};
  std::error_code error;
  const bool is_extension = std::string_view(self.dli_fname).ends_with(".so");
  const fs::path above = fs::canonical(is_extension ? self.dli_fname : "/proc/self/exe", error).parent_path() / "..";
  std::vector<fs::path> sites = {above};
  for (const auto& python : fs::directory_iterator(above / "lib", error)) {
    if (python.path().filename().string().starts_with("python3")) sites.push_back(python.path() / "site-packages");
  }
  std::vector<std::string> paths;
  for (const fs::path& site : sites) {
    // Elsewhere, what lies above may be a folder that anyone can write to.
    if (!fs::exists(site / "fuser/py.typed", error)) continue;
    paths.push_back(site / "nvidia/cu13/lib/libnvrtc.so.13");
    paths.push_back(site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
  }
  return paths;
}

// The one that the process has or can find, or else a wheel's, or else the one that fuser was built with.
void* open_nvrtc() {
  const std::string name = fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000);
  std::vector<std::string> paths = libraries_in_wheels();
  paths.insert(paths.begin(), {name, "libnvrtc.so.13", "libnvrtc.so.12"});
  paths.push_back(FUSER_NVRTC_FOLDER "/" + name);
  for (const std::string& path : paths) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
  }
  refuse("{} was not found; install the CUDA toolkit, or the nvidia-cuda-nvrtc wheel", name);
}

struct Nvrtc {
  void* library = open_nvrtc();
  FUSER_SYMBOL(version, nvrtcVersion);
  FUSER_SYMBOL(create, nvrtcCreateProgram);
  FUSER_SYMBOL(destroy, nvrtcDestroyProgram);
  FUSER_SYMBOL(compile, nvrtcCompileProgram);
  FUSER_SYMBOL(log_size, nvrtcGetProgramLogSize);
  FUSER_SYMBOL(log, nvrtcGetProgramLog);
  FUSER_SYMBOL(cubin_size, nvrtcGetCUBINSize);
  FUSER_SYMBOL(cubin, nvrtcGetCUBIN);
  FUSER_SYMBOL(error_text, nvrtcGetErrorString);
  int major = 0;
  int minor = 0;

  Nvrtc() {
    version(&major, &minor);
    // NVRTC opens its built-ins by name, which fails where they lie beside it but off the search path.
    Dl_info place;
    dladdr(reinterpret_cast<void*>(version), &place);
    const auto builtins =
        fs::path(place.dli_fname).replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    dlopen(builtins.c_str(), RTLD_NOW);
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc library;
  return library;
}

}  // namespace

std::string compile_cubin(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  expect(api.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) == NVRTC_SUCCESS,
         "NVRTC takes a program");
  const absl::Cleanup destroy = [&] { api.destroy(&program); };
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  std::vector<const char*> options(kOptions.begin(), kOptions.end());
  options.push_back(target.c_str());
  const nvrtcResult result = api.compile(program, static_cast<int>(options.size()), options.data());
  auto read = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return bytes;
  };
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    refuse("NVRTC {}.{} cannot compile for sm_{}; install a release that knows this GPU", api.major, api.minor,
           architecture);
  }
  if (result != NVRTC_SUCCESS) {
    const std::string kept = keep_failed_source(source);
    throw InternalError(fmt::format("{}{} {} failed with {} on {}", read(api.log_size, api.log).c_str(),
                                    nvrtc_identity(), target, api.error_text(result),
                                    kept.empty() ? "this source:\n" + source : "the source in " + kept));
  }
  return read(api.cubin_size, api.cubin);
}

std::string nvrtc_identity() {
  return fmt::format("NVRTC {}.{} {}", nvrtc().major, nvrtc().minor, absl::StrJoin(kOptions, " "));
}

}  // namespace fuser
