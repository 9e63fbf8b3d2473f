#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "ir/types.h"

namespace fuser {

using Sizes = absl::InlinedVector<int64_t, 6>;

Sizes hints_of(std::span<const Extent> extents);

// One element of any type: `real` for floats, `integer` for the rest.
struct Element {
  double real = 0;
  int64_t integer = 0;
};

// `element` as a cast from one type to another leaves it: rounded, truncated or wrapped.
Element convert(Element element, DType from, DType to);
Element convert(const Number& number, DType to);
Element read_element(const void* address, DType type);
// Rounds or wraps an element of `arithmetic_type(type)`.
void write_element(void* address, DType type, Element element);

// From the first byte that a strided tensor touches to the last.
inline int64_t span_bytes(DType dtype, std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  int64_t span = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return 0;
    span += (sizes[axis] - 1) * strides[axis];
  }
  return span * size_of(dtype);
}

// Strided memory on the host. `owner` is empty when the memory is someone else's.
struct Tensor {
  DType dtype = DType::kF32;
  Sizes sizes;
  Sizes strides;
  std::byte* data = nullptr;
  std::shared_ptr<std::byte> owner;

  // Zeroed, `offset` elements after a multiple of 64 bytes, and contiguous without `strides`. Throws InputError past
  // the machine's memory.
  static Tensor allocate(DType dtype, Sizes sizes, Sizes strides = {}, int64_t offset = 0);

  TensorType type() const { return {dtype, {sizes.begin(), sizes.end()}}; }
  int64_t elements() const;
  int64_t span_bytes() const { return fuser::span_bytes(dtype, sizes, strides); }
  // In elements, from the last multiple of 16 bytes.
  int64_t misalignment() const;
  std::byte* address(std::span<const int64_t> position) const;
  // By position in row-major order, whatever the strides.
  std::byte* address_of(int64_t flat) const;
  Element get(int64_t flat) const { return read_element(address_of(flat), dtype); }
  double as_double(int64_t flat) const { return convert(get(flat), dtype, DType::kF64).real; }
  void set(int64_t flat, Element element) const { write_element(address_of(flat), dtype, element); }
  // With the same strides and misalignment, in memory of its own.
  Tensor clone() const;
};

// Copies bits between tensors of one type and shape, whatever their strides.
void copy_elements(const Tensor& from, const Tensor& to);

}  // namespace fuser
