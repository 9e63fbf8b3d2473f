#include "runtime/replay.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <array>

#include "runtime/driver.h"

namespace fuser {
namespace {

constexpr int kTurns = 4;
constexpr int kSamples = 5;

struct GraphApi {
  void* library;
  FUSER_SYMBOL(create_stream, cuStreamCreate);
  FUSER_SYMBOL(destroy_stream, cuStreamDestroy);
  FUSER_SYMBOL(begin_capture, cuStreamBeginCapture);
  FUSER_SYMBOL(end_capture, cuStreamEndCapture);
  FUSER_SYMBOL(instantiate, cuGraphInstantiateWithFlags);
  FUSER_SYMBOL(launch, cuGraphLaunch);
  FUSER_SYMBOL(destroy_graph, cuGraphDestroy);
  FUSER_SYMBOL(destroy_instance, cuGraphExecDestroy);
};

void check(CUresult result) { check_cuda(result, "timing a kernel"); }

int attribute(const Function& function, CUfunction_attribute which) {
  const DeviceScope scope(function.device);
  int value = 0;
  check(driver().function_attribute(&value, which, static_cast<CUfunction>(function.handle)));
  return value;
}

}  // namespace

int RecordedLaunch::registers() const { return attribute(*function, CU_FUNC_ATTRIBUTE_NUM_REGS); }
int RecordedLaunch::spilled_bytes() const { return attribute(*function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES); }

void Recorder::launch(const Function& function, int64_t blocks, std::span<const int64_t> arguments,
                      void* stream) const {
  gpu_.launch(function, blocks, arguments, stream);
  launches_.push_back({&function, blocks, {arguments.begin(), arguments.end()}});
}

double replay_us(std::span<const std::span<const RecordedLaunch>> copies) {
  if (copies.front().empty()) return 0;
  static const GraphApi api{driver().library};
  const DeviceScope scope(copies.front().front().function->device);
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec instance = nullptr;
  std::array<CUevent, kSamples + 1> events{};
  const absl::Cleanup release = [&] {
    std::ranges::for_each(events, driver().destroy_event);
    api.destroy_instance(instance);
    api.destroy_graph(graph);
    api.destroy_stream(stream);
  };
  check(api.create_stream(&stream, CU_STREAM_DEFAULT));
  check(api.begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  for (int turn = 0; turn < kTurns; ++turn) {
    for (const auto& launches : copies) {
      for (const auto& [function, blocks, arguments] : launches)
        cuda_target().launch(*function, blocks, arguments, stream);
    }
  }
  check(api.end_capture(stream, &graph));
  check(api.instantiate(&instance, graph, 0));
  // The replay before the first event warms up.
  for (CUevent& event : events) {
    check(driver().create_event(&event, CU_EVENT_DEFAULT));
    check(api.launch(instance, stream));
    check(driver().record_event(event, stream));
  }
  check(driver().synchronize(stream));
  std::array<float, kSamples> times{};
  for (int sample = 0; sample < kSamples; ++sample)
    check(driver().elapsed_ms(&times[sample], events[sample], events[sample + 1]));
  std::ranges::sort(times);
  return 1e3 * times[kSamples / 2] / static_cast<double>(kTurns * copies.size());
}

}  // namespace fuser
