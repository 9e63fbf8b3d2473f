#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ir/graph.h"

// Index arithmetic. There is no remainder: x % d is written x - d * (x // d), so the coordinates of a contiguous
// tensor add up to its flat index again by plain cancellation.

namespace fuser {

using AtomId = int32_t;

// constant + the sum of coefficient * atom.
struct Index {
  struct Term {
    AtomId atom;
    Extent coefficient;

    friend bool operator==(const Term&, const Term&) = default;
    template <class H>
    friend H AbslHashValue(H state, const Term& term) {
      return H::combine(std::move(state), term.atom, term.coefficient);
    }
  };

  Extent constant;
  absl::InlinedVector<Term, 3> terms;  // by atom, and none is zero

  Extent coefficient(AtomId atom) const;
  Index without(AtomId atom) const;

  friend bool operator==(const Index&, const Index&) = default;
  template <class H>
  friend H AbslHashValue(H state, const Index& index) {
    return H::combine(std::move(state), index.constant, index.terms);
  }
};

Index operator+(const Index& a, const Index& b);
Index operator+(Index index, Extent constant);
Index operator*(Index index, Extent factor);
inline Index operator-(const Index& a, const Index& b) { return a + b * -1; }

// An element of a tensor: an index for each dim.
using Position = absl::InlinedVector<Index, 3>;

Index dot(const Position& position, std::span<const Extent> strides);
// The position in a tensor of `shape` that broadcasts to `position`.
Position broadcast_position(const Position& position, std::span<const Extent> shape);

struct Interval {
  Extent low;
  Extent high;  // included
};

struct Atom {
  enum class Kind : uint8_t { kVariable, kData, kQuotient };
  Kind kind;
  int source = 0;  // the caller's number for a variable or for data
  Interval range;
  Index numerator;
  Extent divisor;
  uint32_t variables = 0;  // a bit for each variable that it depends on
};

// Owns the atoms of a set of indices, and simplifies with their ranges.
class IndexAlgebra {
 public:
  // Each of these is new, and lies in [0, extent).
  Index variable(int number, Extent extent);
  Index data(int source, Extent extent, uint32_t variables);

  // Rounds down. `divisor` is positive.
  Index divide(const Index& numerator, Extent divisor);
  // The position whose row-major index in `shape` is `flat`.
  Position unflatten(const Index& flat, std::span<const Extent> shape);
  // The position in a view's operand that the view reads for `position`.
  Position through_view(const Graph& graph, const Node& view, const Position& position);

  const Atom& operator[](AtomId id) const { return atoms_[id]; }
  AtomId size() const { return static_cast<AtomId>(atoms_.size()); }
  Interval range(const Index& index) const;
  uint32_t variables(const Index& index) const;

  // What an index of `source` is here. `atoms` must hold what its variables and data are, and learns its quotients.
  Index import(const IndexAlgebra& source, const Index& index, absl::flat_hash_map<AtomId, Index>& atoms);

 private:
  struct Division {
    Index quotient;
    Index rest;
  };

  Index add_atom(Atom atom);
  Division take_multiples(const Index& numerator, Extent divisor) const;

  std::vector<Atom> atoms_;
  absl::flat_hash_map<std::pair<Index, Extent>, AtomId> quotients_;
};

}  // namespace fuser
