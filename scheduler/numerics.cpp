#include "scheduler/numerics.h"

namespace fuser {
namespace {

// Whether a small change in an operand can make a large one in the result.
bool jumps(const Node& node) {
  switch (node.op) {
    case Op::kSign:
    case Op::kPow:
    case Op::kFmod:
    case Op::kRemainder:
    case Op::kTruncDivide:
    case Op::kFloorDivide:
    case Op::kFloor:
    case Op::kCeil:
    case Op::kTrunc:
    case Op::kRound:
      return true;
    default:
      return !is_float(node.type.dtype);
  }
}

// An angle of many turns has few digits left for its place in the last.
bool is_periodic(const Node& node) { return node.op == Op::kSin || node.op == Op::kCos || node.op == Op::kTan; }

struct Uses {
  int count = 0;
  bool wants_rounding = false;
  bool wants_precision = false;
  bool in_sum = false;
};

}  // namespace

std::vector<Numerics> decide_numerics(const Graph& graph, const std::vector<bool>& in_memory) {
  std::vector<Numerics> numerics(graph.size());
  std::vector<Uses> uses(graph.size());
  for (NodeId id : graph.outputs()) uses[id].wants_precision = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const Uses& own = uses[id];
    const bool narrow = is_narrow_float(node.type.dtype);
    const bool rounded = narrow && (in_memory[id] || own.wants_rounding || node.op == Op::kCast);
    const bool approximate = narrow || (node.type.dtype == DType::kF32 && !own.wants_precision);
    const bool contracted = node.op == Op::kMul && own.count == 1 && own.in_sum && !in_memory[id] && !rounded;
    // The short form of a power loses digits with the size of its exponent, which only its own rounding hides.
    numerics[id] = {rounded, approximate && (narrow || node.op != Op::kPow), contracted};

    const bool moves = node.kind() == OpKind::kView || node.kind() == OpKind::kIndexing || node.op == Op::kCopy;
    const bool leaves = node.op == Op::kStore || node.kind() == OpKind::kLibrary || node.kind() == OpKind::kScatter;
    for (NodeId operand : node.operands) {
      Uses& use = uses[operand];
      const bool same_type = graph[operand].type.dtype == node.type.dtype;
      ++use.count;
      use.wants_rounding |= !same_type || leaves || jumps(node) || node.op == Op::kCast || (moves && rounded);
      use.wants_precision |= leaves || jumps(node) || is_periodic(node) || !approximate;
      const bool adds = node.op == Op::kAdd || node.op == Op::kSub || node.op == Op::kSum || node.op == Op::kMean;
      use.in_sum = adds && same_type && is_float(node.type.dtype);
    }
  }
  return numerics;
}

}  // namespace fuser
