#include "ir/extent.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/scalar_math.h"

namespace fuser {
namespace {

[[noreturn]] void overflow() { refuse("a size overflows 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) overflow();
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

Formula::Terms terms_of(Extent extent) {
  if (!extent.is_constant()) return extent.formula()->terms;
  return {{{}, extent.hint()}};
}

Symbols& symbols_of(Extent a, Extent b) { return *(a.is_constant() ? b : a).formula()->symbols; }

// These two are out of line, so that arithmetic on constants is a few instructions.
[[gnu::noinline]] Extent add_formulas(Extent a, Extent b, int64_t hint) {
  Formula::Terms terms = terms_of(a);
  for (const auto& [monomial, coefficient] : terms_of(b)) terms[monomial] = checked_add(terms[monomial], coefficient);
  return symbols_of(a, b).intern(std::move(terms), hint);
}

[[gnu::noinline]] Extent multiply_formulas(Extent a, Extent b, int64_t hint) {
  Formula::Terms terms;
  for (const auto& [left, left_coefficient] : terms_of(a)) {
    for (const auto& [right, right_coefficient] : terms_of(b)) {
      Formula::Monomial monomial;
      std::ranges::merge(left, right, std::back_inserter(monomial));
      terms[monomial] = checked_add(terms[monomial], checked_multiply(left_coefficient, right_coefficient));
    }
  }
  return symbols_of(a, b).intern(std::move(terms), hint);
}

void guard(Extent extent, Guard::Test test) {
  if (!extent.is_constant()) extent.formula()->symbols->guard(extent, test);
}

std::string factor_text(const Symbols& symbols, int number) {
  const Symbols::Factor& factor = symbols.factors()[number];
  if (factor.dim >= 0) return symbols.dims()[factor.dim].name;
  auto operand = [](Extent extent) {
    const std::string text = extent.text();
    return text.find_first_of(" -") == std::string::npos ? text : "(" + text + ")";
  };
  return fmt::format("({} // {})", operand(factor.numerator), operand(factor.divisor));
}

}  // namespace

std::string Extent::text() const {
  if (is_constant()) return std::to_string(hint_);
  std::string text;
  for (auto term = formula_->terms.rbegin(); term != formula_->terms.rend(); ++term) {
    const auto& [monomial, coefficient] = *term;
    if (text.empty()) {
      text = coefficient < 0 ? "-" : "";
    } else {
      text += coefficient < 0 ? " - " : " + ";
    }
    std::string factors = std::abs(coefficient) != 1 || monomial.empty() ? std::to_string(std::abs(coefficient)) : "";
    for (int factor : monomial) factors += (factors.empty() ? "" : " * ") + factor_text(*formula_->symbols, factor);
    text += factors;
  }
  return text;
}

Extent operator+(Extent a, Extent b) {
  const int64_t hint = checked_add(a.hint(), b.hint());
  return a.is_constant() && b.is_constant() ? hint : add_formulas(a, b, hint);
}

Extent operator*(Extent a, Extent b) {
  const int64_t hint = checked_multiply(a.hint(), b.hint());
  return a.is_constant() && b.is_constant() ? hint : multiply_formulas(a, b, hint);
}

std::optional<Extent> exact_div(Extent a, Extent b) {
  if (b.hint() == 0 || a.hint() % b.hint() != 0) return std::nullopt;
  const int64_t hint = a.hint() / b.hint();
  if (a.is_constant() && b.is_constant()) return hint;
  // Long division, by the term of the highest degree.
  auto leading = [](Extent extent) -> std::pair<Formula::Monomial, int64_t> {
    const Formula::Terms terms = terms_of(extent);
    return *std::ranges::max_element(
        terms, {}, [](const auto& term) { return std::pair(term.first.size(), std::cref(term.first).get()); });
  };
  Symbols& symbols = symbols_of(a, b);
  const auto [divisor, divisor_coefficient] = leading(b);
  std::vector<Extent> dims;
  for (const Symbols::Dim& dim : symbols.dims()) dims.emplace_back(dim.extent.hint());
  Extent quotient = 0;
  while (a != 0) {
    const auto [monomial, coefficient] = leading(a);
    if (coefficient % divisor_coefficient != 0 || !std::ranges::includes(monomial, divisor)) return std::nullopt;
    Formula::Monomial rest;
    std::ranges::set_difference(monomial, divisor, std::back_inserter(rest));
    const Extent formula = symbols.intern({{rest, coefficient / divisor_coefficient}}, 0);
    const Extent term(substitute(formula, dims).hint(), formula.formula());
    quotient = quotient + term;
    a = a - term * b;
  }
  return quotient;
}

Extent floor_div(Extent a, Extent b) {
  if (b.hint() == 0) refuse("a size is divided by zero");
  if (const auto exact = exact_div(a, b)) return *exact;
  const int64_t hint = math::floor_divide(a.hint(), b.hint());
  if (a.is_constant() && b.is_constant()) return hint;
  return symbols_of(a, b).quotient(a, b, hint);
}

Extent product(std::span<const Extent> extents) {
  Extent result = 1;
  for (Extent extent : extents) result = result * extent;
  return result;
}

bool equal(Extent a, Extent b) {
  if (assume_equal(a, b)) return true;
  guard(a - b, Guard::Test::kNotZero);
  return false;
}

bool less(Extent a, Extent b) { return assume_at_most(a + 1, b) || !assume_at_most(b, a); }

bool assume_equal(Extent a, Extent b) {
  if (a.hint() != b.hint()) return false;
  if (a != b) guard(a - b, Guard::Test::kZero);
  return true;
}

bool assume_at_most(Extent a, Extent b) {
  if (a.hint() > b.hint()) return false;
  if (!a.is_constant() || !b.is_constant()) guard(b - a, Guard::Test::kNotNegative);
  return true;
}

bool assume_multiple(Extent a, int64_t divisor) {
  return a.hint() % divisor == 0 && assume_equal(a, floor_div(a, divisor) * divisor);
}

bool Guard::holds(int64_t value) const {
  return test == Test::kNotNegative ? value >= 0 : (value == 0) == (test == Test::kZero);
}

std::string Guard::text() const {
  if (test == Test::kNotNegative) return extent.text() + " >= 0";
  return extent.text() + (test == Test::kZero ? " == 0" : " != 0");
}

Extent Symbols::declare(std::string name, int64_t value, bool symbolic) {
  Extent extent = value;
  if (symbolic) {
    factors_.push_back({.dim = static_cast<int>(dims_.size())});
    extent = factor_extent(static_cast<int>(factors_.size()) - 1, value);
  }
  dims_.push_back({std::move(name), extent});
  return extent;
}

Extent Symbols::factor_extent(int factor, int64_t hint) { return intern({{{factor}, 1}}, hint); }

Extent Symbols::intern(Formula::Terms terms, int64_t hint) {
  absl::erase_if(terms, [](const auto& term) { return term.second == 0; });
  if (terms.empty()) return 0;
  if (terms.size() == 1 && terms.begin()->first.empty()) return terms.begin()->second;
  const Formula*& formula = interned_[terms];
  if (formula == nullptr) {
    formulas_.push_back({this, static_cast<int>(formulas_.size()), std::move(terms)});
    formula = &formulas_.back();
  }
  return {hint, formula};
}

Extent Symbols::quotient(Extent numerator, Extent divisor, int64_t hint) {
  auto same = [&](const Factor& factor) {
    return factor.dim < 0 && factor.numerator == numerator && factor.divisor == divisor;
  };
  const auto number = static_cast<size_t>(std::ranges::find_if(factors_, same) - factors_.begin());
  if (number == factors_.size()) factors_.push_back({.numerator = numerator, .divisor = divisor});
  return factor_extent(static_cast<int>(number), hint);
}

void Symbols::guard(Extent extent, Guard::Test test) {
  if (guarded_.emplace(extent.formula(), test).second) guards_.push_back({extent, test});
}

Extent substitute(Extent extent, std::span<const Extent> dims) {
  if (extent.is_constant()) return extent;
  Extent sum = 0;
  for (const auto& [monomial, coefficient] : extent.formula()->terms) {
    Extent term = coefficient;
    for (int number : monomial) {
      const Symbols::Factor factor = extent.formula()->symbols->factors()[number];
      term = term * (factor.dim >= 0 ? dims[factor.dim]
                                     : floor_div(substitute(factor.numerator, dims), substitute(factor.divisor, dims)));
    }
    sum = sum + term;
  }
  return sum;
}

}  // namespace fuser
