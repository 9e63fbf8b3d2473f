#pragma once

#include <list>
#include <span>
#include <vector>

#include "runtime/host_call.h"
#include "runtime/replay.h"

namespace fuser {

// The launches of one call on a GPU, once for each of a few copies of its memory. `recorder` is the program's target.
class Recording {
 public:
  Recording(Program& program, Recorder& recorder, std::span<const Tensor> inputs, std::span<const int64_t> dims);

  std::span<const RecordedLaunch> launches() const { return copies_.front(); }
  double time_us(size_t first, size_t count) const;

 private:
  std::list<PlainCaller> callers_;
  std::vector<std::vector<RecordedLaunch>> copies_;
};

// The time on a GPU of a graph's kernels, back to back, at its dims' present values.
double measured_us(const Graph& graph, const Gpu& gpu, bool fuse = true);

// Of a call's kernels, without its library calls; and of all the memory that it allocates.
struct Prediction {
  double us;
  int64_t peak_bytes;
};

// Compiles and runs nothing.
Prediction predict(const Graph& graph, CallRecord call, const Gpu& gpu, bool fuse);

}  // namespace fuser
