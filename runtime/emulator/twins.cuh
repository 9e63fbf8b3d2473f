// CUDA's built-ins and the helpers of codegen/prelude/ptx.cuh, for the host compiler. The emulator puts
// ir/scalar_math.h and machine.h before this text, and a kernel's unchanged source after it.

#define FUSER_EMULATOR
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ inline
#define __launch_bounds__(...)
#define threadIdx machine->thread
#define blockIdx machine->block
#define memcpy __builtin_memcpy

static EmulatedMachine* machine;

#define FUSER_FUNCTION(name, ...)                                                     \
  template <class... Rest>                                                            \
  inline float name(float a, Rest... rest) { return __builtin_##name##f(a, rest...); } \
  template <class... Rest>                                                            \
  inline double name(double a, Rest... rest) { return __builtin_##name(a, rest...); }
FUSER_FUNCTION(acos) FUSER_FUNCTION(acosh) FUSER_FUNCTION(asin) FUSER_FUNCTION(asinh) FUSER_FUNCTION(atan)
FUSER_FUNCTION(atan2) FUSER_FUNCTION(atanh) FUSER_FUNCTION(ceil) FUSER_FUNCTION(copysign) FUSER_FUNCTION(cos)
FUSER_FUNCTION(cosh) FUSER_FUNCTION(erf) FUSER_FUNCTION(erfc) FUSER_FUNCTION(exp) FUSER_FUNCTION(exp2)
FUSER_FUNCTION(expm1) FUSER_FUNCTION(fabs) FUSER_FUNCTION(floor) FUSER_FUNCTION(fma) FUSER_FUNCTION(fmod)
FUSER_FUNCTION(hypot) FUSER_FUNCTION(lgamma) FUSER_FUNCTION(log) FUSER_FUNCTION(log10) FUSER_FUNCTION(log1p)
FUSER_FUNCTION(log2) FUSER_FUNCTION(pow) FUSER_FUNCTION(rint) FUSER_FUNCTION(round) FUSER_FUNCTION(sin)
FUSER_FUNCTION(sinh) FUSER_FUNCTION(sqrt) FUSER_FUNCTION(tan) FUSER_FUNCTION(tanh) FUSER_FUNCTION(trunc)

template <class T>
inline T rsqrt(T a) { return 1 / __builtin_sqrt(a); }
inline bool isinf(double a) { return __builtin_isinf(a); }

inline float as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline double as_double(unsigned long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned bits_of(float value) { return __builtin_bit_cast(unsigned, value); }
inline unsigned long long bits_of(double value) { return __builtin_bit_cast(unsigned long long, value); }

template <class T>
inline T to_integer(float a) { return fuser::math::truncate<T>(a); }

inline float flushed(float a) { return fabs(a) < 0x1p-126f ? copysign(0.0f, a) : a; }
inline float rough_exp2(float a) { return flushed(exp2(a)); }
inline float rough_log2(float a) { return log2(a); }
inline float rough_reciprocal(float a) { return flushed(1 / flushed(a)); }
inline float approximate_sqrt(float a) { return sqrt(a); }

template <int kExponentBits, int kFractionBits, bool kHasInfinity = true>
inline unsigned to_pair(float low, float high) {
  using Format = fuser::math::Minifloat<kExponentBits, kFractionBits, kHasInfinity>;
  return Format::encode(bits_of(low)) | Format::encode(bits_of(high)) << (1 + kExponentBits + kFractionBits);
}
inline unsigned to_bf16_pair(float low, float high) { return to_pair<8, 7>(low, high); }
inline unsigned to_f16_pair(float low, float high) { return to_pair<5, 10>(low, high); }
inline unsigned to_e4m3_pair(float low, float high) { return to_pair<4, 3, false>(low, high); }
inline unsigned to_e5m2_pair(float low, float high) { return to_pair<5, 2>(low, high); }
inline float from_f16(unsigned short code) { return as_float(fuser::math::Minifloat<5, 10, true>::decode(code)); }
inline float from_e4m3(unsigned short code) { return as_float(fuser::math::Minifloat<4, 3, false>::decode(code & 0xff)); }

template <class T>
inline T* in_global(T* address) { return address; }
template <class T>
inline T* as_base(T* address) { return address; }
template <int kThreads>
inline int own_thread() { return threadIdx.x; }
inline unsigned char* shared_memory() { return machine->shared; }
inline unsigned shift_down(unsigned low, unsigned high, int bits) { return (low | (unsigned long)high << 32) >> bits % 32; }
inline unsigned shuffle_xor(unsigned word, int distance) { return machine->shuffle(word, distance); }
inline void __syncthreads() { machine->sync_block(); }
inline unsigned ballot(bool vote) {
  unsigned votes = unsigned(vote) << threadIdx.x % 32;
  for (int distance = 1; distance < 32; distance *= 2) votes |= shuffle_xor(votes, distance);
  return votes;
}
inline int lowest_bit(unsigned bits) { return __builtin_ctz(bits); }
template <class T>
inline void add_atomically(T* address, T value) {
  T old = *address, sum;
  do sum = T(0.5) != 0 ? old + value : T(fuser::math::wrapping(old) + fuser::math::wrapping(value));
  while (!__atomic_compare_exchange(address, &old, &sum, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

template <int kBytes>
inline void copy_async(void* to, const void* from) {
  if (((unsigned long)to | (unsigned long)from) % kBytes != 0) __builtin_trap();
  memcpy(to, from, kBytes);
}
inline void commit_copies() {}
template <int kPending>
inline void await_copies() {}

inline void pause(unsigned) {}
struct ClusterCrew {
  int* counters;
  int meetings = 0;
  ClusterCrew(unsigned char* sixteen_bytes) : counters((int*)sixteen_bytes) {
    if (threadIdx.x < 2) counters[threadIdx.x] = 0;
  }
  void await_all() const { machine->sync_crew(); }
  template <class T>
  static T& in_block(int block, T* address) { return *(T*)(machine->shared_of(block) + ((unsigned char*)address - machine->shared)); }
  void send(int block, unsigned* address, unsigned word) const {
    in_block(block, address) = word;
    in_block(block, counters + meetings % 2) += sizeof(word);
  }
  void meet(int bytes) {
    machine->sync_crew();
    int& received = counters[meetings++ % 2];
    if (threadIdx.x == 0 && (received -= bytes) != 0) machine->failure = "a block awaits other bytes than it was sent";
  }
};
struct GridCrew {
  GridCrew(unsigned char* memory, bool) { *(unsigned*)memory = 0; }
  void await_all() const {}
  void send(int, unsigned* address, unsigned word) const { *address = word; }
  void meet(int) { machine->sync_crew(); }
};

inline void await_earlier_launch() {}
inline void fail(const char* message) { machine->failure = message; }

template <class Arguments>
inline void call_kernel(void (*kernel)(Arguments), const void* arguments) { kernel(*(const Arguments*)arguments); }
