#include <fmt/core.h>

#include <bit>
#include <limits>

#include "ir/specialize.h"
#include "ir/text.h"
#include "scheduler/cost.h"
#include "scheduler/rounds.h"
#include "tests/support/random_graph.h"
#include "tests/support/testing.h"

// The rounds against an exhaustive search, under one cost model: a step takes the predicted times of its groups, less a
// launch for each that is packed with another.

namespace fuser::test {
namespace {

constexpr int kMaxOperationsSearched = 10;
constexpr double kImpossible = std::numeric_limits<double>::infinity();

double together_us(const Groups& groups, Step::Kind kind, double one_us, double other_us) {
  return kind == Step::Kind::kHost ? one_us + other_us - kHostOperationUs
                                   : packed_us(groups.context(), one_us, other_us);
}

// Tries every set of operations as a kernel, in every order of merging, and every sequence of such sets. It may pack
// any independent kernels, even those that the scheduler gives a launch of their own.
class Search {
 public:
  using Set = uint32_t;  // of the groups, each of which is still one operation

  explicit Search(const Groups& groups) : groups_(groups), sets_(Set{1} << groups.size()) {
    for (Set set = 1; set < sets_.size(); ++set) {
      const int lowest = std::countr_zero(set);
      Entry& entry = sets_[set];
      entry.needs = sets_[set & (set - 1)].needs;
      groups.for_each_predecessor(lowest, [&](GroupId other, Edge) { entry.needs |= Set{1} << other; });
      if (std::has_single_bit(set)) consider(entry, groups[lowest].summary);
      for (Set first = (set - 1) & set; first != 0; first = (first - 1) & set) try_split(entry, first, set & ~first);
      for (Set last = set; last != 0 && (entry.needs & ~set) == 0; last = (last - 1) & set) {
        const double before_us = last == set ? 0 : sets_[set & ~last].sequence_us;
        entry.sequence_us = std::min(entry.sequence_us, before_us + sets_[last].step_us);
      }
    }
  }

  double best_us() const { return sets_.back().sequence_us; }

 private:
  struct Entry {
    Set needs = 0;
    std::optional<Summary> kernel;     // the fastest way to merge the set
    double step_us = kImpossible;      // merged or packed
    double sequence_us = kImpossible;  // in any number of steps, if it needs nothing else
  };

  static void consider(Entry& entry, const Summary& summary) {
    if (!entry.kernel || summary.predicted_us < entry.kernel->predicted_us) entry.kernel = summary;
    entry.step_us = std::min(entry.step_us, summary.predicted_us);
  }

  void try_split(Entry& entry, Set first, Set second) const {
    const Entry& early = sets_[first];
    const Entry& late = sets_[second];
    if ((early.needs & second) != 0 || early.step_us == kImpossible || late.step_us == kImpossible) return;
    const Summary& sample = groups_[std::countr_zero(first)].summary;
    if (check_kinds(groups_.graph(), sample, groups_[std::countr_zero(second)].summary)) return;
    if ((late.needs & first) == 0)
      entry.step_us = std::min(entry.step_us, together_us(groups_, sample.kind, early.step_us, late.step_us));
    if (!early.kernel || !late.kernel) return;
    const FusionContext context = groups_.context();
    std::vector<int> readers(context.readers.begin(), context.readers.end());
    for (Set rest = first | second; rest != 0; rest &= rest - 1) {
      for (const Read& read : groups_[std::countr_zero(rest)].summary.reads) --readers[read.node];
    }
    for (const Entry* side : {&early, &late}) {
      for (const Read& read : side->kernel->reads) ++readers[read.node];
    }
    const auto outcome =
        merge_summaries({context.graph, context.gpu, readers, context.idle_us}, *early.kernel, *late.kernel);
    if (const auto* fusion = std::get_if<Fusion>(&outcome)) consider(entry, fusion->merged);
  }

  const Groups& groups_;
  std::vector<Entry> sets_;
};

double scheduled_us(Groups& groups) {
  double total = 0;
  for (const Pack& pack : run_rounds(groups, {}, nullptr).packing.packs) {
    const Summary& first = groups[pack[0]].summary;
    double step_us = first.predicted_us;
    for (GroupId id : std::span(pack).subspan(1))
      step_us = together_us(groups, first.kind, step_us, groups[id].summary.predicted_us);
    total += step_us;
  }
  return total;
}

// The graphs are small, so launches take most of their time. With slower memory, bytes do, as for large tensors.
class BestPartition : public testing::TestWithParam<int> {};

TEST_P(BestPartition, IsOnAverageWithinTwoPercentOfTheSchedule) {
  Gpu gpu = find_gpu("h100");
  gpu.peak_bytes_per_us /= GetParam();
  double excess = 0;
  int graphs = 0;
  for (uint64_t seed : random_seeds(400)) {
    const Graph declared = parse_graph(random_graph_text(seed, seed % 3 == 0));
    const Graph graph = simplify(specialize(declared, usual_binding(declared)));
    Groups groups(graph, gpu);
    if (groups.size() < 3 || groups.size() > kMaxOperationsSearched) continue;
    const double best_us = Search(groups).best_us();
    // Recomputation can beat every partition, and earns no credit for that.
    const double over = std::max(scheduled_us(groups) / best_us - 1, 0.0);
    if (over > 0.1) fmt::print("seed {} is {:.0f}% over {:.1f} us\n", seed, 100 * over, best_us);
    excess += over;
    ++graphs;
  }
  fmt::print("{} graphs, on average {:.2f}% over the best partition\n", graphs, 100 * excess / graphs);
  EXPECT_LE(excess / graphs, 0.02);
}

INSTANTIATE_TEST_SUITE_P(MemorySlowerBy, BestPartition, testing::Values(1, 1000), testing::PrintToStringParamName());

}  // namespace
}  // namespace fuser::test
