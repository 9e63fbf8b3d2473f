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

//@ to_integer
// As `truncate`, in one instruction.
template <class T>
inline T to_integer(float a) {
  if constexpr (sizeof(T) == 8) return __float2ll_rz(a);
  else return __float2int_rz(a);
}

//@ rough_exp2
// Flushes to zero.
inline float rough_exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

//@ rough_log2
// Near 1, its error is absolute.
inline float rough_log2(float a) {
  asm("lg2.approx.f32 %0, %0;" : "+f"(a));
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
  void* untyped = (void*)address;  // NVRTC 13.0 fails on a pointer to a struct of one byte
  asm("" : "+l"(untyped));
  return in_global((T*)untyped);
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

//@ pause
inline void pause(unsigned clocks) {
  for (const unsigned start = clock(); unsigned(clock()) - start < clocks;) __nanosleep(100);
}

//@ ClusterCrew
// The blocks of a cluster write to each other's shared memory, and each counts the bytes that reach it. A cluster's
// barrier would also wait for all their stores to global memory. Two counters alternate, since a block can be one
// meeting ahead of another.
struct ClusterCrew {
  unsigned counters, meetings;

  ClusterCrew(unsigned char* sixteen_bytes) : counters(__cvta_generic_to_shared(sixteen_bytes)), meetings(0) {
    if (threadIdx.x < 2) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(counters + 8 * threadIdx.x) : "memory");
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  }
  void await_all() const { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

  unsigned counter() const { return counters + meetings % 2 * 8; }
  static unsigned in_block(int block, unsigned address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
    return address;
  }
  void send(int block, unsigned* address, unsigned word) const {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
                 ::"r"(in_block(block, __cvta_generic_to_shared(address))), "r"(word), "r"(in_block(block, counter())) : "memory");
  }
  // Returns when the block has received this many bytes. They are in its own shared memory, and acquiring them at the
  // cluster's scope would only add a flush of the L1 cache.
  void meet(int bytes) {
    if (threadIdx.x == 0) asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(counter()), "r"(bytes) : "memory");
    for (unsigned done = 0; done == 0;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done) : "r"(counter()), "r"(meetings / 2 % 2) : "memory");
    }
    ++meetings;
  }
};

//@ GridCrew
// Blocks of a cooperative launch count their arrivals in global memory. The counter is first cleared, behind the barrier
// that the driver keeps for such a launch, as it does for cooperative groups: the second word at the address in
// %envreg1 and %envreg2, whose top bit flips when the blocks have added 2^31 between them.
struct GridCrew {
  unsigned* counter;
  unsigned arrivals, at_start;

  static unsigned* grid_barrier() {
    unsigned* words;
    asm("{ .reg .b32 high, low; mov.u32 high, %%envreg1; mov.u32 low, %%envreg2; mov.b64 %0, {low, high}; }" : "=l"(words));
    return words + 1;
  }
  static unsigned acquire(const unsigned* address) {
    unsigned word;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
    return word;
  }

  GridCrew(unsigned char* memory, bool leads) : counter((unsigned*)memory), arrivals(0), at_start(0) {
    if (threadIdx.x != 0) return;
    if (leads) *counter = 0;
    const unsigned share = blockIdx.x == 0 ? 0x80000001 - gridDim.x : 1;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(at_start) : "l"(grid_barrier()), "r"(share) : "memory");
  }
  void await_all() const {
    while (threadIdx.x == 0 && int(acquire(grid_barrier()) ^ at_start) >= 0) {}
    __syncwarp();
  }

  void send(int, unsigned* address, unsigned word) const { *address = word; }
  // Returns when this many blocks have called it.
  void meet(int blocks) {
    arrivals += blocks;
    __syncthreads();
    if (threadIdx.x == 0) {
      asm volatile("red.add.release.gpu.u32 [%0], 1;" ::"l"(counter) : "memory");
      while (int(acquire(counter) - arrivals) < 0) {}
    }
    __syncthreads();
  }
};

//@ await_earlier_launch
// A launch may begin while the one before it ends. Nothing touches memory before this.
inline void await_earlier_launch() {
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

//@ fail
inline void fail(const char* message) { __assertfail(message, "a kernel of fuser", 0, "checked_index", 1); }
