#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fuser {

class Symbols;

// A polynomial over the factors of a `Symbols`, in normal form. Equal polynomials are one object.
struct Formula {
  using Monomial = std::vector<int>;  // sorted factor numbers
  using Terms = absl::btree_map<Monomial, int64_t>;
  Symbols* symbols;
  int number;
  Terms terms;
};

// A size, stride or offset: a constant, or a formula over dims together with its value for the call being compiled.
//
// The compiler takes its decisions from that value. A decision that the generated code relies on goes through one of
// the functions below, which record it as a guard; later calls reuse the code for as long as the guards hold.
class Extent {
 public:
  constexpr Extent(int64_t value = 0) : hint_(value) {}  // NOLINT(google-explicit-constructor)
  Extent(int64_t hint, const Formula* formula) : hint_(hint), formula_(formula) {}

  // The present value. It records no guard, so it may steer speed and never correctness.
  int64_t hint() const { return hint_; }
  const Formula* formula() const { return formula_; }
  bool is_constant() const { return formula_ == nullptr; }
  std::string text() const;

  // Whether two extents are the same for all dims.
  friend bool operator==(Extent a, Extent b) = default;
  template <class H>
  friend H AbslHashValue(H state, Extent extent) {
    return H::combine(std::move(state), extent.hint_, extent.formula_);
  }

 private:
  int64_t hint_;
  const Formula* formula_ = nullptr;
};

using Extents = absl::InlinedVector<Extent, 4>;

// Arithmetic throws InputError on overflow.
Extent operator+(Extent a, Extent b);
Extent operator*(Extent a, Extent b);
inline Extent operator-(Extent a) { return a * -1; }
inline Extent operator-(Extent a, Extent b) { return a + -b; }
Extent floor_div(Extent a, Extent b);
inline Extent ceil_div(Extent a, Extent b) { return floor_div(a + b - 1, b); }
// The quotient, if `b` divides `a` for all dims.
std::optional<Extent> exact_div(Extent a, Extent b);
Extent product(std::span<const Extent> extents);

// These decide, and guard either answer.
bool equal(Extent a, Extent b);
bool less(Extent a, Extent b);
inline Extent min(Extent a, Extent b) { return less(b, a) ? b : a; }
inline Extent max(Extent a, Extent b) { return less(a, b) ? b : a; }

// These guard only a yes, for optimizations whose absence is always right.
bool assume_equal(Extent a, Extent b);
bool assume_at_most(Extent a, Extent b);
bool assume_multiple(Extent a, int64_t divisor);

struct Guard {
  enum class Test : uint8_t { kZero, kNotZero, kNotNegative };
  Extent extent;
  Test test;

  bool holds(int64_t value) const;
  std::string text() const;
};

// The dims of one graph, the formulas over them, and the guards taken so far.
class Symbols {
 public:
  // A dim, or else the quotient `numerator // divisor`.
  struct Factor {
    int dim = -1;
    Extent numerator;
    Extent divisor;
  };
  struct Dim {
    std::string name;
    Extent extent;
  };

  Symbols() = default;
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  // A dim that is not `symbolic` is a named constant.
  Extent declare(std::string name, int64_t value, bool symbolic);
  const std::vector<Dim>& dims() const { return dims_; }
  const std::vector<Factor>& factors() const { return factors_; }
  const std::vector<Guard>& guards() const { return guards_; }

  Extent intern(Formula::Terms terms, int64_t hint);
  Extent quotient(Extent numerator, Extent divisor, int64_t hint);
  void guard(Extent extent, Guard::Test test);

 private:
  Extent factor_extent(int factor, int64_t hint);

  std::vector<Dim> dims_;
  std::vector<Factor> factors_;
  std::deque<Formula> formulas_;
  absl::btree_map<Formula::Terms, const Formula*> interned_;
  std::vector<Guard> guards_;
  absl::flat_hash_set<std::pair<const Formula*, Guard::Test>> guarded_;
};

// `extent`, with each of its dims replaced by the entry of `dims` at that dim's position.
Extent substitute(Extent extent, std::span<const Extent> dims);

}  // namespace fuser
