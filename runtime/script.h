#pragma once

#include <variant>
#include <vector>

#include "runtime/size_table.h"
#include "runtime/target.h"

namespace fuser {

// A tensor in a slot's memory. Its sizes, its strides and its offset follow one another in the size table.
struct Place {
  int slot;
  DType dtype;
  Device device;
  int rank;
  int table;
  bool whole;
};

struct Allocate {
  Place place;
  std::vector<int> donors;  // slots to offer to Caller::allocate_over; other results of the kernel may list them too
};

struct Release {
  int slot;
};

// The argument block starts as a part of the size table, and then gets its pointers and its host scalars.
struct Launch {
  const Function* function;
  int blocks;  // in the size table
  int arguments;
  int words;
  std::vector<std::pair<int, int>> pointers;  // a word, and a slot
  struct Scalar {
    int word;
    NodeId node;
    Place place;
  };
  std::vector<Scalar> scalars;
};

struct RunKernel {
  size_t step;
  std::string label;
  std::vector<NodeId> memory;
  std::vector<Launch> launches;
};

// On the host, by the reference evaluator.
struct Evaluate {
  NodeId node;
  std::vector<Place> operands;
  Place result;
};

struct Transfer {
  Place from;
  Place to;
};

struct CallLibrary {
  NodeId node;
  std::vector<Place> operands;
  std::vector<Place> results;
  std::vector<int> indices;
};

using Instruction = std::variant<Allocate, Release, RunKernel, Evaluate, Transfer, CallLibrary>;

// Memory that starts `offset` bytes into a slot.
struct Home {
  int slot = -1;
  Extent offset;
};

// All that a call does, worked out ahead.
struct Script {
  SizeTable table;
  std::vector<Place> inputs;
  std::vector<Instruction> instructions;
  std::vector<Place> outputs;
  int slots = 0;
  std::vector<int> scalar_slots;  // host scalars that no one else sees, which need no allocation
  bool has_host_work = false;     // of a kind that a CUDA graph would not repeat
  std::vector<Device> gpus;
  std::vector<Home> homes;  // by node
  Functions functions;
};

// The nodes whose memory a kernel reads or writes, in order.
std::vector<NodeId> memory_of(const Graph& graph, const KernelSource& kernel);

// Generates and loads a schedule's kernels for `target`. Without a target, each operation is evaluated by itself.
Script write_script(const Schedule& schedule, const Target* target);

}  // namespace fuser
