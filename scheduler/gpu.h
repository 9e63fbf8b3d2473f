#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fuser {

// What the planner and the cost model know about a GPU.
struct Gpu {
  std::string name;
  int architecture;  // 90 for sm_90
  int multiprocessors;
  int shared_bytes;  // of one multiprocessor
  int64_t cache_bytes;
  double peak_bytes_per_us;
  double clocks_per_us;
  int threads = 2048;  // resident on one multiprocessor
  // For tests: the choice of a mapping is off by up to this natural logarithm, so that it reaches all of them.
  double whim = 0;
  int whim_seed = 0;
  // Whether a launch may need all its blocks to run at once. It would wait for ever beside a kernel that waits for it,
  // as a receive of NCCL's may.
  bool cooperates = true;

  friend bool operator==(const Gpu&, const Gpu&) = default;

  // Clusters and dependent launch came together.
  bool has_clusters() const { return architecture >= 90; }
  // A cluster lies in one group of multiprocessors. Those of a whole H100 or B200 have room for more than the
  // portable 8.
  int largest_cluster() const {
    return !has_clusters() ? 1 : (architecture <= 100 && multiprocessors >= 128) || whim > 0 ? 16 : 8;
  }
};

// h100, a100 and b200, and "tiny": an H100 cut down so that small tensors take every form of kernel.
std::span<const Gpu> known_gpus();
// Throws InputError for an unknown name.
const Gpu& find_gpu(std::string_view name);

}  // namespace fuser
