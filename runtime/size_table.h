#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "ir/extent.h"

namespace fuser {

// Every size, stride and count that a call needs, in one array, with the arithmetic that fills it in for new dims.
class SizeTable {
 public:
  // Returns the position of the first.
  int add(std::span<const Extent> extents);
  int add(Extent extent) { return add({&extent, 1}); }
  // Takes over the dims and the guards. Nothing may be added later.
  void finish(const Symbols& symbols);

  // The array for these dims, which is kept in `storage` unless it is constant. Empty if a guard fails.
  std::span<const int64_t> evaluate(std::span<const int64_t> dims, std::vector<int64_t>& storage) const;
  // The first guard that fails, as text; empty if none does.
  std::string failed_guard(std::span<const int64_t> dims) const;

 private:
  // array[target] = array[left] OP array[right]
  struct Operation {
    enum class Kind : uint8_t { kAdd, kMultiply, kDivide };
    Kind kind;
    int target;
    int left;
    int right;
  };
  struct Check {
    size_t operations;  // those that must be done before it
    int position;
    Guard guard;
  };

  int append(int64_t value);
  int operate(Operation::Kind kind, int left, int right);
  int position_of(Extent extent);
  int position_of_factor(const Symbols& symbols, int factor);
  // False on an overflow.
  bool compute(size_t first, size_t end, std::vector<int64_t>& array) const;
  // Fills in the array for as long as the guards hold, and returns the number of those that do.
  size_t check(std::span<const int64_t> dims, std::vector<int64_t>& array) const;

  std::vector<int64_t> initial_ = {0};
  std::vector<std::pair<int, Extent>> wanted_;
  std::vector<std::pair<int, int>> copies_;  // to, from
  std::vector<Operation> operations_;
  std::vector<Check> checks_;
  std::vector<Symbols::Dim> dims_;
  int first_dim_ = 0;
  bool is_constant_ = true;
  absl::flat_hash_map<Extent, int> positions_;
  absl::flat_hash_map<int, int> factors_;
};

}  // namespace fuser
