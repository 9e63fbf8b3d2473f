#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "diagnose/compare.h"
#include "diagnose/kernel_graph.h"
#include "runtime/program.h"

// Validation of each kernel as it runs.

namespace fuser {

// A kernel failed the built-in check. The message names it, and gives the command that repeats it.
class CheckError : public std::runtime_error {
 public:
  CheckError(const std::string& message, bool wrong) : std::runtime_error(message), is_wrong(wrong) {}

  bool is_wrong;  // or else it made a NaN or an infinity, as its operations would
};

// Copies on the host, of a kernel's outputs and then of the inputs that it stores into.
struct KernelResults {
  std::vector<Tensor> fused;
  std::vector<Tensor> unfused;
  std::string graph_text;
  Device device;  // whose memory the kernel used: the host under the emulator
};

using ComparisonCallback = std::function<void(const KernelResults&)>;

// For every program with a Validator, from its next call on. Without `run_fallback`, nothing unfused runs and
// `unfused` is empty. An empty callback clears it.
void set_comparison_callback(ComparisonCallback callback, bool run_fallback = true);

enum class Check : uint8_t {
  kOff,
  kWrong,   // a wrong kernel is a CheckError, and the first NaN or infinity from finite inputs is a warning
  kFinite,  // both are errors
};

// FUSER_CHECK, which is 0, 1 or "finite". Throws InputError for anything else.
Check check_from_environment();

struct ValidatorOptions {
  Executor executor;
  Check check = check_from_environment();
  std::function<void(const std::string&)> warn;  // standard error by default
  bool saves = true;                             // a reproduction of each finding
  // A kernel with more elements than this, counted over its operations, is first screened on its own executor.
  int64_t most_unscreened = executor == Executor::kCuda ? int64_t{1} << 22 : INT64_MAX;
};

// The watcher of one program.
class Validator : public KernelWatcher {
 public:
  explicit Validator(ValidatorOptions options) : options_(std::move(options)) {}

  bool is_watching() const override;
  void watch(const KernelRun& run) override;
  // Saves the kernel as a graph file, without any tensor's contents.
  std::string explain_failure(const Schedule& schedule, const Step& step, const CallRecord& call) override;

 private:
  struct Twins;
  class Copies;

  std::shared_ptr<Twins> twins_of(const KernelRun& run, const Graph& graph);
  void check(const KernelRun& run, const KernelGraph& kernel, Copies& copies);

  const ValidatorOptions options_;
  std::atomic<bool> has_warned_ = false;
  std::mutex mutex_;
  std::map<const Step*, std::shared_ptr<Twins>> twins_;
};

}  // namespace fuser
