#include <fmt/core.h>

#include <algorithm>

#include "diagnose/inputs.h"
#include "diagnose/timing.h"
#include "ir/text.h"
#include "tools/commands.h"

namespace fuser::tools {
namespace {

constexpr std::string_view kRow = "{:<44} {:>12} {:>12} {:>13} {:>8} {:>10} {:>7}\n";

template <class... Cells>
void print_row(const Cells&... cells) {
  fmt::print(fmt::runtime(kRow), cells...);
}

std::string tenths(double number) { return fmt::format("{:.1f}", number); }

// Without a recording, only the predictions.
void print_table(std::string_view title, const Schedule& schedule, const Recording* recording) {
  print_row(title, "measured us", "predicted us", "bytes", "of peak", "registers", "spills");
  auto print_step = [&](const Step& step, size_t first, size_t count) {
    if (recording == nullptr) return print_row(step.name, "-", tenths(step.predicted_us), step.bytes, "-", "-", "-");
    int registers = 0;
    int spills = 0;
    for (const RecordedLaunch& launch : recording->launches().subspan(first, count)) {
      registers = std::max(registers, launch.registers());
      spills = std::max(spills, launch.spilled_bytes());
    }
    const double time = recording->time_us(first, count);
    const double share = count == 0 ? 0 : static_cast<double>(step.bytes) / time / schedule.gpu.peak_bytes_per_us;
    print_row(step.name, tenths(time), tenths(step.predicted_us), step.bytes, fmt::format("{:.0f}%", 100 * share),
              registers, spills);
  };
  Step total{.name = "all, back to back"};
  size_t launches = 0;
  for (const Step& step : schedule.steps) {
    if (step.kind != Step::Kind::kKernel) continue;
    print_step(step, std::exchange(launches, launches + step.launches()), step.launches());
    total.bytes += step.bytes;
    total.predicted_us += step.predicted_us;
  }
  print_step(total, 0, launches);
}

}  // namespace

ExitStatus bench_command(const GraphOptions& options) {
  const Graph declared = load_graph(options.file);
  Binding binding = usual_binding(declared);
  set_dims(options, declared, binding);
  const std::optional<Gpu> gpu = chosen_gpu(options);
  if (!has_gpu()) fmt::print(stderr, "fuser: no GPU was found, so there are only predictions\n");
  const std::vector<Tensor> inputs =
      has_gpu() ? generate_inputs(specialize(declared, binding), 0) : std::vector<Tensor>();
  // Returns whether the schedule refuses a fusion as unprofitable.
  auto measure = [&](std::string_view title, const ScheduleOptions& choices) {
    auto print = [&](const Schedule& schedule, const Recording* recording) {
      print_table(title, schedule, recording);
      return std::ranges::any_of(schedule.boundaries, [](const Boundary& boundary) {
        return boundary.rejection.reason == Reason::kUnprofitable;
      });
    };
    if (!has_gpu()) {
      const Graph graph = specialize(declared, binding, /*symbolic=*/true);
      return print(make_schedule(graph, gpu.value_or(find_gpu("h100")), choices), nullptr);
    }
    Recorder recorder;
    Program program(load_graph(options.file), {.gpu = gpu, .schedule = choices, .target = &recorder});
    const Recording recording(program, recorder, inputs, binding.dims);
    return print(*program.schedule(), &recording);
  };
  const bool refuses = measure("fused", {});
  fmt::print("\n");
  measure("unfused", {.fuse = false});
  if (refuses) {
    fmt::print("\n");
    measure("forced", {.force = true});
  }
  return kFine;
}

}  // namespace fuser::tools
