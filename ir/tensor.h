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

// Strided memory on the host. `owner` is empty when the memory is someone else's.
struct Tensor {
  DType dtype = DType::kF32;
  Sizes sizes;
  Sizes strides;
  std::byte* data = nullptr;
  std::shared_ptr<std::byte> owner;

  // Zeroed and aligned to 64 bytes; contiguous without `strides`. Throws InputError past the machine's memory.
  static Tensor allocate(DType dtype, Sizes sizes, Sizes strides = {});

  TensorType type() const { return {dtype, {sizes.begin(), sizes.end()}}; }
  int64_t elements() const;
  // From the first byte that the tensor touches to the last.
  int64_t span_bytes() const;
  std::byte* address(std::span<const int64_t> position) const;
  // By position in row-major order, whatever the strides.
  std::byte* address_of(int64_t flat) const;
  Element get(int64_t flat) const { return read_element(address_of(flat), dtype); }
  double as_double(int64_t flat) const { return convert(get(flat), dtype, DType::kF64).real; }
  void set(int64_t flat, Element element) const { write_element(address_of(flat), dtype, element); }
  // With the same strides, in memory of its own.
  Tensor clone() const;
};

// Copies bits between tensors of one type and shape, whatever their strides.
void copy_elements(const Tensor& from, const Tensor& to);

}  // namespace fuser
