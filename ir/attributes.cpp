#include "ir/attributes.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <utility>

#include "ir/error.h"

namespace fuser {
namespace {

template <class T>
bool is(const Attribute& value) {
  return std::holds_alternative<T>(value);
}
template <class T>
bool is_number(const Attribute& value) {
  return is<Number>(value) && std::holds_alternative<T>(std::get<Number>(value));
}
bool is_integer_list(const Attribute& value) {
  return is<Numbers>(value) && std::ranges::all_of(std::get<Numbers>(value), is_number<Extent>);
}
bool is_range(const Attribute& value) {
  const auto* bounds = std::get_if<Numbers>(&value);
  return bounds != nullptr && bounds->size() == 2 && to_double(bounds->front()) <= to_double(bounds->back());
}

struct KeyRow {
  std::string_view name;
  bool (*fits)(const Attribute&);
  std::string_view kind;
};

constexpr std::string_view kInteger = "an integer";
constexpr std::string_view kList = "a list of integers";
constexpr std::string_view kType = "a type, such as f32[4, 8]";
constexpr std::array<KeyRow, 21> kKeys = {{
    {"target", is<std::string>, "a string"},
    {"type", is<TensorType>, kType},
    {"dtype", is<DType>, "an element type, such as f32"},
    {"device", is<Device>, "cpu or cuda:N"},
    {"result", is<TensorType>, kType},
    {"index", is_number<Extent>, kInteger},
    {"dim", is_number<Extent>, kInteger},
    {"dims", is_integer_list, kList},
    {"keepdim", is_number<bool>, "true or false"},
    {"any_order", is_number<bool>, "true or false"},
    {"correction", is<Number>, "a number"},
    {"shape", is_integer_list, kList},
    {"start", is_number<Extent>, kInteger},
    {"stop", is_number<Extent>, kInteger},
    {"step", is_number<Extent>, kInteger},
    {"low", is_integer_list, kList},
    {"high", is_integer_list, kList},
    {"value", is<Number>, "a number"},
    {"range", is_range, "[lowest, highest]"},
    {"strides", is_integer_list, kList},
    {"arguments", is<std::string>, "a string"},
}};

const KeyRow& row(Key key) { return kKeys[std::to_underlying(key)]; }
uint32_t bit(Key key) { return 1U << static_cast<unsigned>(key); }

struct KeySets {
  uint32_t allowed = 0;
  uint32_t required = 0;
};

const KeySets& keys_of(Op op) {
  static const auto table = [] {
    std::vector<KeySets> sets;
    for (const OpInfo& row : all_ops()) {
      KeySets& keys = sets.emplace_back();
      if (row.kind != OpKind::kView && row.kind != OpKind::kEffect) keys.allowed = bit(Key::kStrides);
      const std::vector<std::string> words = absl::StrSplit(std::string(row.attributes), ' ', absl::SkipEmpty());
      for (const std::string& word : words) {
        const uint32_t key = bit(*find_key(word.substr(0, word.find('?'))));
        keys.allowed |= key;
        if (word.back() != '?') keys.required |= key;
      }
    }
    return sets;
  }();
  return table[std::to_underlying(op)];
}

}  // namespace

std::string_view name_of(Key key) { return row(key).name; }

std::optional<Key> find_key(std::string_view name) {
  const auto* found = std::ranges::find(kKeys, name, &KeyRow::name);
  if (found == kKeys.end()) return std::nullopt;
  return static_cast<Key>(found - kKeys.begin());
}

Numbers to_numbers(std::span<const Extent> extents) { return {extents.begin(), extents.end()}; }

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [key, value] : entries) set(key, value);
}

void Attributes::set(Key key, Attribute value) {
  const auto place = std::ranges::lower_bound(entries_, key, {}, &Entry::first);
  if (place != entries_.end() && place->first == key) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, key, std::move(value));
  }
}

const Attribute* Attributes::find(Key key) const {
  const auto found = std::ranges::find(entries_, key, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

Extents Attributes::extents(Key key) const {
  Extents result;
  for (const Number& number : get<Numbers>(key)) result.push_back(std::get<Extent>(number));
  return result;
}

void Attributes::verify(Op op) const {
  uint32_t missing = keys_of(op).required;
  for (const auto& [key, value] : entries_) {
    if ((keys_of(op).allowed & bit(key)) == 0) refuse("{} takes no '{}'", info(op).name, name_of(key));
    if (!row(key).fits(value)) refuse("'{}' must be {}", name_of(key), row(key).kind);
    missing &= ~bit(key);
  }
  if (missing != 0) {
    const KeyRow& first = kKeys[std::countr_zero(missing)];
    refuse("{} needs '{}': {}", info(op).name, first.name, first.kind);
  }
}

Attributes Attributes::substituted(std::span<const Extent> dims) const {
  auto update = [&](Number& number) {
    if (auto* extent = std::get_if<Extent>(&number)) *extent = substitute(*extent, dims);
  };
  Attributes result = *this;
  for (auto& [key, value] : result.entries_) {
    if (auto* number = std::get_if<Number>(&value)) update(*number);
    if (auto* numbers = std::get_if<Numbers>(&value)) std::ranges::for_each(*numbers, update);
    if (auto* type = std::get_if<TensorType>(&value)) {
      for (Extent& extent : type->shape) extent = substitute(extent, dims);
    }
  }
  return result;
}

}  // namespace fuser
