#include "ir/types.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace fuser {
namespace {

struct DTypeRow {
  std::string_view name;
  int size;
  int fraction_bits;
};

constexpr std::array<DTypeRow, 13> kDTypes = {{{"bool", 1, 0},
                                               {"u8", 1, 0},
                                               {"i8", 1, 0},
                                               {"i16", 2, 0},
                                               {"i32", 4, 0},
                                               {"i64", 8, 0},
                                               {"f8e4m3", 1, 3},
                                               {"f8e5m2", 1, 2},
                                               {"f16", 2, 10},
                                               {"bf16", 2, 7},
                                               {"f32", 4, 23},
                                               {"f64", 8, 52},
                                               {"opaque", 0, 0}}};

const DTypeRow& row(DType type) { return kDTypes[std::to_underlying(type)]; }

}  // namespace

std::string_view name_of(DType type) { return row(type).name; }
int size_of(DType type) { return row(type).size; }
double epsilon_of(DType type) { return std::ldexp(1.0, -row(type).fraction_bits); }

std::optional<DType> find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeRow::name);
  if (found == kDTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypes.begin());
}

DType arithmetic_type(DType type) {
  if (is_narrow_float(type)) return DType::kF32;
  return type > DType::kBool && type < DType::kI32 ? DType::kI32 : type;
}

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::kU8 && high == DType::kI8) return DType::kI16;
  if (low != high && is_narrow_float(low) && size_of(low) == size_of(high)) return DType::kF32;
  return high;
}

std::string Device::text() const { return is_host() ? "cpu" : fmt::format("cuda:{}", index); }

std::string TensorType::text() const { return std::string(name_of(dtype)) + list_text(shape); }

Extents contiguous_strides(std::span<const Extent> shape) {
  Extents strides(shape.size());
  Extent stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    if (shape[dim] != 0) stride = stride * shape[dim];
  }
  return strides;
}

Extent span_of(std::span<const Extent> shape, std::span<const Extent> strides) {
  if (equal(product(shape), 0)) return 0;
  Extent span = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) span = span + (shape[dim] - 1) * strides[dim];
  return span;
}

std::string list_text(std::span<const Extent> extents) {
  std::string text;
  for (Extent extent : extents) text += (text.empty() ? "" : ", ") + extent.text();
  return "[" + text + "]";
}

double to_double(const Number& number) {
  if (const auto* extent = std::get_if<Extent>(&number)) return static_cast<double>(extent->hint());
  if (const auto* flag = std::get_if<bool>(&number)) return *flag ? 1 : 0;
  return std::get<double>(number);
}

std::string number_text(const Number& number) {
  if (const auto* extent = std::get_if<Extent>(&number)) return extent->text();
  if (const auto* flag = std::get_if<bool>(&number)) return *flag ? "true" : "false";
  const std::string text = fmt::format("{}", std::get<double>(number));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace fuser
