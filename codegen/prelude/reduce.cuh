// The states of reductions, and how the threads that share one meet. Every thread ends with the same bits.

//@ lowest
template <class T>
inline T lowest() {
  if constexpr (T(0.5) != 0) return as_float(0xff800000);
  else return T(1ULL << (8 * sizeof(T) - 1));
}

//@ highest
template <class T>
inline T highest() {
  if constexpr (T(0.5) != 0) return as_float(0x7f800000);
  else return ~lowest<T>();
}

//@ Sum
template <class T>
struct Sum {
  T value = 0;
  void add(T element) { value += element; }
  void merge(const Sum& other) { add(other.value); }
};

//@ Product
template <class T>
struct Product {
  T value = 1;
  void add(T element) { value *= element; }
  void merge(const Product& other) { add(other.value); }
};

//@ Largest
template <class T>
struct Largest {
  T value = lowest<T>();
  void add(T element) {
    if constexpr (T(0.5) != 0) value = max_nan(value, element);
    else value = element > value ? element : value;
  }
  void merge(const Largest& other) { add(other.value); }
};

//@ Smallest
template <class T>
struct Smallest {
  T value = highest<T>();
  void add(T element) {
    if constexpr (T(0.5) != 0) value = min_nan(value, element);
    else value = element < value ? element : value;
  }
  void merge(const Smallest& other) { add(other.value); }
};

//@ Best
// The position of the first NaN, or else of the first of the best.
template <class T, class Position, bool kLargest>
struct Best {
  T element = kLargest ? lowest<T>() : highest<T>();
  Position value = highest<Position>();
  void add(T other, Position position) {
    const bool tie = other == element || (other != other && element != element);
    const bool wins = tie ? position < value : element == element && !(kLargest ? other < element : other > element);
    element = wins ? other : element;
    value = wins ? position : value;
  }
  void merge(const Best& other) { add(other.element, other.value); }
};

//@ Deviation
// The sum of squared distances from the mean, by Welford's update and Chan's merge.
template <class T>
struct Deviation {
  static constexpr bool kOrderMatters = true;
  T value = 0, mean = 0, count = 0;
  T share(T part) const {
    if constexpr (sizeof(T) == 4) return part * rough_reciprocal(count);
    else return part / count;
  }
  void add(T element) {
    const T distance = element - mean;
    count += 1;
    mean = count == 1 ? element : fma(distance, share(1), mean);
    value = fma(distance, element - mean, value);
  }
  void merge(const Deviation& other) {
    const T distance = other.mean - mean, own = count;
    count += other.count;
    const T weight = own == 0 ? T(1) : share(other.count);
    mean = fma(distance, weight, mean);
    value = fma(distance * own, distance * weight, value + other.value);
  }
};

//@ Team
// kCount threads of a block of kThreads, kStride apart, reduce together.
template <int kCount, int kStride, int kThreads>
struct Team {
  static constexpr int kInWarp = kStride >= 32 ? 1 : 32 / kStride < kCount ? 32 / kStride : kCount;
  static constexpr int kWarps = kCount / kInWarp;
  static constexpr int kTeams = kThreads / kCount;
  static int rank() { return threadIdx.x / kStride % kCount; }
  static int number() { return kStride == 1 ? threadIdx.x / kCount : threadIdx.x % kStride; }

  template <int kLanes, class State>
  static void exchange(State& state) {
#pragma unroll
    for (int distance = kStride * kLanes / 2; distance >= kStride; distance /= 2) {
      unsigned words[sizeof(State) / 4];
      memcpy(words, &state, sizeof(State));
      for (unsigned& word : words) word = shuffle_xor(word, distance);
      State other;
      memcpy(&other, words, sizeof(State));
      if constexpr (requires { State::kOrderMatters; }) {
        const State own = state;
        if (threadIdx.x & distance) state = other, other = own;
      }
      state.merge(other);
    }
  }

  // With several warps, a barrier and `collect` must follow.
  template <class State, int N>
  static void publish(State (&states)[N], unsigned char* shared = nullptr) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      exchange<kInWarp>(states[i]);
      if (kWarps > 1 && rank() % kInWarp == 0) ((State*)shared)[(i * kWarps + rank() / kInWarp) * kTeams + number()] = states[i];
    }
  }

  template <int kParts = kWarps, class State, int N>
  static void collect(State (&states)[N], const unsigned char* shared) {
    constexpr int kLanes = kParts <= 4 ? 1 : kParts < kInWarp ? kParts : kInWarp;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const State* parts = (const State*)shared + (i * kParts + rank() % kLanes) * kTeams + number();
      states[i] = parts[0];
#pragma unroll
      for (int part = kLanes; part < kParts; part += kLanes) states[i].merge(parts[part * kTeams]);
      exchange<kLanes>(states[i]);
    }
  }
};

//@ publish_to_cluster
// Hands a team's states to every block of the cluster. A cluster barrier and `collect<kBlocks>` must follow.
template <class Own, int kCount, int kBlocks, class State, int N>
inline void publish_to_cluster(const State (&states)[N], unsigned char* shared, int block) {
  for (int target = Own::rank(); target < kBlocks; target += kCount) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      unsigned words[sizeof(State) / 4];
      memcpy(words, &states[i], sizeof(State));
      unsigned* place = (unsigned*)((State*)shared + (i * kBlocks + block) * Own::kTeams + Own::number());
      for (unsigned word : words) store_in_block(target, place++, word);
    }
  }
}
