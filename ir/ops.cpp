#include "ir/ops.h"

#include <absl/container/flat_hash_map.h>

#include <array>

namespace fuser {
namespace {

#define FUSER_POINTWISE(id, name, operands, rule, cost, floats, integers)                        \
  OpInfo{Op::id,         name, operands, OpKind::kPointwise, Op::id == Op::kCast ? "dtype" : "", \
         TypeRule::rule, cost, #floats,  #integers},
#define FUSER_STRUCTURAL(id, name, operands, kind, attributes) OpInfo{Op::id, name, operands, OpKind::kind, attributes},
constexpr std::array kOps = {FUSER_POINTWISE_OPS(FUSER_POINTWISE) FUSER_STRUCTURAL_OPS(FUSER_STRUCTURAL)};
#undef FUSER_POINTWISE
#undef FUSER_STRUCTURAL

}  // namespace

std::span<const OpInfo> all_ops() { return kOps; }

std::optional<Op> find_op(std::string_view name) {
  static const auto by_name = [] {
    absl::flat_hash_map<std::string_view, Op> map;
    for (const OpInfo& row : kOps) {
      if (row.op != Op::kLiteral) map.emplace(row.name, row.op);
    }
    return map;
  }();
  const auto found = by_name.find(name);
  if (found == by_name.end()) return std::nullopt;
  return found->second;
}

}  // namespace fuser
