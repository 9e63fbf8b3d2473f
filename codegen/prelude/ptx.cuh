// All inline PTX and CUDA intrinsics. Each helper here has a twin in runtime/emulator/twins.cuh.

//@ as_float
inline float as_float(unsigned bits) { return __uint_as_float(bits); }

//@ as_double
inline double as_double(unsigned long long bits) { return __longlong_as_double(bits); }

//@ bits_of
inline unsigned bits_of(float value) { return __float_as_uint(value); }
inline unsigned long long bits_of(double value) { return __double_as_longlong(value); }

//@ max_nan
inline float max_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

//@ min_nan
inline float min_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

//@ rough_exp2
// Flushes to zero.
inline float rough_exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

//@ rough_reciprocal
// Flushes to zero.
inline float rough_reciprocal(float a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

//@ approximate_sqrt
inline float approximate_sqrt(float a) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(a));
  return a;
}

//@ to_bf16_pair
inline unsigned to_bf16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

//@ to_f16_pair
inline unsigned to_f16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

//@ from_f16
inline float from_f16(unsigned short code) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
  return value;
}

//@ to_e4m3_pair
inline unsigned to_e4m3_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  // The instruction saturates, where PyTorch gives NaN.
  auto checked = [](float value) { return fabs(value) > 464.0f ? as_float(0x7fc00000) : value; };
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(checked(high)), "f"(checked(low)));
  return pair;
#else
  return Minifloat<4, 3, false>::encode(bits_of(low)) | Minifloat<4, 3, false>::encode(bits_of(high)) << 8;
#endif
}

//@ from_e4m3
inline float from_e4m3(unsigned short code) {
#if __CUDA_ARCH__ >= 890
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(code));
  return from_f16(halves);
#else
  return as_float(Minifloat<4, 3, false>::decode(code & 0xff));
#endif
}

//@ to_e5m2_pair
inline unsigned to_e5m2_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  // The instruction saturates, and infinity is the next code.
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair + (fabs(low) >= 61440.0f ? 1 : 0) + (fabs(high) >= 61440.0f ? 0x100 : 0);
#else
  return Minifloat<5, 2, true>::encode(bits_of(low)) | Minifloat<5, 2, true>::encode(bits_of(high)) << 8;
#endif
}

//@ in_global
template <class T>
inline T* in_global(T* address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

//@ as_base
// Keeps the compiler from taking an address apart again, so that those at constant distances from it cost nothing.
template <class T>
inline T* as_base(T* address) {
  asm("" : "+l"(address));
  return in_global(address);
}

//@ own_thread
// The launch's bounds do not tell the compiler this, and it would check each step against the row's end.
template <int kThreads>
inline int own_thread() {
  const unsigned thread = threadIdx.x;
  __builtin_assume(thread < kThreads);
  return thread;
}

//@ shift_down
// The low word of two that are shifted right by `bits` modulo 32.
inline unsigned shift_down(unsigned low, unsigned high, int bits) { return __funnelshift_r(low, high, bits); }

//@ shuffle_xor
inline unsigned shuffle_xor(unsigned word, int distance) { return __shfl_xor_sync(0xffffffff, word, distance); }

//@ ballot
inline unsigned ballot(bool vote) { return __ballot_sync(0xffffffff, vote); }

//@ lowest_bit
inline int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }

//@ add_atomically
template <class T>
inline void add_atomically(T* address, T value) {
  atomicAdd(address, value);
}
inline void add_atomically(long long* address, long long value) { atomicAdd((unsigned long long*)address, value); }

//@ shared_memory
inline unsigned char* shared_memory() {
  extern __shared__ __align__(16) unsigned char memory[];
  return memory;
}

//@ copy_async
// Copies to shared memory, by the time that `await_copies` returns.
template <int kBytes>
inline void copy_async(void* to, const void* from) {
  const unsigned target = __cvta_generic_to_shared(to);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(from), "n"(kBytes) : "memory");
  }
}

//@ await_copies
inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

//@ cluster_wait
inline void cluster_started() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
inline void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

//@ store_in_block
// Writes the word of shared memory that is at `address` in another block of the cluster.
inline void store_in_block(int block, unsigned* address, unsigned word) {
  unsigned target = __cvta_generic_to_shared(address);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(target) : "r"(block));
  asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(target), "r"(word) : "memory");
}

//@ await_earlier_launch
// A launch may begin while the one before it ends. Nothing touches memory before this.
inline void await_earlier_launch() {
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

//@ fail
inline void fail(const char* message) { __assertfail(message, "a kernel of fuser", 0, "checked_index", 1); }
