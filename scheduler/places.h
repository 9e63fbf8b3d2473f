#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

#include <optional>

#include "scheduler/body.h"

namespace fuser {

// An element of a tensor, and the condition under which it is wanted. Equal places are one object.
using Place = const std::pair<Position, ValueId>*;

// The places at which a body asks for elements. It adds their masks to the body.
class Places {
 public:
  explicit Places(Body& body) : body_(body) {}

  Place at(Position position, ValueId mask);
  // The condition that `index` lies in [0, extent), with `mask`; nullopt if it never does.
  std::optional<ValueId> within(ValueId mask, const Index& index, Extent extent);
  // Under the mask that keeps `index` in [0, extent), a variable of that range stands for it. Reshapes then cancel.
  Index stand_in(const Index& index, Extent extent);
  // Without stand-ins.
  Index resolved(const Index& index);
  Place resolved(Place where);
  // The same element of a tensor, under only the mask that keeps it inside; null if it never is.
  Place inside(Place where, const Extents& shape);
  // In a space with the axes `all`. A mask that an element does not need would tie it to the mask's variables.
  bool needs_mask(Place where, const Extents& shape, AxisSet all) const;

 private:
  bool stays_within(const Index& index, Extent extent) const;
  ValueId restrict(ValueId mask, const Index& index);
  double share_of(ValueId mask) const;

  Body& body_;
  absl::node_hash_map<std::pair<Position, ValueId>, bool> places_;
  absl::flat_hash_map<std::pair<ValueId, Index>, ValueId> masks_;
  absl::flat_hash_map<ValueId, double> shares_;  // of the points, at which each mask holds
  absl::flat_hash_map<std::pair<Index, Extent>, Index> stand_ins_;
  absl::flat_hash_map<AtomId, Index> meanings_;  // of the stand-ins
};

}  // namespace fuser
