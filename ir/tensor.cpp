#include "ir/tensor.h"

#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "ir/error.h"
#include "ir/scalar_math.h"

namespace fuser {
namespace {

template <class T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class Function>
unsigned with_minifloat(DType type, Function function) {
  switch (type) {
    case DType::kF8E4M3:
      return function(math::Minifloat<4, 3, false>());
    case DType::kF8E5M2:
      return function(math::Minifloat<5, 2, true>());
    case DType::kF16:
      return function(math::Minifloat<5, 10, true>());
    default:
      return function(math::Minifloat<8, 7, true>());
  }
}

Extents to_extents(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

}  // namespace

Sizes hints_of(std::span<const Extent> extents) {
  Sizes sizes;
  for (Extent extent : extents) sizes.push_back(extent.hint());
  return sizes;
}

Element read_element(const void* address, DType type) {
  switch (type) {
    case DType::kBool:
      return {.integer = load<uint8_t>(address) != 0 ? 1 : 0};
    case DType::kU8:
      return {.integer = load<uint8_t>(address)};
    case DType::kI8:
      return {.integer = load<int8_t>(address)};
    case DType::kI16:
      return {.integer = load<int16_t>(address)};
    case DType::kI32:
      return {.integer = load<int32_t>(address)};
    case DType::kI64:
      return {.integer = load<int64_t>(address)};
    case DType::kF32:
      return {.real = load<float>(address)};
    case DType::kF64:
      return {.real = load<double>(address)};
    default: {
      const unsigned code = size_of(type) == 1 ? load<uint8_t>(address) : load<uint16_t>(address);
      return {.real = std::bit_cast<float>(with_minifloat(type, [&](auto format) { return format.decode(code); }))};
    }
  }
}

void write_element(void* address, DType type, Element element) {
  static_assert(std::endian::native == std::endian::little);
  auto bits = static_cast<uint64_t>(element.integer);
  if (type == DType::kBool) bits = bits != 0 ? 1 : 0;
  if (type == DType::kF64) bits = std::bit_cast<uint64_t>(element.real);
  if (arithmetic_type(type) == DType::kF32) bits = std::bit_cast<uint32_t>(static_cast<float>(element.real));
  if (is_narrow_float(type)) bits = with_minifloat(type, [&](auto format) { return format.encode(bits); });
  std::memcpy(address, &bits, size_of(type));
}

Element convert(Element element, DType from, DType to) {
  if (from == to) return element;
  if (is_float(from) && to == DType::kBool) {
    element.integer = element.real != 0 ? 1 : 0;
  } else if (is_float(from) && !is_float(to)) {
    const bool through_64_bits = to == DType::kI64 || to == DType::kU8;
    element.integer = through_64_bits ? math::truncate<int64_t>(element.real) : math::truncate<int32_t>(element.real);
  } else if (!is_float(from) && is_float(to)) {
    element.real = to == DType::kF64 ? static_cast<double>(element.integer) : static_cast<float>(element.integer);
  }
  uint64_t bits = 0;
  write_element(&bits, to, element);
  return read_element(&bits, to);
}

Element convert(const Number& number, DType to) {
  if (const auto* extent = std::get_if<Extent>(&number)) return convert({.integer = extent->hint()}, DType::kI64, to);
  return convert({.real = to_double(number)}, DType::kF64, to);
}

Tensor Tensor::allocate(DType dtype, Sizes sizes, Sizes strides, int64_t offset) {
  constexpr size_t kAlignment = 64;
  static const int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (strides.empty()) strides = hints_of(contiguous_strides(to_extents(sizes)));
  Tensor tensor{dtype, std::move(sizes), std::move(strides)};
  const int64_t bytes =
      ((span_of(to_extents(tensor.sizes), to_extents(tensor.strides)) + offset) * size_of(dtype)).hint();
  void* data = nullptr;
  if (bytes > memory || posix_memalign(&data, kAlignment, std::max<int64_t>(bytes, 1)) != 0) {
    refuse("a tensor of {} bytes does not fit in this machine's memory", bytes);
  }
  tensor.owner.reset(static_cast<std::byte*>(std::memset(data, 0, bytes)), std::free);
  tensor.data = tensor.owner.get() + offset * size_of(dtype);
  return tensor;
}

int64_t Tensor::elements() const { return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }

int64_t Tensor::misalignment() const {
  constexpr uintptr_t kAlignment = 16;
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % kAlignment) / size_of(dtype);
}

std::byte* Tensor::address(std::span<const int64_t> position) const {
  return data + std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0}) * size_of(dtype);
}

std::byte* Tensor::address_of(int64_t flat) const {
  if (sizes.size() == 1) return data + flat * strides[0] * size_of(dtype);
  int64_t offset = 0;
  for (size_t dim = sizes.size(); dim-- > 0; flat /= sizes[dim]) offset += flat % sizes[dim] * strides[dim];
  return data + offset * size_of(dtype);
}

Tensor Tensor::clone() const {
  Tensor copy = allocate(dtype, sizes, strides, misalignment());
  std::copy_n(data, span_bytes(), copy.data);
  return copy;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  for (int64_t flat = 0, count = to.elements(); flat < count; ++flat) {
    std::memcpy(to.address_of(flat), from.address_of(flat), size_of(to.dtype));
  }
}

}  // namespace fuser
