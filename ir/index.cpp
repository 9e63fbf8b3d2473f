#include "ir/index.h"

#include <algorithm>
#include <numeric>

#include "ir/inference.h"

namespace fuser {
namespace {

// A guard on divisibility is worth taking for a vector's width; by a larger number it would be an accident.
constexpr int64_t kLargestGuardedDivisor = 16;

std::optional<Extent> divided(Extent value, Extent divisor) {
  if (const auto exact = exact_div(value, divisor)) return exact;
  const bool small = divisor.is_constant() && divisor.hint() <= kLargestGuardedDivisor;
  if (small && assume_multiple(value, divisor.hint())) return floor_div(value, divisor);
  return std::nullopt;
}

}  // namespace

Extent Index::coefficient(AtomId atom) const {
  const auto* term = std::ranges::find(terms, atom, &Term::atom);
  return term == terms.end() ? 0 : term->coefficient;
}

Index Index::without(AtomId atom) const { return *this - Index{0, {{atom, coefficient(atom)}}}; }

Index operator+(const Index& a, const Index& b) {
  Index sum{a.constant + b.constant};
  const auto* left = a.terms.begin();
  const auto* right = b.terms.begin();
  while (left != a.terms.end() || right != b.terms.end()) {
    Index::Term term;
    if (right == b.terms.end() || (left != a.terms.end() && left->atom < right->atom)) {
      term = *left++;
    } else if (left == a.terms.end() || right->atom < left->atom) {
      term = *right++;
    } else {
      term = {left->atom, left->coefficient + right->coefficient};
      ++left, ++right;
    }
    if (term.coefficient != 0) sum.terms.push_back(term);
  }
  return sum;
}

Index operator+(Index index, Extent constant) {
  index.constant = index.constant + constant;
  return index;
}

Index operator*(Index index, Extent factor) {
  if (factor == 0) return {};
  index.constant = index.constant * factor;
  for (Index::Term& term : index.terms) term.coefficient = term.coefficient * factor;
  return index;
}

Index dot(const Position& position, std::span<const Extent> strides) {
  Index sum;
  for (size_t dim = 0; dim < position.size(); ++dim) sum = sum + position[dim] * strides[dim];
  return sum;
}

Index IndexAlgebra::add_atom(Atom atom) {
  atoms_.push_back(std::move(atom));
  return {0, {{static_cast<AtomId>(atoms_.size()) - 1, 1}}};
}

Index IndexAlgebra::variable(int number, Extent extent) {
  return add_atom(
      {.kind = Atom::Kind::kVariable, .source = number, .range = {0, extent - 1}, .variables = 1U << number});
}

Index IndexAlgebra::data(int source, Extent extent, uint32_t variables) {
  return add_atom({.kind = Atom::Kind::kData, .source = source, .range = {0, extent - 1}, .variables = variables});
}

Interval IndexAlgebra::range(const Index& index) const {
  Interval sum{index.constant, index.constant};
  for (const auto& [atom, coefficient] : index.terms) {
    Interval range = atoms_[atom].range;
    if (less(coefficient, 0)) std::swap(range.low, range.high);
    sum = {sum.low + range.low * coefficient, sum.high + range.high * coefficient};
  }
  return sum;
}

uint32_t IndexAlgebra::variables(const Index& index) const {
  uint32_t mask = 0;
  for (const Index::Term& term : index.terms) mask |= atoms_[term.atom].variables;
  return mask;
}

IndexAlgebra::Division IndexAlgebra::take_multiples(const Index& numerator, Extent divisor) const {
  Division division;
  for (const Index::Term& term : numerator.terms) {
    const auto multiple = divided(term.coefficient, divisor);
    (multiple ? division.quotient : division.rest).terms.push_back({term.atom, multiple.value_or(term.coefficient)});
  }
  const bool constants = numerator.constant.is_constant() && divisor.is_constant();
  const auto whole = constants ? floor_div(numerator.constant, divisor) : divided(numerator.constant, divisor);
  division.quotient.constant = whole.value_or(0);
  if (!whole || constants) division.rest.constant = numerator.constant - division.quotient.constant * divisor;

  const auto [low, high] = range(division.rest);
  const Extent only = floor_div(low.hint(), divisor.hint());
  if (only == floor_div(high.hint(), divisor.hint())) {
    assume_at_most(only * divisor, low);
    assume_at_most(high + 1, (only + 1) * divisor);
    return {division.quotient + only, {}};
  }
  return division;
}

Index IndexAlgebra::divide(const Index& numerator, Extent divisor) {
  if (divisor == 1) return numerator;
  const auto [whole, rest] = take_multiples(numerator, divisor);
  if (rest.terms.empty()) return whole;

  // (8 * a + b) // 64 is a // 8 when b is below 8.
  for (const auto& [atom, coefficient] : rest.terms) {
    const bool constants = coefficient.is_constant() && divisor.is_constant();
    const Extent factor = constants ? Extent(std::gcd(coefficient.hint(), divisor.hint())) : coefficient;
    const auto cofactor = factor.hint() > 1 ? divided(divisor, factor) : std::nullopt;
    if (!cofactor) continue;
    const Division inner = take_multiples(rest, factor);
    if (inner.rest.terms.empty()) return whole + divide(inner.quotient, *cofactor);
  }
  if (rest.terms.size() == 1 && rest.terms[0].coefficient == 1 &&
      (*this)[rest.terms[0].atom].kind == Atom::Kind::kQuotient) {
    const Atom inner = atoms_[rest.terms[0].atom];
    return whole + divide(inner.numerator + rest.constant * inner.divisor, inner.divisor * divisor);
  }

  const auto [known, is_new] = quotients_.try_emplace(std::pair(rest, divisor), static_cast<AtomId>(atoms_.size()));
  if (!is_new) return whole + Index{0, {{known->second, 1}}};
  const auto [low, high] = range(rest);
  // (n * d - 1) // d is n - 1, which formulas do not see by themselves.
  const auto count = exact_div(high + 1, divisor);
  return whole + add_atom({.kind = Atom::Kind::kQuotient,
                           .range = {floor_div(low, divisor), count ? *count - 1 : floor_div(high, divisor)},
                           .numerator = rest,
                           .divisor = divisor,
                           .variables = variables(rest)});
}

Position IndexAlgebra::unflatten(const Index& flat, std::span<const Extent> shape) {
  Position position(shape.size());
  Index rest = flat;
  const auto outermost = std::ranges::find_if(shape, [](Extent extent) { return extent != 1; }) - shape.begin();
  for (auto dim = std::ssize(shape); dim-- > outermost;) {
    Index next = dim == outermost ? Index{} : divide(rest, shape[dim]);
    position[dim] = rest - next * shape[dim];
    rest = std::move(next);
  }
  return position;
}

Position IndexAlgebra::through_view(const Graph& graph, const Node& view, const Position& position) {
  const TensorType& from = graph[view.operands[0]].type;
  Position moved = position;
  switch (view.op) {
    case Op::kReshape:
      return unflatten(dot(position, contiguous_strides(view.type.shape)), from.shape);
    case Op::kPermute: {
      const Dims dims = dims_of(view, from.rank());
      for (int dim = 0; dim < from.rank(); ++dim) moved[dims[dim]] = position[dim];
      return moved;
    }
    case Op::kSlice: {
      const int dim = dim_of(view, from.rank());
      moved[dim] = position[dim] * view.attributes.extent(Key::kStep, 1) + slice_start(view, from.shape[dim]);
      return moved;
    }
    case Op::kFlip:
      for (int dim : dims_of(view, from.rank())) moved[dim] = position[dim] * -1 + (from.shape[dim] - 1);
      return moved;
    default:
      expect(view.op == Op::kExpand, "the node is a view");
      return broadcast_position(position, from.shape);
  }
}

Position broadcast_position(const Position& position, std::span<const Extent> shape) {
  Position own(position.end() - std::ssize(shape), position.end());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) own[dim] = {};
  }
  return own;
}

Index IndexAlgebra::import(const IndexAlgebra& source, const Index& index, absl::flat_hash_map<AtomId, Index>& atoms) {
  Index sum{index.constant};
  for (const auto& [id, coefficient] : index.terms) {
    if (!atoms.contains(id)) {
      const Atom& atom = source[id];
      expect(atom.kind == Atom::Kind::kQuotient, "variables and data have a replacement");
      Index quotient = divide(import(source, atom.numerator, atoms), atom.divisor);
      atoms.emplace(id, std::move(quotient));
    }
    sum = sum + atoms.at(id) * coefficient;
  }
  return sum;
}

}  // namespace fuser
