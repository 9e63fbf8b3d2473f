#include "diagnose/timing.h"

#include "diagnose/inputs.h"
#include "runtime/dry_run.h"

namespace fuser {

Recording::Recording(Program& program, Recorder& recorder, std::span<const Tensor> inputs,
                     std::span<const int64_t> dims) {
  constexpr int kCopies = 3;
  for (int copy = 0; copy < kCopies; ++copy) {
    callers_.emplace_back(program, inputs, dims).run();
    copies_.push_back(recorder.take());
  }
}

double Recording::time_us(size_t first, size_t count) const {
  std::vector<std::span<const RecordedLaunch>> parts;
  for (const auto& launches : copies_) parts.push_back(std::span(launches).subspan(first, count));
  return replay_us(parts);
}

double measured_us(const Graph& graph, const Gpu& gpu, bool fuse) {
  Recorder recorder;
  Program program(graph, {.gpu = gpu, .schedule = {.fuse = fuse}, .target = &recorder});
  const Recording recording(program, recorder, generate_inputs(graph, 0, Floats::kConstant), {});
  return recording.time_us(0, recording.launches().size());
}

Prediction predict(const Graph& graph, CallRecord call, const Gpu& gpu, bool fuse) {
  const DryTarget target;
  Program program(graph, {.executor = Executor::kEmulator, .gpu = gpu, .schedule = {.fuse = fuse}, .target = &target});
  DryCaller caller;
  call.dims.resize(graph.symbols()->dims().size());
  caller.run(program, call);
  double us = 0;
  for (const Step& step : program.schedule()->steps) us += step.kind == Step::Kind::kKernel ? step.predicted_us : 0;
  return {us, caller.peak_bytes()};
}

}  // namespace fuser
