// The states of reductions, and how the threads that share one meet. Every thread ends with the same bits.
// A state needs a constructor: NVRTC 13.0 applies default member initializers only to the first row of a nested array.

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
  T value;
  Sum() : value(0) {}
  void add(T element) { value += element; }
  void add(T factor, T other) { value = fma(factor, other, value); }
  void merge(const Sum& other) { add(other.value); }
};

//@ Product
template <class T>
struct Product {
  T value;
  Product() : value(1) {}
  void add(T element) { value *= element; }
  void merge(const Product& other) { add(other.value); }
};

//@ Largest
template <class T>
struct Largest {
  T value;
  Largest() : value(lowest<T>()) {}
  void add(T element) {
    if constexpr (T(0.5) != 0) value = max_nan(value, element);
    else value = element > value ? element : value;
  }
  void merge(const Largest& other) { add(other.value); }
};

//@ Smallest
template <class T>
struct Smallest {
  T value;
  Smallest() : value(highest<T>()) {}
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
  T element;
  Position value;
  Best() : element(kLargest ? lowest<T>() : highest<T>()), value(highest<Position>()) {}
  bool is_beaten_by(T other) const { return (element == element) & !(kLargest ? other <= element : other >= element); }
  void take(bool wins, T other, Position position) {
    element = wins ? other : element;
    value = wins ? position : value;
  }
  void add(T other, Position position) {
    const bool tie = (other == element) | ((other != other) & (element != element));
    take(is_beaten_by(other) | (tie & (position < value)), other, position);
  }
  // For a position after all that it has seen.
  void add_later(T other, Position position) { take(is_beaten_by(other), other, position); }
  void merge(const Best& other) { add(other.element, other.value); }
  // If nothing beat the worst value, all are equal.
  Position result() const { return value == highest<Position>() ? 0 : value; }
};

//@ Batch
// Up to N elements for each of kStates states, which do part of their work once for all. Missing ones are -infinity.
template <class T, int kStates, int N>
struct Batch {
  T elements[kStates][N];
  bool has[N];
  Batch() {
#pragma unroll
    for (int i = 0; i < kStates * N; ++i) elements[i / N][i % N] = lowest<T>(), has[i % N] = false;
  }
  Batch& put(int state, int place, T element) {
    elements[state][place] = element, has[place] = true;
    return *this;
  }
  template <class Take>
  void each(int state, Take take) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (has[i]) take(elements[state][i]);
    }
  }
};

//@ Exponentials
// The sum of exp(x - amax(x)). The terms are relative to an element near the largest, which changes seldom, so that
// the errors of rescaling do not pile up.
struct Exponentials {
  float sum, origin, largest;
  Exponentials() : sum(0), origin(-3.4028235e38f), largest(lowest<float>()) {}
  static float power(float exponent) { return rough_exp2(exponent * 1.44269504f); }
  template <int kStates, int N>
  static void add(Exponentials* states, const Batch<float, kStates, N>& batch) {
#pragma unroll
    for (int i = 0; i < kStates; ++i) {
      auto& [sum, origin, largest] = states[i];
#pragma unroll
      for (float element : batch.elements[i]) largest = max_nan(largest, element);
      const float higher = largest - origin > 4 ? largest : origin;
      sum *= power(origin - higher);
      origin = higher;
#pragma unroll
      for (float element : batch.elements[i]) sum += power(element - origin);
    }
  }
  void merge(const Exponentials& other) {
    const float higher = max_nan(origin, other.origin);
    sum = sum * power(origin - higher) + other.sum * power(other.origin - higher);
    origin = higher;
    largest = max_nan(largest, other.largest);
  }
  float result() const { return sum * power(origin - largest); }
};

//@ Deviation
// The mean and the sum of squared distances from it, by Welford's update and Chan's merge. An infinite mean stays so.
template <class T>
struct Deviation {
  static constexpr bool kOrderMatters = true;
  T value, mean, count;
  Deviation() : value(0), mean(0), count(0) {}
  static T bounded(T number) {
    constexpr T kMost = sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
    return min_nan(max_nan(number, -kMost), kMost);
  }
  // Half, so that it cannot overflow.
  static T half_distance(T to, T from) { return fma(to, T(0.5), T(-0.5) * bounded(from)); }
  static T share(T part, T whole) {
    if constexpr (sizeof(T) == 4) return part * rough_reciprocal(whole);
    else return part / whole;
  }
  template <int kStates, int N>
  static void add(Deviation* states, const Batch<T, kStates, N>& batch) {
    const T own = states[0].count;
    T added = 0;
    batch.each(0, [&](T) { added += 1; });
    const T weight = share(1, own + added);
    // A rough mean to start from, since distances from a far one would lose digits.
    if (own == 0) {
#pragma unroll
      for (int i = 0; i < kStates; ++i) {
        T mean = 0;
        batch.each(i, [&](T element) { mean = fma(element, weight, mean); });
        states[i].mean = bounded(mean);
      }
    }
#pragma unroll
    for (int i = 0; i < kStates; ++i) {
      T half = 0;
      batch.each(i, [&](T element) { half = fma(half_distance(element, states[i].mean), weight, half); });
      T mean = fma(half, T(2), states[i].mean), value = fma(half * (4 * own), half, states[i].value);
      batch.each(i, [&](T element) { value = fma(element - mean, element - mean, value); });
      states[i].value = value, states[i].mean = mean, states[i].count = own + added;
    }
  }
  void merge(const Deviation& other) {
    const T half = half_distance(other.mean, mean), own = count;
    count += other.count;
    const T weight = own == 0 ? T(2) : share(2 * other.count, count);
    mean = fma(half, weight, mean);
    value = fma(half * weight * (2 * own), half, value + other.value);
  }
};

//@ store_states
template <class State, int N>
inline void store_states(State* address, const State (&states)[N]) {
  Chunk<16> chunks[sizeof(states) / 16];
  memcpy(chunks, states, sizeof(states));
#pragma unroll
  for (int chunk = 0; chunk < sizeof(states) / 16; ++chunk) ((Chunk<16>*)in_global(address))[chunk] = chunks[chunk];
}

//@ shuffled
template <class State>
inline State shuffled(State state, int distance) {
  unsigned words[sizeof(State) / 4];
  memcpy(words, &state, sizeof(State));
  for (unsigned& word : words) word = shuffle_xor(word, distance);
  memcpy(&state, words, sizeof(State));
  return state;
}

//@ send_state
template <class Crew, class State>
inline void send_state(const Crew& crew, int block, State* place, const State& state) {
  unsigned words[sizeof(State) / 4];
  memcpy(words, &state, sizeof(State));
  unsigned* target = (unsigned*)place;
  for (unsigned word : words) crew.send(block, target++, word);
}

//@ gather_states
// Merges the kItems states that each of kBlocks blocks has left in global memory into kParts parts in shared memory.
template <int kBlocks, int kParts, int kItems, int kThreads, class State, int N>
inline void gather_states(const State (&)[N], const unsigned char* global, unsigned char* shared) {
  constexpr int kStride = kParts * kItems;
#pragma unroll 1
  for (int at = own_thread<kThreads>(); at < kStride; at += kThreads) {
    State state = ((const State*)global)[at];
#pragma unroll 8
    for (int further = kStride; further < kBlocks * kItems; further += kStride) {
      State other;
      if (at + further < kBlocks * kItems) other = ((const State*)global)[at + further];
      state.merge(other);
    }
    ((State*)shared)[at] = state;
  }
}

//@ Seats
// kCount threads of a block of kThreads, kStride apart, reduce together.
template <int kCount, int kStride, int kThreads>
struct Seats {
  static constexpr int kInWarp = kStride >= 32 ? 1 : 32 / kStride < kCount ? 32 / kStride : kCount;
  static constexpr int kWarps = kCount / kInWarp;
  static constexpr int kTeams = kThreads / kCount;
  static int rank() { return threadIdx.x / kStride % kCount; }
  static int number() { return kStride == 1 ? threadIdx.x / kCount : threadIdx.x % kStride; }
};

//@ Team
// Each thread does all the merging that its states need.
template <int kCount, int kStride, int kThreads>
struct Team {
  using Own = Seats<kCount, kStride, kThreads>;

  template <int kLanes, class State>
  static void exchange(State& state) {
#pragma unroll
    for (int distance = kStride * kLanes / 2; distance >= kStride; distance /= 2) {
      State other = shuffled(state, distance);
      if constexpr (requires { State::kOrderMatters; }) {
        const State own = state;
        if (threadIdx.x & distance) state = other, other = own;
      }
      state.merge(other);
    }
  }

  // With several warps there is one state, and a barrier and `collect` must follow.
  template <class State, int N>
  static void publish(State (&states)[N], unsigned char* shared = nullptr) {
#pragma unroll
    for (int i = 0; i < N; ++i) exchange<Own::kInWarp>(states[i]);
    if (Own::kWarps > 1 && Own::rank() % Own::kInWarp == 0) {
      ((State*)shared)[Own::rank() / Own::kInWarp * Own::kTeams + Own::number()] = states[0];
    }
  }

  template <int kParts = Own::kWarps, class State>
  static void collect(State (&states)[1], const unsigned char* shared) {
    constexpr int kLanes = kParts <= 4 ? 1 : kParts < Own::kInWarp ? kParts : Own::kInWarp;
    const State* parts = (const State*)shared + Own::rank() % kLanes * Own::kTeams + Own::number();
    states[0] = parts[0];
#pragma unroll
    for (int part = kLanes; part < kParts; part += kLanes) states[0].merge(parts[part * Own::kTeams]);
    exchange<kLanes>(states[0]);
  }

  // To the buffer of each of kBlocks blocks of a crew, as the part of `block`.
  template <int kBlocks, class State, class Crew>
  static void send(const State (&states)[1], unsigned char* buffer, int block, const Crew& crew) {
    State* place = (State*)buffer + block * Own::kTeams + Own::number();
    for (int target = Own::rank(); target < kBlocks; target += kCount) send_state(crew, target, place, states[0]);
  }
};

//@ Carry
// What a scan brings along from its earlier turns. A sum keeps what rounding lost, since there may be very many.
template <class State>
struct Carry : State {};
template <class T>
  requires(T(0.5) != 0)
struct Carry<Sum<T>> : Sum<T> {
  T lost;
  Carry() : lost(0) {}
  void merge(const Sum<T>& other) {
    const T term = other.value + lost, before = this->value;
    this->value += term;
    lost = isinf(this->value) ? T(0) : term - (this->value - before);
  }
};

//@ ScanTeam
template <int kCount, int kStride, int kThreads>
struct ScanTeam {
  using Own = Seats<kCount, kStride, kThreads>;

  // Merges into each element all that come before it in its row. `carried` has those of the earlier turns.
  template <class State, int kSteps, int kRows, int kLanes>
  static void run(State (&elements)[kSteps][kRows][kLanes], Carry<State> (&carried)[kRows], unsigned char* shared = nullptr) {
    State in_warp[kSteps * kRows], totals[kSteps * kRows];
    auto total_of = [&](int vector, int warp) -> State& {
      if constexpr (Own::kWarps == 1) return totals[vector];
      else return ((State*)shared)[(vector * Own::kWarps + warp) * Own::kTeams + Own::number()];
    };
    const int own_warp = Own::rank() / Own::kInWarp;
    if (Own::kWarps > 1) __syncthreads();
#pragma unroll
    for (int vector = 0; vector < kSteps * kRows; ++vector) {
      State* lanes = elements[vector / kRows][vector % kRows];
#pragma unroll
      for (int lane = 1; lane < kLanes; ++lane) lanes[lane].merge(lanes[lane - 1]);
      State total = lanes[kLanes - 1];
#pragma unroll
      for (int distance = kStride; distance < kStride * Own::kInWarp; distance *= 2) {
        const State other = shuffled(total, distance);
        if (threadIdx.x & distance) in_warp[vector].merge(other);
        total.merge(other);
      }
      if (Own::kWarps == 1 || Own::rank() % Own::kInWarp == 0) total_of(vector, own_warp) = total;
    }
    if (Own::kWarps > 1) __syncthreads();
#pragma unroll
    for (int vector = 0; vector < kSteps * kRows; ++vector) {
      State before, total;
#pragma unroll 8
      for (int warp = 0; warp < Own::kWarps; ++warp) {
        if (warp == own_warp) before = total;
        total.merge(total_of(vector, warp));
      }
      before.merge(in_warp[vector]);
      before.merge(carried[vector % kRows]);
      carried[vector % kRows].merge(total);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) elements[vector / kRows][vector % kRows][lane].merge(before);
    }
  }
};

//@ WideTeam
// Each thread has several states. The threads share out the merging, and `read` the results after another barrier.
template <int kCount, int kStride, int kThreads>
struct WideTeam {
  using Own = Seats<kCount, kStride, kThreads>;

  // At each distance in the warp, a thread hands half of its states to its partner and takes the other half.
  template <int kDistance, int kLive, class State, int N>
  static void fold(State (&states)[N], State* place, bool owner) {
    const bool upper = (threadIdx.x & kDistance) != 0;
    if constexpr (kDistance < kStride) {
#pragma unroll
      for (int i = 0; i < kLive; ++i) {
        if (owner) place[i * Own::kTeams] = states[i];
      }
    } else if constexpr (kLive % 2 == 0) {
#pragma unroll
      for (int i = 0; i < kLive / 2; ++i) {
        State kept = states[i], given = states[i + kLive / 2];
        if (upper) kept = given, given = states[i];
        kept.merge(shuffled(given, kDistance));
        states[i] = kept;
      }
      fold<kDistance / 2, kLive / 2>(states, place + (upper ? kLive / 2 * Own::kTeams : 0), owner);
    } else {
#pragma unroll
      for (int i = 0; i < kLive; ++i) states[i].merge(shuffled(states[i], kDistance));
      fold<kDistance / 2, kLive>(states, place, owner && !upper);
    }
  }

  template <class State, int N>
  static void publish(State (&states)[N], unsigned char* shared) {
    State* place = (State*)shared + Own::rank() / Own::kInWarp * N * Own::kTeams + Own::number();
    fold<kStride * Own::kInWarp / 2, N>(states, place, true);
  }

  template <int kParts, int kItems, class State>
  static State total(const State* parts) {
    if constexpr (kParts == 1) {
      return parts[0];
    } else {
      State state = total<kParts / 2, kItems>(parts);
      state.merge(total<kParts / 2, kItems>(parts + kParts / 2 * kItems));
      return state;
    }
  }

  template <int kParts = Own::kWarps, class State, int N>
  static void collect(const State (&)[N], unsigned char* shared) {
#pragma unroll 1
    for (int item = threadIdx.x; item < N * Own::kTeams; item += kThreads) {
      ((State*)shared)[item] = total<kParts, N * Own::kTeams>((State*)shared + item);
    }
  }

  template <int kBlocks, class State, int N, class Crew>
  static void send(const State (&)[N], const unsigned char* own, unsigned char* buffer, int block, const Crew& crew) {
#pragma unroll 1
    for (int item = threadIdx.x; item < N * Own::kTeams; item += kThreads) {
      const State state = total<Own::kWarps, N * Own::kTeams>((const State*)own + item);
      for (int target = 0; target < kBlocks; ++target) send_state(crew, target, (State*)buffer + block * N * Own::kTeams + item, state);
    }
  }

  template <class State, int N>
  static void read(State (&states)[N], const unsigned char* shared) {
#pragma unroll
    for (int i = 0; i < N; ++i) states[i] = ((const State*)shared)[i * Own::kTeams + Own::number()];
  }
};
