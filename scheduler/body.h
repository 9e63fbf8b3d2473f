#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/index.h"
#include "scheduler/space.h"

namespace fuser {

using ValueId = int32_t;
constexpr ValueId kNoValue = -1;

// What a reduction keeps while it runs. codegen/prelude/reduce.cuh lays it out.
struct State {
  Op op = Op::kSum;  // kExp stands for the sum of exp(x - amax(x)), taken in one pass
  DType element = DType::kF32;
  bool long_positions = false;

  int words() const;
  // Whether it takes its elements several at a time.
  bool takes_batches() const { return op == Op::kExp || op == Op::kVar; }
};

// Memory that a kernel reads or writes.
struct Buffer {
  NodeId node;       // whose memory it is, or whose values it holds if it is scratch
  int scratch = -1;  // its number in the plan
  DType dtype;
  Extent span;
  bool partial = false;  // it holds unfinished states of the reduction `node`
  bool aligned = true;   // to 16 bytes
  bool read = false;
  bool written = false;
  State state;  // if it is partial
};

// One scalar of the computation that a kernel does for each point of its space.
struct Value {
  enum class Kind : uint8_t {
    kConstant,
    kHostScalar,  // the value of `node`, as an argument
    kIndex,       // `index`, as a number
    kCondition,   // `index` >= 0
    kLoad,        // from `buffer` at `index`, if `mask`
    kChecked,     // its operand, which must lie in [0, `index`) if `mask`
    kConvert,     // its operand, rounded or wrapped to `type`
    kOperation,
    kReduce,   // of its first operand; a second is the element's position for argmax and argmin, and else a factor
    kScan,     // of its operand, up to and with each element of the row
    kSegment,  // as kReduce, over a segment of the row
  };

  Kind kind;
  DType type;  // it is held in arithmetic_type(type)
  Op op = Op::kCopy;
  bool approximate = false;
  NodeId node = kNoNode;  // the operation that it is, or that it is made for
  absl::InlinedVector<ValueId, 3> operands;
  ValueId mask = kNoValue;
  Index index;
  int buffer = -1;
  Number constant;
  State state;
  // A reduction has its operands for this many elements at each point, and takes the last only if `mask`.
  int terms = 1;
  ValueId keeper = kNoValue;  // an earlier reduction whose state also has this one's result
  uint32_t reduced = 0;       // the variables that a reduction runs over
  uint32_t variables = 0;     // a bit for each variable that it depends on

  bool keeps_state() const { return kind == Kind::kReduce && keeper == kNoValue; }
  // On a GPU, each time that it is computed, or that a reduction takes in an element.
  int instructions() const;
};

struct Store {
  int buffer;
  Index index;
  absl::InlinedVector<ValueId, 1> values;  // of adjacent elements
  ValueId mask = kNoValue;
  AxisSet axes = 0;   // that its index runs over
  bool adds = false;  // atomically
};

// A value follows all that it depends on. The variables of the indices are at first the axes of a space.
struct Body {
  IndexAlgebra algebra;
  std::vector<Value> values;
  std::vector<Store> stores;
  std::vector<Buffer> buffers;
  // Of a scatter that keeps its order: its index, and the axes along which two points may write one element.
  ValueId destination = kNoValue;
  AxisSet ordered_axes = 0;
  Axes scanned;  // the axes that scans run along, in order

  // Those of its operands and its mask.
  uint32_t operand_variables(const Value& value) const;
  // Sets the value's `variables`.
  ValueId add(Value value);
  // A value for `mask` and `index` >= 0 together, or kNoValue where both always hold.
  ValueId restrict(ValueId mask, const Index& index);
  // The values that a value, a store or an index needs directly. A store's mask depends on its place alone.
  absl::InlinedVector<ValueId, 4> needs(const Value& value) const;
  absl::InlinedVector<ValueId, 4> needs(const Store& store) const;
  void append_needs(const Index& index, absl::InlinedVector<ValueId, 4>& found) const;
  // What memory moves for each of the elements at `address`: a whole sector, if data decides on each by itself.
  int bytes_moved(const Index& address, DType type) const;
};

// The latest of the `phases`, by value, of what a value or a store needs.
inline int latest_phase(const Body& body, std::span<const int> phases, const auto& user) {
  int latest = 0;
  for (ValueId needed : body.needs(user)) latest = std::max(latest, phases[needed]);
  return latest;
}

}  // namespace fuser
