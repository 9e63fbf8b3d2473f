// Vectors: N elements in the words that memory holds them in, moved kWidth elements at a time.

//@ Chunk
template <int kBytes>
struct alignas(kBytes) Chunk {
  unsigned words[kBytes / 4];
};

//@ Vector
template <class T, int N>
struct Vector {
  unsigned words[(N * sizeof(T) + 3) / 4];
};
template <class T>
constexpr bool kIsNarrowFloat = requires { T::kIsTopOfFloat; };
template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

//@ get
template <class T, int N>
inline auto get(const Vector<T, N>& vector, int lane) {
  const unsigned word = vector.words[lane * sizeof(T) / 4];
  const int slot = lane * sizeof(T) % 4 / sizeof(T);
  if constexpr (sizeof(T) == 8) {
    const unsigned long long bits = word | (unsigned long long)vector.words[2 * lane + 1] << 32;
    if constexpr (kSame<T, double>) return as_double(bits);
    else return (long long)bits;
  } else if constexpr (kIsNarrowFloat<T>) {
    return widen(T(), word, slot);
  } else if constexpr (kSame<T, float>) {
    return as_float(word);
  } else if constexpr (kSame<T, bool>) {
    return (word & 0xffU << 8 * slot) != 0;
  } else {
    return int(T(word >> 8 * sizeof(T) * slot));
  }
}

//@ pack
template <class T, class Value, int N>
inline Vector<T, N> pack(const Value (&values)[N]) {
  Vector<T, N> vector = {};
#pragma unroll
  for (int lane = 0; lane < N; lane += kIsNarrowFloat<T> ? 2 : 1) {
    unsigned long long bits;
    if constexpr (kIsNarrowFloat<T>) bits = narrow(T(), values[lane], lane + 1 < N ? values[lane + 1] : 0.0f);
    else if constexpr (kSame<T, float> || kSame<T, double>) bits = bits_of(values[lane]);
    else bits = values[lane] & ~0ULL >> (64 - 8 * sizeof(T));
    vector.words[lane * sizeof(T) / 4] |= unsigned(bits) << lane * sizeof(T) % 4 * 8;
    if constexpr (sizeof(T) == 8) vector.words[2 * lane + 1] = bits >> 32;
  }
  return vector;
}

//@ read_chunk
template <int kWidth, class T, int N>
inline void read_chunk(Vector<T, N>& vector, const void* start, int lane) {
  constexpr int kBytes = kWidth * sizeof(T);
  const int byte = lane * sizeof(T);
  const char* address = (const char*)start + byte;
  if constexpr (kBytes < 4) {
    const unsigned bits = kBytes == 1 ? *(const unsigned char*)address : *(const unsigned short*)address;
    vector.words[byte / 4] |= bits << byte % 4 * 8;
  } else {
    const Chunk<kBytes> chunk = *(const Chunk<kBytes>*)address;
#pragma unroll
    for (int word = 0; word < kBytes / 4; ++word) vector.words[byte / 4 + word] = chunk.words[word];
  }
}

//@ write_chunk
template <int kWidth, class T, int N>
inline void write_chunk(const Vector<T, N>& vector, T* start, int lane) {
  constexpr int kBytes = kWidth * sizeof(T);
  const int byte = lane * sizeof(T);
  if constexpr (kBytes == 1) {
    *(unsigned char*)(start + lane) = vector.words[byte / 4] >> byte % 4 * 8;
  } else if constexpr (kBytes == 2) {
    *(unsigned short*)(start + lane) = vector.words[byte / 4] >> byte % 4 * 8;
  } else {
    // Filled in a loop, a chunk with a constant word is stored once with the constants and again in parts.
    const unsigned* words = vector.words + byte / 4;
    if constexpr (kBytes == 4) *(Chunk<4>*)(start + lane) = {words[0]};
    if constexpr (kBytes == 8) *(Chunk<8>*)(start + lane) = {words[0], words[1]};
    if constexpr (kBytes == 16) *(Chunk<16>*)(start + lane) = {words[0], words[1], words[2], words[3]};
  }
}

//@ load
// What is not wanted is zero.
template <int N, int kWidth, class T>
inline Vector<T, N> load(const T* address, bool wanted = true) {
  Vector<T, N> vector = {};
#pragma unroll
  for (int lane = 0; lane < N; lane += kWidth) {
    if (wanted) read_chunk<kWidth>(vector, address, lane);
  }
  return vector;
}

//@ load_part
// Touches only the lanes in [first, last).
template <int N, int kWidth, class T, class Index>
inline Vector<T, N> load_part(const T* address, Index first, Index last, bool wanted = true) {
  const bool whole = first <= 0 && last >= N;
  Vector<T, N> vector = load<N, kWidth>(address, wanted && whole);
  if (wanted && !whole) {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
      if (lane >= first && lane < last) read_chunk<1>(vector, address, lane);
    }
  }
  return vector;
}

//@ load_window
// From an aligned `offset` in a tensor of `span` elements. Words outside the tensor are zero.
template <int N, int kWidth, class Natural, class T>
inline Vector<T, N> load_window(const T* tensor, Natural offset, Natural span, bool wanted = true) {
  Vector<T, N> vector = {};
#pragma unroll
  for (int lane = 0; lane < N; lane += kWidth) {
    if (wanted && offset + lane < span) read_chunk<kWidth>(vector, tensor + (offset + lane) - lane, lane);
  }
  return vector;
}

//@ Shifted
// N narrow elements that start `bytes` into the aligned words around them. Shifting at each use lets loads overlap.
template <class T, int N>
struct Shifted {
  Vector<T, N + 8 / sizeof(T)> around;
  int bytes;
};
template <class T, int N>
inline auto get(const Shifted<T, N>& shifted, int lane) {
  const unsigned* words = shifted.around.words + lane * sizeof(T) / 4;
  const unsigned first = words[0], second = words[1], third = words[2];
  const bool skips = shifted.bytes >= 4;
  const Vector<T, 4 / sizeof(T)> word = {shift_down(skips ? second : first, skips ? third : second, 8 * shifted.bytes)};
  return get(word, lane % (4 / sizeof(T)));
}

//@ load_shifted
// From any `offset` in a tensor of `span` elements. Lanes outside the tensor are zero.
template <int N, class Index, class T>
inline Shifted<T, N> load_shifted(const T* tensor, Index offset, Index span, bool wanted = true) {
  constexpr int kSlack = 8 / sizeof(T);
  const bool inside = offset >= kSlack && offset + N + kSlack <= span;
  const int bytes = inside ? (unsigned long long)(tensor + offset) % 8 : 0;
  Shifted<T, N> shifted = {load<N + kSlack, kSlack>((const T*)((const char*)(tensor + offset) - bytes), wanted && inside), bytes};
  if (wanted && !inside) {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
      if (offset + lane >= 0 && offset + lane < span) read_chunk<1>(shifted.around, tensor + offset, lane);
    }
  }
  return shifted;
}

//@ store
template <int kWidth, class T, class Value, int N>
inline void store(T* address, const Value (&values)[N], bool wanted = true) {
  const Vector<T, N> vector = pack<T>(values);
#pragma unroll
  for (int lane = 0; lane < N; lane += kWidth) {
    if (wanted) write_chunk<kWidth>(vector, address, lane);
  }
}

//@ store_part
template <int kWidth, class T, class Value, int N, class Index>
inline void store_part(T* address, const Value (&values)[N], Index first, Index last, bool wanted = true) {
  const bool whole = first <= 0 && last >= N;
  store<kWidth>(address, values, wanted && whole);
  if (wanted && !whole) {
    const Vector<T, N> vector = pack<T>(values);
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
      if (lane >= first && lane < last) write_chunk<1>(vector, address, lane);
    }
  }
}

//@ stage
// Starts to copy the lanes below `last` into shared memory.
template <int N, int kWidth, class T, class Index>
inline void stage(T* slot, const T* address, Index last, bool wanted = true) {
#pragma unroll
  for (int lane = 0; lane < N; lane += kWidth) {
    if (wanted && lane + kWidth <= last) copy_async<kWidth * sizeof(T)>(slot + lane, address + lane);
  }
  if (wanted && last < N) {
#pragma unroll 1
    for (int lane = last / kWidth * kWidth; lane < last; ++lane) slot[lane] = address[lane];
  }
}

//@ Tile
// At most kCapacity adjacent elements of a tensor, from `start` on, in shared memory. They lie there at the same place
// in a vector as in the tensor, so a block of kThreads moves them in whole vectors.
template <class T, int kCapacity, int kThreads>
struct Tile {
  static constexpr int kLanes = 16 / sizeof(T);
  T* vectors;
  i64 base;  // where the first of them is in the tensor
  int skew;

  Tile(unsigned char* shared, i64 start) : vectors((T*)shared), base(start & -kLanes), skew(start & (kLanes - 1)) {}

  T* elements() const { return vectors + skew; }

  // The thread's vectors that start in [first, end), in shared memory and in the tensor.
  template <class Element, class Move>
  void for_vectors(Element* tensor, int first, int end, Move move) const {
    const int own = kLanes * own_thread<kThreads>();
    tensor = as_base(tensor + base + own);
#pragma unroll
    for (int turn = 0; turn <= kCapacity; turn += kLanes * kThreads) {
      if ((turn > 0 || own >= first) && own < end - turn) move(vectors + own + turn, tensor + turn);
    }
  }

  // Of a tensor of `span` elements, whose last vector may be only partly there.
  void fetch(const T* tensor, int count, i64 span) const {
    const int end = count <= 0 ? 0 : skew + count;
    const bool cut = span % kLanes != 0 && base + end > (span & -kLanes);
    const int whole = cut ? end & -kLanes : end;
    for_vectors(tensor, 0, whole, [](T* to, const T* from) { copy_async<16>(to, from); });
    if (const int at = whole + threadIdx.x; cut && at < end) vectors[at] = tensor[base + at];
  }

  void flush(T* tensor, int count) const {
    const int end = skew + count, first = (skew + kLanes - 1) & -kLanes, whole = end & -kLanes;
    for_vectors(tensor, first, whole, [](const T* from, T* to) { *(Chunk<16>*)to = *(const Chunk<16>*)from; });
    if (threadIdx.x >= 2 * kLanes) return;
    // The elements of the partial vectors at the two ends.
    const bool head = threadIdx.x < kLanes;
    const int at = (head ? 0 : whole) + threadIdx.x % kLanes;
    if (at >= skew && at < end && head == (at < first)) tensor[base + at] = vectors[at];
  }
};

//@ for_owned_rows
// A warp, which is `owner` among `owners`, runs in order the rows whose destinations it owns.
template <class Index, class Destination, class Run>
inline void for_owned_rows(Index rows, unsigned owner, unsigned owners, Destination destination, Run run) {
  constexpr int kBatch = 8;
  for (Index first = 0; first < rows; first += 32 * kBatch) {
    unsigned owned = 0;
#pragma unroll
    for (int part = 0; part < kBatch; ++part) {
      const Index row = first + 32 * part + threadIdx.x % 32;
      const unsigned long long hash = unsigned(destination(row)) * 2654435769U;
      owned |= unsigned(row < rows && hash * owners >> 32 == owner) << part;
    }
#pragma unroll 1
    for (int part = 0, parts = ballot(owned != 0) != 0 ? kBatch : 0; part < parts; ++part) {
      for (unsigned left = ballot(owned >> part & 1); left != 0; left &= left - 1) run(first + 32 * part + lowest_bit(left));
    }
  }
}
