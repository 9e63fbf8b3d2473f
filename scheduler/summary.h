#pragma once

#include <absl/container/inlined_vector.h>

#include <span>
#include <vector>

#include "scheduler/gpu.h"
#include "scheduler/schedule.h"
#include "scheduler/space.h"

namespace fuser {

// Past these, a kernel compiles slowly and runs out of registers.
constexpr int kMaxCode = 1400;
constexpr int kMaxTensors = 40;
constexpr int kMaxReductions = 16;

// A group's use of a value that it does not compute.
struct Read {
  NodeId node;    // never a view
  NodeId reader;  // one of the members that read it
  // Each point reads the one element that `axes` index, and each element is read. Only then can the value stay in a
  // register when its producer joins the group.
  bool aligned = false;
  Axes axes;  // if it is not aligned, those along which the element may change
  int64_t bytes = 0;
  int places = 1;          // the elements that a point reads
  bool is_counted = true;  // among the value's readers, which a read that is only proposed is not
};

// All that the scheduler needs to know about a group of nodes. Two of them merge without a look at the members.
struct Summary {
  Step::Kind kind;
  Device device;
  Space space;                         // only `writes` has a meaning outside a kernel
  absl::InlinedVector<Read, 2> reads;  // by node
  int operations = 1;
  int code = 0;          // instructions for one point, and at least 2 for each operation
  int passes = 0;        // as in Work
  int cat_parts = 0;     // that a point chooses among
  bool updates = false;  // one of its writes may be a store or a scatter
  bool masks = false;    // it wants some values at only some of its points
  int64_t written_bytes = 0;
  double instructions = 0;  // in all
  // Those that are left where a thread computes all the parts of a `cat`, and the axes that it then has all of.
  double unrolled_instructions = 0;
  AxisSet unrolled = 0;
  double predicted_us = 0;

  double least_instructions() const { return space.reductions.empty() ? unrolled_instructions : instructions; }
  void add_read(const Graph& graph, Read read);
  // Whether it has a reduction with a fixed place, and so could write that too.
  bool can_write(NodeId reduction) const;
  void write_reduction(const Graph& graph, NodeId node);
  const Read* find_read(NodeId node) const;
  const Anchor* find_write(NodeId node) const;
  int64_t read_bytes() const;
};

// An operation's share of a summary's `code`.
int code_of(Op op);

// The kind of step that a node runs in; nullopt for one that takes no work, or that is a `result`.
std::optional<Step::Kind> step_kind(const Graph& graph, NodeId node);

// The summary of one operation.
Summary summarize(const Graph& graph, NodeId node, const Gpu& gpu);
// Works out a kernel's reads again, after its members or its writes have changed. `members` is sorted, and loses the
// nodes that are no longer needed.
void resummarize(const Graph& graph, std::vector<NodeId>& members, const Gpu& gpu, Summary& summary);
// Likewise, but it gives up early and returns false where the code comes to more than kMaxCode.
bool resummarize_if_small(const Graph& graph, std::vector<NodeId>& members, const Gpu& gpu, Summary& summary);

// How often a kernel computes a value that changes along `axes`.
double times_computed(const Graph& graph, const Space& space, AxisSet axes);

double predict_us(const Graph& graph, const Summary& summary, const Gpu& gpu);

}  // namespace fuser
