#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <string>
#include <vector>

#include "codegen/draft.h"
#include "scheduler/plan.h"

namespace fuser {

// The C++ type that holds an element in memory, and the one that holds it in a register.
std::string_view memory_type(DType type);
std::string_view register_type(DType type);

// Prints a stage's values and indices as straight-line code, each once in a scope. The code around it defines `row`,
// `row_lane`, `column` and `column_lane`, and declares the loads and the reductions.
class ValuePrinter {
 public:
  ValuePrinter(const Graph& graph, const Stage& stage, Draft& draft);

  // A braced block, with the values defined in it.
  void open(std::string_view head);
  void close(std::string_view tail = "");

  // Defines a value and all that it needs, unless they are known, and returns its text.
  std::string value(ValueId id);
  std::string index(const Index& index);
  void define(ValueId id, std::string text);
  // From the state at `subscript`, once that is complete.
  std::string reduction_result(ValueId id, std::string_view subscript);
  bool is_known(ValueId id) const { return known_.contains(id); }
  // In order, the unknown values that `roots` need, with themselves.
  std::vector<ValueId> unknown(std::span<const ValueId> roots) const;

  std::string name(ValueId id, std::string_view role = "v");
  std::string pointer(int buffer);
  // A size that may differ between packed bodies.
  std::string size(const std::string& name, Extent extent, std::string_view type = "Index");
  static std::string state_type(const State& state);
  // That the lane is inside the matrix, as far as `variables` matter. Each condition starts with " && ".
  std::string inside(uint32_t variables);
  // Whether `row_ok` and `column_ok` exist.
  bool checks_rows = true;
  bool checks_columns = true;
  bool checks_lanes = false;  // a vector may be only partly inside its row
  // Threads past the last row then load the first one. Loads without a condition take fewer registers.
  bool repeats_first_row() const;

 private:
  void remember(int key, std::string text);
  std::string atom(AtomId id);
  std::string number(Extent extent);
  std::string constant(ValueId id);
  static std::string conversion(const std::string& operand, DType from, DType to);
  std::string operation(const Value& value);
  std::string expression(ValueId id);

  const Graph& graph_;
  const Stage& stage_;
  const Body& body_;
  Draft& draft_;
  absl::flat_hash_map<int, std::string> known_;  // values by their ids, and atoms by the complements of theirs
  std::vector<std::vector<int>> scopes_{1};
  absl::flat_hash_map<const Formula*, int> formulas_;
};

// The conditions of `inside`, as an expression or as a last argument.
std::string as_condition(const std::string& conditions);
std::string as_argument(const std::string& conditions);

}  // namespace fuser
