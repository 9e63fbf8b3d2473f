#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "ir/extent.h"

namespace fuser {

// kOpaque is anything that only an `extern` node can read, such as a complex or a sparse tensor.
enum class DType : uint8_t { kBool, kU8, kI8, kI16, kI32, kI64, kF8E4M3, kF8E5M2, kF16, kBF16, kF32, kF64, kOpaque };

std::string_view name_of(DType type);
std::optional<DType> find_dtype(std::string_view name);
int size_of(DType type);
inline bool is_float(DType type) { return type >= DType::kF8E4M3 && type <= DType::kF64; }
inline bool is_narrow_float(DType type) { return type >= DType::kF8E4M3 && type <= DType::kBF16; }
// The distance from 1 to the next value of a float type.
double epsilon_of(DType type);
// The type that arithmetic on `type` is carried out in: bool, i32, i64, f32 or f64.
DType arithmetic_type(DType type);
// The smallest type that holds both, as in PyTorch.
DType promote(DType a, DType b);

struct Device {
  int index = -1;  // of a GPU; -1 is the host

  bool is_host() const { return index < 0; }
  std::string text() const;
  friend bool operator==(Device, Device) = default;
};

struct TensorType {
  DType dtype = DType::kF32;
  Extents shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Extent elements() const { return product(shape); }
  int64_t bytes() const { return (elements() * size_of(dtype)).hint(); }
  std::string text() const;  // f32[N, 4096]
  friend bool operator==(const TensorType&, const TensorType&) = default;
};

Extents contiguous_strides(std::span<const Extent> shape);
// The number of elements from the first that a strided tensor touches to the last.
Extent span_of(std::span<const Extent> shape, std::span<const Extent> strides);
std::string list_text(std::span<const Extent> extents);  // [N, 4096]

// A number in a graph. Integers are extents, so a dim can stand wherever one does.
using Number = std::variant<bool, Extent, double>;

double to_double(const Number& number);
std::string number_text(const Number& number);

}  // namespace fuser
