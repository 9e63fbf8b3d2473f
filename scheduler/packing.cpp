#include "scheduler/packing.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <xxhash.h>

#include <algorithm>
#include <queue>

#include "scheduler/cost.h"
#include "scheduler/ordering.h"

namespace fuser {
namespace {

// Each form is code to compile, and the launch has the registers of the hungriest.
constexpr int kMaxForms = 12;
// So a kernel that takes this many times an idle one shares a launch only with its own form, or its direct neighbours.
constexpr double kLongFactor = 10;
// A kernel that writes more is long beside a launch, which is all that running it early would save.
constexpr int64_t kMaxEarlyBytes = int64_t{16} << 20;

bool shares_launches(const Plan& plan) {
  return std::ranges::all_of(plan.stages, [](const Stage& stage) { return stage.mapping.shares_launches(); });
}

// A launch has the registers of its hungriest form, and a plain stream of loads and stores needs every thread resident.
bool is_hungry(const Plan& plan) {
  constexpr size_t kManyValues = 60;
  return std::ranges::any_of(plan.stages, [](const Stage& stage) {
    return stage.work.passes > 0 || stage.work.all_words > 0 || stage.body.values.size() > kManyValues;
  });
}

Rejection own_launch(const Groups& groups, GroupId id) {
  return {Reason::kForeachLaunch, {Rejection::Named{groups.name_node(id)}}};
}

Rejection early_memory(const Groups& groups, GroupId id, int64_t bytes) {
  return {Reason::kForeachMemory, {Rejection::Named{groups.name_node(id)}, Rejection::Bytes{bytes}}};
}

// Walks the sequence. A kernel takes along the ready ones that are next in line, that lie equally deep in the graph, or
// that have the form of one that it has taken.
class Packer {
 public:
  Packer(const Groups& groups, std::span<const GroupId> order, const Plans& plans)
      : groups_(groups),
        plans_(plans),
        liveness_(groups, order),
        sequence_(order_for_memory(groups, order, liveness_)),
        entries_(groups.size()),
        long_us_(kLongFactor * groups.context().idle_us),
        allowance_(memory_allowance(groups.graph())),
        room_(allowance_) {
    const std::vector<int> depths = depths_of(groups, order);
    for (int place = 0; place < std::ssize(sequence_); ++place) describe(place, depths);
    for (GroupId id : sequence_) {
      if (liveness_.is_ready(id)) enqueue(id);
    }
  }

  Packing run() {
    for (GroupId id : sequence_) {
      room_ += entries_[id].held_bytes;
      if (entries_[id].taken) continue;
      launch_ = {};
      add(id);
      if (kind(id) == Step::Kind::kHost) take_all(ready_hosts_);
      if (kind(id) == Step::Kind::kKernel) fill_launch(id);
      std::ranges::sort(launch_.members, {}, [&](GroupId member) { return entries_[member].place; });
      liveness_.run(launch_.members, [&](GroupId other) { enqueue(other); });
      packing_.packs.push_back(std::move(launch_.members));
    }
    packing_.peak_bytes = liveness_.peak_bytes();
    return std::move(packing_);
  }

 private:
  struct Entry {
    int place = 0;  // in the sequence
    int depth = 0;
    uint64_t form = 0;
    int64_t held_bytes = 0;       // more, from when it runs until its place
    GroupId previous = kNoGroup;  // of those that have not been taken
    GroupId next = kNoGroup;
    bool taken = false;
    bool queued = false;
  };
  struct Launch {
    Pack members;
    absl::InlinedVector<uint64_t, kMaxForms> forms;
    int words = 0;
    GroupId passed = kNoGroup;  // the last that was next in line, and could not join
    GroupId longest = kNoGroup;
    GroupId hungry = kNoGroup;  // one such member
    double plain_us = 0;        // the others' traffic
    int64_t written_early = 0;  // by those that leave their place
    int64_t freed_late = 0;     // by the others
  };
  // Places in the sequence, the first on top.
  using Queue = std::priority_queue<int, std::vector<int>, std::greater<>>;
  using Queues = absl::flat_hash_map<std::pair<int, uint64_t>, Queue>;  // by device and something else

  Step::Kind kind(GroupId id) const { return groups_[id].summary.kind; }
  int device(GroupId id) const { return groups_[id].summary.device.index; }

  double time_us(GroupId id) const { return groups_[id].summary.predicted_us; }
  GroupId longer(GroupId one, GroupId other) const { return time_us(other) > time_us(one) ? other : one; }

  double plain_us(GroupId id) const {
    return is_hungry(*plans_[id]) ? 0 : memory_us(static_cast<double>(plans_[id]->bytes), groups_.context().gpu);
  }

  void describe(int place, std::span<const int> depths) {
    const GroupId id = sequence_[place];
    Entry& entry = entries_[id];
    entry = {.place = place, .depth = depths[id]};
    if (plans_[id]) entry.form = form_of(*plans_[id]);
    if (place > 0) entries_[entry.previous = sequence_[place - 1]].next = id;
  }

  void enqueue(GroupId id) {
    Entry& entry = entries_[id];
    if (std::exchange(entry.queued, true)) return;
    if (kind(id) == Step::Kind::kHost) ready_hosts_.push_back(id);
    if (kind(id) != Step::Kind::kKernel || !shares_launches(*plans_[id])) return;
    if (liveness_.taken_bytes(id) > kMaxEarlyBytes) return;
    by_depth_[{device(id), entry.depth}].push(entry.place);
    by_form_[{device(id), entry.form}].push(entry.place);
  }

  void add(GroupId id) {
    Entry& entry = entries_[id];
    entry.taken = true;
    if (entry.previous != kNoGroup) entries_[entry.previous].next = entry.next;
    if (entry.next != kNoGroup) entries_[entry.next].previous = entry.previous;
    if (entry.previous == kNoGroup) first_ = entry.next;
    launch_.members.push_back(id);
    if (!plans_[id]) return;
    if (!std::ranges::contains(launch_.forms, entry.form)) launch_.forms.push_back(entry.form);
    launch_.longest = launch_.longest == kNoGroup ? id : longer(launch_.longest, id);
    if (is_hungry(*plans_[id])) launch_.hungry = id;
    launch_.plain_us += plain_us(id);
    launch_.words += plans_[id]->argument_words();
  }

  void take_all(std::vector<GroupId>& ids) {
    for (GroupId id : std::exchange(ids, {})) {
      if (!entries_[id].taken) add(id);
    }
  }

  void fill_launch(GroupId leader) {
    launch_.freed_late = liveness_.shared_bytes(leader);
    // Each search ends after a few refusals, so that all of them together take linear time.
    constexpr int kMostPassed = 4;
    const bool shares = shares_launches(*plans_[leader]);
    if (shares) take_from(by_depth_, entries_[leader].depth);
    GroupId next = first_;
    for (int passed = 0; next != kNoGroup && passed < (shares ? kMostPassed : 1);) {
      const GroupId id = std::exchange(next, entries_[next].next);
      if (kind(id) != Step::Kind::kKernel) continue;
      if (!liveness_.is_ready(id) || device(id) != device(leader)) break;
      if (try_adding(id)) continue;
      if (!is_next(id)) break;
      launch_.passed = id;
      launch_.freed_late += liveness_.shared_bytes(id);
      ++passed;
    }
    for (size_t form = 0; shares && form < launch_.forms.size(); ++form) take_from(by_form_, launch_.forms[form]);
  }

  void take_from(Queues& queues, uint64_t key) {
    const auto found = queues.find({device(launch_.members[0]), key});
    if (found == queues.end()) return;
    for (Queue& queue = found->second; !queue.empty(); queue.pop()) {
      const GroupId id = sequence_[queue.top()];
      if (!entries_[id].taken && !try_adding(id)) return;
    }
  }

  bool try_adding(GroupId id) {
    const GroupId leader = launch_.members[0];
    if (const auto rejection = check(id)) {
      const bool repeats = !packing_.refusals.empty() && packing_.refusals.back().pair.first == leader &&
                           packing_.refusals.back().pair.second == id;
      if (!repeats) packing_.refusals.push_back({{leader, id, groups_.sibling_edge(leader, id)}, *rejection});
      return false;
    }
    if (keeps_its_place(id)) {
      launch_.freed_late += liveness_.shared_bytes(id);
    } else {
      const int64_t bytes = liveness_.taken_bytes(id);
      entries_[id].held_bytes = std::max<int64_t>(bytes - liveness_.freed_bytes(id), 0);
      room_ -= entries_[id].held_bytes;
      launch_.written_early += bytes - entries_[id].held_bytes;
    }
    add(id);
    return true;
  }

  bool is_next(GroupId id) const { return entries_[id].previous == launch_.passed; }

  // One that is next anyway writes no earlier than it would. But what the others read is freed only after all of them.
  bool keeps_its_place(GroupId id) const {
    return is_next(id) && (launch_.freed_late <= allowance_ || liveness_.taken_bytes(id) == 0);
  }

  std::optional<Rejection> check(GroupId id) const {
    for (GroupId side : {launch_.members[0], id}) {
      if (!shares_launches(*plans_[side])) return own_launch(groups_, side);
    }
    const bool new_form = !std::ranges::contains(launch_.forms, entries_[id].form);
    if (launch_.words + plans_[id]->argument_words() > kMaxArgumentWords ||
        (new_form && launch_.forms.size() == kMaxForms))
      return Rejection{Reason::kForeachLimit, {std::ssize(launch_.members), std::ssize(launch_.forms)}};
    auto too_long = [&](GroupId other_code, double work_us) {
      return Rejection{Reason::kForeachLong, {Rejection::Named{groups_.name_node(other_code)}, work_us}};
    };
    const GroupId hungry = is_hungry(*plans_[id]) ? id : launch_.hungry;
    if (const double plain = launch_.plain_us + plain_us(id); hungry != kNoGroup && plain > long_us_ / 2)
      return too_long(hungry, plain);
    // Packed code checks its bounds, which costs registers where rows are held in them.
    if (plans_[id]->stages.front().work.passes > 1 && std::min(time_us(id), time_us(launch_.longest)) > 2 * long_us_)
      return too_long(id, time_us(launch_.longest));
    const bool is_neighbour = is_next(id) && entries_[id].depth == entries_[launch_.members[0]].depth;
    if (const GroupId longest = longer(launch_.longest, id); new_form && !is_neighbour && time_us(longest) > long_us_)
      return too_long(longest == id ? launch_.longest : id, time_us(longest));
    const int64_t bytes = liveness_.taken_bytes(id);
    if (keeps_its_place(id) || bytes <= std::min(kMaxEarlyBytes, room_ - launch_.written_early)) return std::nullopt;
    return early_memory(groups_, id, bytes);
  }

  const Groups& groups_;
  const Plans& plans_;
  Liveness liveness_;
  std::vector<GroupId> sequence_;
  std::vector<Entry> entries_;
  GroupId first_ = kNoGroup;  // that has not been taken
  Queues by_depth_;
  Queues by_form_;
  std::vector<GroupId> ready_hosts_;
  double long_us_;
  int64_t allowance_;
  int64_t room_;  // for the results of kernels that run early
  Launch launch_;
  Packing packing_;
};

}  // namespace

std::vector<int> depths_of(const Groups& groups, std::span<const GroupId> order) {
  std::vector<int> depths(groups.size());
  for (GroupId id : order) {
    // Host work on the inputs alone holds no kernel back from its neighbours.
    depths[id] = groups[id].summary.kind == Step::Kind::kHost ? -1 : 0;
    groups.for_each_predecessor(id, [&](GroupId other, Edge) { depths[id] = std::max(depths[id], depths[other] + 1); });
  }
  return depths;
}

uint64_t form_of(const Plan& plan) {
  absl::InlinedVector<int32_t, 256> words;
  for (const Stage& stage : plan.in_launch(0)) {
    for (const Value& value : stage.body.values) {
      words.insert(words.end(),
                   {static_cast<int>(value.kind), static_cast<int>(value.op), static_cast<int>(value.type)});
      words.insert(words.end(), value.operands.begin(), value.operands.end());
    }
  }
  return XXH3_64bits(words.data(), words.size() * sizeof(int32_t));
}

Packing pack_groups(const Groups& groups, std::span<const GroupId> order, const Plans& plans) {
  return Packer(groups, order, plans).run();
}

Packing pack_nothing(const Groups& groups, std::span<const GroupId> order) {
  Packing packing;
  Liveness liveness(groups, order);
  for (GroupId id : order) liveness.run(packing.packs.emplace_back(1, id), [](GroupId) {});
  packing.peak_bytes = liveness.peak_bytes();
  return packing;
}

Rejection why_not_packed(const Groups& groups, const Plans& plans, const Packing& packing, GroupId one, GroupId other) {
  using Named = Rejection::Named;
  if (const auto rejection = check_kinds(groups.graph(), groups[one].summary, groups[other].summary)) return *rejection;
  std::vector<size_t> pack_of(groups.size());
  for (size_t pack = 0; pack < packing.packs.size(); ++pack) {
    for (GroupId id : packing.packs[pack]) pack_of[id] = pack;
  }
  const GroupId early = pack_of[one] < pack_of[other] ? one : other;
  const GroupId late = early == one ? other : one;
  for (GroupId id : {early, late}) {
    if (plans[id] && !shares_launches(*plans[id])) return own_launch(groups, id);
  }
  NodeId awaited = kNoNode;
  groups.for_each_predecessor(late, [&](GroupId id, Edge edge) {
    if (pack_of[id] >= pack_of[early]) awaited = edge.producer;
  });
  const Named early_name{groups.name_node(early)};
  const Named late_name{groups.name_node(late)};
  if (awaited != kNoNode) return {Reason::kForeachOrder, {late_name, Named{awaited}, early_name}};

  std::optional<Rejection> found;
  const int64_t bytes = Liveness(groups, groups.in_order()).taken_bytes(late);
  if (bytes > kMaxEarlyBytes) found = early_memory(groups, late, bytes);
  for (const auto& [pair, rejection] : packing.refusals) {
    if (pack_of[pair.first] != pack_of[early]) continue;
    if (pair.second == late) return rejection;
    // It stood in line behind the one that was refused.
    if (found || form_of(*plans[pair.second]) != form_of(*plans[late])) continue;
    if (rejection.reason == Reason::kForeachLimit || rejection.reason == Reason::kForeachLong) found = rejection;
    if (rejection.reason == Reason::kForeachMemory && bytes > 0) found = early_memory(groups, late, bytes);
  }
  return found.value_or(Rejection{Reason::kForeachLater, {late_name, early_name}});
}

}  // namespace fuser
