#pragma once

// The scalar helpers that the operation table names. The evaluator compiles this file, and generated kernels carry
// the paragraphs of it that they use (codegen/prelude.h), so it includes nothing and stays within what NVRTC accepts.

namespace fuser::math {

//@ wrapping
// Signed overflow is undefined in C++, and wraps in PyTorch.
template <class T>
constexpr auto wrapping(T a) {
  if constexpr (sizeof(T) == 8) {
    return static_cast<unsigned long long>(a);
  } else {
    return static_cast<unsigned>(a);
  }
}

//@ invert
template <class T>
constexpr T invert(T a) {
  if constexpr (sizeof(T) == 1) {
    return !a;
  } else {
    return ~a;
  }
}

//@ trunc_divide
// Division by zero gives 0 and the one overflowing quotient wraps, where the hardware would trap.
template <class T>
constexpr T trunc_divide(T a, T b) {
  if (b == 0) return 0;
  return static_cast<long long>(b) == -1 ? T(0 - wrapping(a)) : T(a / b);
}

//@ trunc_remainder
template <class T>
constexpr T trunc_remainder(T a, T b) {
  return b == 0 ? T(0) : T(wrapping(a) - wrapping(trunc_divide(a, b)) * wrapping(b));
}

//@ crosses_zero
// Whether a truncated remainder lies on the other side of zero from the divisor.
template <class T>
constexpr bool crosses_zero(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

//@ floor_divide
template <class T>
constexpr T floor_divide(T a, T b) {
  return T(trunc_divide(a, b) - crosses_zero(trunc_remainder(a, b), b));
}

//@ with_sign_of
template <class T>
constexpr T with_sign_of(T rest, T divisor) {
  return crosses_zero(rest, divisor) ? T(rest + divisor) : rest;
}

//@ integer_power
template <class T>
constexpr T integer_power(T base, T exponent) {
  if (exponent < 0) {
    const long long wide = base;
    if (wide != 1 && wide != -1) return 0;
    return exponent & 1 ? base : T(1);
  }
  auto result = wrapping(T(1));
  auto square = wrapping(base);
  for (auto rest = wrapping(exponent); rest != 0; rest >>= 1, square *= square) {
    if (rest & 1) result *= square;
  }
  return T(result);
}

//@ shift_left
template <class T>
constexpr T shift_left(T a, T b) {
  return wrapping(b) >= 8 * sizeof(T) ? T(0) : T(wrapping(a) << b);
}

//@ shift_right
template <class T>
constexpr T shift_right(T a, T b) {
  return wrapping(b) >= 8 * sizeof(T) ? T(a < 0 ? -1 : 0) : T(a >> b);
}

//@ philox
// One word of the Philox4x32-10 stream with the key `seed`. The four words of a counter share their rounds.
constexpr unsigned philox(unsigned long long seed, unsigned long long counter, unsigned word) {
  auto a = static_cast<unsigned>(counter);
  auto b = static_cast<unsigned>(counter >> 32);
  unsigned c = 0;
  unsigned d = 0;
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (unsigned turn = 0; turn < 10; ++turn) {
    const unsigned long long first = 0xD2511F53ULL * a;
    const unsigned long long second = 0xCD9E8D57ULL * c;
    a = static_cast<unsigned>(second >> 32) ^ b ^ (static_cast<unsigned>(seed) + turn * 0x9E3779B9U);
    c = static_cast<unsigned>(first >> 32) ^ d ^ (static_cast<unsigned>(seed >> 32) + turn * 0xBB67AE85U);
    b = static_cast<unsigned>(second);
    d = static_cast<unsigned>(first);
  }
  const unsigned even = word & 2 ? c : a;
  const unsigned odd = word & 2 ? d : b;
  return word & 1 ? odd : even;
}
constexpr unsigned philox(unsigned long long seed, unsigned long long position) {
  return philox(seed, position / 4, position % 4);
}

//@ max_nan
// NaN wins, and 0 is above -0, as on the GPU. Adding two zeros gives the larger.
template <class T>
constexpr T max_nan(T a, T b) {
  if (a == 0 && b == 0) return a + b;
  return a != a || a > b ? a : b;
}

//@ min_nan
template <class T>
constexpr T min_nan(T a, T b) {
  return -max_nan(-a, -b);
}

//@ truncate
// A float as an integer of 32 or 64 bits, saturating as the GPU does. Narrower integers wrap from there.
template <class T, class F>
constexpr T truncate(F value) {
  constexpr long long kLargest = sizeof(T) == 8 ? 0x7fffffffffffffffLL : 0x7fffffffLL;
  if (value != value) return sizeof(T) == 8 ? T(-kLargest - 1) : T(0);
  if (value >= F(kLargest)) return T(kLargest);
  return value <= F(-kLargest - 1) ? T(-kLargest - 1) : T(value);
}

//@ Minifloat
// A float of fewer than 32 bits. Without infinities (f8e4m3), all ones is NaN and is also what overflow gives.
template <int kExponentBits, int kFractionBits, bool kHasInfinity>
struct Minifloat {
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr unsigned kSign = 1U << (kExponentBits + kFractionBits);
  static constexpr unsigned kNan = kSign - 1;
  static constexpr unsigned kOverflow = kHasInfinity ? kSign - (1U << kFractionBits) : kNan;

  // From the bits of a float, to the nearest and ties to even.
  static constexpr unsigned encode(unsigned bits) {
    const unsigned sign = bits >> 31 ? kSign : 0;
    const unsigned magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000) return sign | kNan;
    const int stored = static_cast<int>(magnitude >> 23);
    const int exponent = (stored == 0 ? 1 : stored) - 127 + kBias;
    const unsigned fraction = (magnitude & 0x7fffff) | (stored == 0 ? 0 : 0x800000);
    const int shift = 23 - kFractionBits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > 24) return sign;
    const unsigned rounded = (fraction + (1U << (shift - 1)) - 1 + ((fraction >> shift) & 1)) >> shift;
    const unsigned result = rounded + (exponent < 1 ? 0 : static_cast<unsigned>(exponent - 1) << kFractionBits);
    return sign | (result < kOverflow ? result : kOverflow);
  }

  // To the bits of a float.
  static constexpr unsigned decode(unsigned code) {
    const unsigned sign = code & kSign ? 0x80000000 : 0;
    unsigned magnitude = code & kNan;
    if (magnitude >= kOverflow) return sign | (kHasInfinity && magnitude == kOverflow ? 0x7f800000 : 0x7fc00000);
    if (magnitude == 0) return sign;
    unsigned rebias = 127 - kBias;
    for (; rebias > 0 && magnitude >> kFractionBits == 0; magnitude <<= 1) --rebias;
    return sign | ((magnitude << (23 - kFractionBits)) + (rebias << 23));
  }
};

//@
}  // namespace fuser::math
