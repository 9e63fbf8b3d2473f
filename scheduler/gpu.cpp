#include "scheduler/gpu.h"

#include <algorithm>
#include <array>

#include "ir/error.h"

namespace fuser {

std::span<const Gpu> known_gpus() {
  constexpr int kKiB = 1024;
  constexpr int64_t kMiB = int64_t{kKiB} * kKiB;
  static const std::array<Gpu, 4> gpus = {{
      {"h100", 90, 132, 228 * kKiB, 50 * kMiB, 3.35e6, 1980},
      {"a100", 80, 108, 164 * kKiB, 40 * kMiB, 2.04e6, 1410},
      {"b200", 100, 148, 228 * kKiB, 126 * kMiB, 7.7e6, 1965},
      {"tiny", 90, 2, 64 * kKiB, kMiB / 16, 1e3, 40, 2048, 1.5},
  }};
  return gpus;
}

const Gpu& find_gpu(std::string_view name) {
  const auto found = std::ranges::find(known_gpus(), name, &Gpu::name);
  if (found == known_gpus().end()) refuse("unknown GPU '{}'; there are h100, a100, b200 and tiny", name);
  return *found;
}

}  // namespace fuser
