#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "scheduler/stage.h"

namespace fuser {

// Rewrites indices from the axes of a space to the vectors and lanes of an arrangement. It goes by way of whole row
// and column numbers, whose exact ranges simplify what the ranges of vectors, which overhang, would not.
class LaneBinder {
 public:
  LaneBinder(const IndexAlgebra& source, const Space& space, const Arrangement& arrangement);

  Index operator()(const Index& index);
  // Must come before any index that uses the data `atom`.
  void bind_data(AtomId atom, uint32_t variables);

  IndexAlgebra& algebra() { return lanes_; }
  const Index& column() const { return column_; }

 private:
  const IndexAlgebra& source_;
  IndexAlgebra matrix_;
  IndexAlgebra lanes_;
  absl::flat_hash_map<AtomId, Index> to_matrix_;
  absl::flat_hash_map<AtomId, Index> to_lanes_;
  Index column_;
};

// The widest vector access for `address`. `mask` has the variables of the condition that it is under.
Access plan_access(const IndexAlgebra& algebra, const Work& work, const Buffer& buffer, const Index& address,
                   uint32_t mask);
// Likewise for `count` adjacent elements at each point. The `offset` is that of the first.
Access plan_store(const IndexAlgebra& algebra, const Work& work, const Buffer& buffer, const Index& address,
                  uint32_t mask, int count);
// Likewise, or else windowed or shifted, for elements that are near each other and would be loaded one by one.
Access plan_load(const IndexAlgebra& algebra, const Work& work, const Buffer& buffer, const Index& address,
                 uint32_t mask);
// A load of the aligned word that holds the one element at `address`, if it has a fixed place in a word.
std::optional<Access> plan_word(const Buffer& buffer, const Index& address);

}  // namespace fuser
