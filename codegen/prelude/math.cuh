// Conversions, and the short forms of functions for values that end up in narrow floats.

//@ u8
using u8 = unsigned char;

//@ i8
using i8 = signed char;

//@ i64
using i64 = long long;

//@ bf16
struct bf16 {
  static constexpr bool kIsTopOfFloat = true;
  unsigned short code;
};
inline float widen(bf16, unsigned word, int slot) { return as_float(slot == 0 ? word << 16 : word & 0xffff0000); }
inline unsigned narrow(bf16, float low, float high) { return to_bf16_pair(low, high); }

//@ f16
struct f16 {
  static constexpr bool kIsTopOfFloat = false;
  unsigned short code;
};
inline float widen(f16, unsigned word, int slot) { return from_f16(word >> 16 * slot); }
inline unsigned narrow(f16, float low, float high) { return to_f16_pair(low, high); }

//@ f8e4m3
struct f8e4m3 {
  static constexpr bool kIsTopOfFloat = false;
  unsigned char code;
};
inline float widen(f8e4m3, unsigned word, int slot) { return from_e4m3(word >> 8 * slot); }
inline unsigned narrow(f8e4m3, float low, float high) { return to_e4m3_pair(low, high); }

//@ f8e5m2
struct f8e5m2 {
  static constexpr bool kIsTopOfFloat = false;
  unsigned char code;
};
inline float widen(f8e5m2, unsigned word, int slot) { return from_f16((word >> 8 * slot & 0xff) << 8); }
inline unsigned narrow(f8e5m2, float low, float high) { return to_e5m2_pair(low, high); }

//@ round_to
template <class T>
inline float round_to(float value) {
  const unsigned pair = narrow(T(), 0.0f, value);
  // Above a zero, a bf16 already has the bits of its float.
  return T::kIsTopOfFloat ? as_float(pair) : widen(T(), pair, 1);
}

//@ approximate_divide
// Where many share a divisor, each takes two products. The scale keeps the reciprocal a normal number.
inline float approximate_divide(float a, float b) {
  const float scale = fabs(b) > 0x1p126f ? 0.25f : fabs(b) < 0x1p-126f ? 0x1p24f : 1.0f;
  return a * scale * rough_reciprocal(b * scale);
}

//@ approximate_exp
// The square reaches the denormal results that the instruction would flush.
inline float approximate_exp(float a) {
  const float root = rough_exp2(a * 0.72134752f);
  return root * root;
}

//@ approximate_expm1
inline float approximate_expm1(float a) {
  return fabs(a) < 0.03125f ? a * fma(fma(a, 0.16666667f, 0.5f), a, 1.0f) : rough_exp2(a * 1.44269504f) - 1.0f;
}

//@ approximate_log
// `excess` is `a` less one.
inline float approximate_log(float a, float excess) {
  const float near = excess * fma(fma(excess, 0.33333333f, -0.5f), excess, 1.0f);
  return fabs(excess) < 0.015625f ? near : rough_log2(a) * 0.69314718f;
}

//@ approximate_pow
// The long way has the special cases, and the exponents that would magnify the logarithm's error. A whole power of
// two is exact, so that dividing by such a scale keeps its ties.
__noinline__ float far_pow(float a, float b) { return pow(a, b); }
inline float approximate_pow(float a, float b) {
  return int(bits_of(a)) < 0 || b == 0 || !(fabs(b) <= 64.0f) ? far_pow(a, b) : exp2(rough_log2(a) * b);
}

//@ approximate_sigmoid
inline float approximate_sigmoid(float a) { return 0.25f * rough_reciprocal(rough_exp2(fma(a, -1.44269504f, -2.0f)) + 0.25f); }

//@ approximate_tanh
inline float approximate_tanh(float a) {
  const float far = fma(-2.0f, rough_reciprocal(rough_exp2(a * 2.88539008f) + 1.0f), 1.0f);
  return fabs(a) < 0.0078125f ? a : far;
}

//@ approximate_erf
// The polynomial is a minimax fit to log2(erfc(x)) / x, and keeps falling past the end of its range.
inline float approximate_erf(float a) {
  const float x = fabs(a);
  float slope = fma(x, -5.8726149e-5f, 5.4964022e-4f);
  slope = fma(fma(fma(slope, x, -1.8057950e-3f), x, -2.9693698e-4f), x, 2.7875468e-2f);
  slope = fma(fma(fma(slope, x, -0.14832988f), x, -0.91844344f), x, -1.6279070f);
  return x < 0.0078125f ? a * 1.1283677f : copysign(1.0f - rough_exp2(slope * x), a);
}

//@ sine
// CUDA's own long way for large arguments starts at this bound. Out of line, it is compiled once and not for each lane.
__noinline__ float far_sine(float a) { return sin(a); }
inline float sine(float a) { return fabs(a) >= 105615.0f ? far_sine(a) : sin(a); }

//@ cosine
__noinline__ float far_cosine(float a) { return cos(a); }
inline float cosine(float a) { return fabs(a) >= 105615.0f ? far_cosine(a) : cos(a); }

//@ checked_index
// The thread fails at its end, since a branch here would keep its loads from overlapping.
template <class Index>
inline Index checked_index(long long index, Index extent, bool wanted, bool& strayed) {
  const bool inside = (unsigned long long)index < (unsigned long long)extent;
  strayed |= wanted & !inside;
  return inside ? Index(index) : 0;
}

//@ floor_quotient
template <class Index>
inline Index floor_quotient(Index numerator, Index divisor) {
  return (numerator < 0 ? numerator - (divisor - 1) : numerator) / divisor;
}

//@ find_entry
// The last entry that starts at or before `block`.
template <int kEntries>
inline int find_entry(const long long (&first_blocks)[kEntries], int block) {
  int entry = 0;
  for (int count = kEntries; count > 1; count -= count / 2) {
    if (int(first_blocks[entry + count / 2]) <= block) entry += count / 2;
  }
  return entry;
}
