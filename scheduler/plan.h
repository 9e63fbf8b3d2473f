#pragma once

#include <span>
#include <vector>

#include "scheduler/body.h"
#include "scheduler/mapping.h"
#include "scheduler/numerics.h"

namespace fuser {

// The variables of a stage's indices, each of which is also that atom: a vector's number, and a lane in the vector.
enum StageVariable : uint8_t { kRow, kRowLane, kColumn, kColumnLane };
constexpr uint32_t kRowLaneBit = 1U << kRowLane;
constexpr uint32_t kColumnLaneBit = 1U << kColumnLane;
constexpr uint32_t kRowBits = (1U << kRow) | kRowLaneBit;
constexpr uint32_t kColumnBits = (1U << kColumn) | kColumnLaneBit;

// What depends on a lane also depends on which vector that is in.
constexpr uint32_t with_vectors(uint32_t variables) {
  return variables | (variables & (kRowLaneBit | kColumnLaneBit)) >> 1;
}

// How a thread carries out a load or a store.
struct Access {
  uint32_t lanes = 0;    // the lane variables that one vector covers; without any, each lane is accessed by itself
  int elements = 1;      // of the vector
  int width = 1;         // elements in one instruction
  Index start;           // of the vector
  Index offset;          // of a lane in the vector
  bool staged = false;   // a load that goes through shared memory
  bool shifted = false;  // a load of a vector that starts anywhere, from the aligned words around it
  bool tiled = false;    // an element of the block's flat tile
  // A load of the aligned words that hold its lanes, in whatever order. A mask that differs by lane does not stop it.
  bool windowed = false;
};

struct StageStore : Store {
  Access access;
  bool once_per_row = false;  // it has no column axis
  int phase = 0;
};

// A reduction that a later launch finishes. Each block writes its state at (its part, the reduction's index).
struct Partial {
  ValueId value;
  int buffer;
  Extent states;            // in one part
  bool in_vectors = false;  // those of a thread's lanes are adjacent, and aligned to 16 bytes
};

// One launch's share of a kernel. The code generator prints it and decides nothing.
struct Stage {
  Body body;  // its stores are in `stores`
  Work work;
  Mapping mapping;
  Index column;  // the number of a lane's column; in a peeled row, lanes before its start have a negative one
  bool ragged_rows = false;  // a vector may be only partly inside the matrix
  bool ragged_columns = false;
  bool wide = false;          // indices need 64 bits
  std::vector<Access> loads;  // by value
  std::vector<int> phases;    // by value: the number of rounds of reductions along the row that it waits for
  std::vector<StageStore> stores;
  std::vector<Partial> partials;
  int crew_buffer = -1;  // where the blocks meet, if that is in the grid
};

// A launch takes 32,764 bytes of arguments.
constexpr int kMaxArgumentWords = 4090;

// The launches of one group of nodes.
struct Plan {
  std::vector<Stage> stages;
  std::vector<Extent> scratch_bytes;
  int64_t bytes = 0;
  bool in_pieces = false;  // the stages share out one launch's points. Otherwise each is a launch.

  int launches() const { return in_pieces ? 1 : static_cast<int>(stages.size()); }
  // With a launch for each stage.
  double us(const Gpu& gpu) const;
  std::span<const Stage> in_launch(int number) const {
    if (number >= launches()) return {};
    return in_pieces ? std::span(stages) : std::span(stages).subspan(number, 1);
  }
  // A bound on the arguments of any of its launches.
  int argument_words() const;
};

struct PlanContext {
  const Graph& graph;
  const Gpu& gpu;
  std::span<const Numerics> numerics;
  std::span<const NodeId> misaligned;
  bool may_pack = true;  // as in Work
};

// Plans any group that `can_fuse` accepts. `members` is sorted.
Plan make_plan(const PlanContext& context, std::span<const NodeId> members, const Space& space);

}  // namespace fuser
