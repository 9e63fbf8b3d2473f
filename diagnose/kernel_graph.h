#pragma once

#include <span>
#include <vector>

#include "runtime/call_record.h"
#include "scheduler/schedule.h"

namespace fuser {

// One step of a schedule as a graph of its own, with the same names, locations and layouts.
struct KernelGraph {
  Graph graph;
  std::vector<NodeId> nodes;  // these three are nodes of the schedule's graph
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
};

// An input that stands for a node, with its name, type and strides.
Node as_input(const Node& node);

// Of a kernel whose `memory_of` is known, with `dims` as the dims' present values.
KernelGraph kernel_graph(const Schedule& schedule, const Step& step, std::span<const int64_t> dims,
                         std::span<const NodeId> memory);
// Of a kernel or of work on the host.
KernelGraph kernel_graph(const Schedule& schedule, const Step& step, std::span<const int64_t> dims);

// What a kernel was given in a call of its program. `kernel` is at that call's dims.
CallRecord kernel_call(const Schedule& schedule, const KernelGraph& kernel, const CallRecord& call);

}  // namespace fuser
