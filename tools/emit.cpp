#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "codegen/nvrtc.h"
#include "codegen/source.h"
#include "ir/files.h"
#include "tools/commands.h"

namespace fuser::tools {

ExitStatus emit_command(const GraphOptions& graph_options, const std::string& cubin_folder) {
  const Schedule schedule = load_schedule(graph_options);
  if (!cubin_folder.empty()) {
    std::error_code error;
    std::filesystem::create_directories(cubin_folder, error);
    if (error) refuse("{}: cannot make this folder: {}", cubin_folder, error.message());
  }
  std::set<std::string> compiled;
  for (const Step& step : schedule.steps) {
    if (step.kind != Step::Kind::kKernel) continue;
    const KernelSource kernel = generate(schedule, step);
    fmt::print("{}\n", kernel.text());
    if (cubin_folder.empty()) continue;
    for (const LaunchSource& launch : kernel.launches) {
      if (!compiled.insert(launch.function).second) continue;
      const std::string path = std::filesystem::path(cubin_folder) / (launch.function + ".cubin");
      write_file(path, compile_cubin(launch.source, schedule.gpu.architecture));
      fmt::print(stderr, "fuser: wrote {} for sm_{}\n", path, schedule.gpu.architecture);
    }
  }
  return kFine;
}

}  // namespace fuser::tools
