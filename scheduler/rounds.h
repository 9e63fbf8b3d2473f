#pragma once

#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "scheduler/packing.h"

namespace fuser {

// How two groups came to share a kernel.
enum class Joining : uint8_t {
  kMerged,
  kRecomputed,  // the second computes a value of the first again
  kPacked,      // they are independent, and share a launch
};

std::string_view name_of(Joining how);

// Hears of each decision as it is taken. The fusion log is one observer, and `why` has another.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void round_started(int /*round*/, int /*nodes*/) {}
  virtual void rejected(std::span<const Refusal> /*refusals*/) {}
  // Once in each round, the best first.
  virtual void listed(std::span<const Pair> /*candidates*/) {}
  // After the groups have changed. The pair has the groups as they were just before.
  virtual void joined(Joining /*how*/, const Pair& /*pair*/) {}
  virtual void round_ended(Round /*counts*/) {}
  virtual void completed() {}
};

struct FusionResult {
  int nodes;
  std::vector<Round> rounds;
  Packing packing;
  Plans plans;
  std::vector<Refusal> refusals;  // of every pair that is still apart at the end, in the order of their second groups
};

// Fuses the groups in rounds. A round merges what it can; if nothing, it recomputes values in their readers; if
// nothing, it packs. The round after that repeats what still stands between the steps. `observer` may be null.
FusionResult run_rounds(Groups& groups, const ScheduleOptions& options, Observer* observer);

// `can_fuse`, for two groups of which `first` is the earlier, with the check for a cycle. With `force`, no pair is
// unprofitable.
std::variant<Fusion, Rejection> evaluate(Groups& groups, GroupId first, GroupId second, bool force);

// Whether a kernel's read makes it a candidate for fusion with the tensor's other readers.
bool pairs_readers(const Graph& graph, const Summary& summary, const Read& read);

}  // namespace fuser
