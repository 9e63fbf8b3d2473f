#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/simplify.h"
#include "scheduler/gpu.h"
#include "scheduler/reasons.h"

namespace fuser {

struct Plan;

// One unit of a call's work.
struct Step {
  enum class Kind : uint8_t {
    kKernel,    // generated, on a GPU
    kHost,      // evaluated on the host, copies from a GPU included
    kTransfer,  // a copy to a GPU
    kLibrary,   // an `extern` node, followed by its `result` nodes
  };

  Kind kind;
  std::string name;
  Device device;
  std::vector<NodeId> nodes;  // in the graph's order; a recomputed node is in several steps
  int64_t bytes = 0;          // read from and written to memory
  double predicted_us = 0;
  std::vector<std::shared_ptr<const Plan>> plans;  // of a kernel: several when independent ones are packed

  int launches() const;
  // Whether users see it among the kernels.
  bool is_listed() const { return kind == Kind::kKernel || kind == Kind::kHost; }
};

// A value, or an order of a read and a store, that crosses from one step to another.
struct Boundary {
  NodeId producer;
  NodeId consumer;
  Rejection rejection;
  double cost_us;
  int64_t bytes;  // of the value; 0 for an order

  // The user's "FILE:LINE", or nothing.
  std::string location(const Graph& graph) const;
};

struct Round {
  int before;
  int after;
};

struct ScheduleOptions {
  bool fuse = true;                    // without it, each operation is a step
  std::vector<int> misaligned_inputs;  // the positions of inputs that do not start on a multiple of 16 bytes
  int rounds = 10;                     // at most; the last two are for packing
  bool force = false;                  // legal merges are made whatever they cost
};

struct Schedule {
  Graph graph;  // simplified; the ids here are its nodes
  Gpu gpu;
  ScheduleOptions options;
  std::vector<Removal> removals;  // by simplification
  int nodes = 0;                  // before the first round: operations other than inputs, literals and views
  double pass_us = 0;
  int64_t peak_bytes = 0;  // the most GPU memory that intermediates and outputs take at once
  std::vector<Round> rounds;
  std::vector<Step> steps;           // in the order in which they run
  std::vector<Boundary> boundaries;  // the costliest first
};

// Simplifies a specialized graph, fuses it in rounds and plans each kernel. Writes the `fusion`, `schedule` and `ir`
// logs. The result depends on nothing but the arguments.
Schedule make_schedule(const Graph& graph, const Gpu& gpu, const ScheduleOptions& options = {});

// The kernels, then the boundaries and a count for each reason.
std::string schedule_text(const Schedule& schedule);
// A screenful, whatever the graph's size: the longest kernels, and each reason with its costliest boundaries.
std::string schedule_summary(const Schedule& schedule);
int count_gpu_kernels(const Schedule& schedule);
// One line, without its hint.
std::string boundary_text(const Graph& graph, const Boundary& boundary);
std::vector<std::string> names_of(const Graph& graph, const std::vector<NodeId>& nodes);
// For a profiler: a step's name, and the names of as many of its values as fit on a line.
std::string step_label(const Graph& graph, const Step& step);
// The object of docs/command-line.md.
std::string schedule_json(const Schedule& schedule);

}  // namespace fuser
