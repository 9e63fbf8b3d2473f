#include "scheduler/why.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/in_place.h"
#include "scheduler/boundaries.h"
#include "scheduler/nearest_names.h"
#include "scheduler/pair_history.h"

namespace fuser {
namespace {

constexpr size_t kShownSteps = 12;

struct Link {
  GroupId from;
  GroupId to;
  Edge edge;
};
using Path = std::vector<Link>;

// A path with the fewest links from one of `sources` to one of `targets`.
Path find_path(const Groups& groups, std::span<const GroupId> sources, std::span<const GroupId> targets) {
  enum Role : uint8_t { kUnseen, kSource, kTarget, kSeen };
  std::vector<Role> roles(groups.size(), kUnseen);
  for (GroupId id : sources) roles[id] = kSource;
  for (GroupId id : targets) roles[id] = kTarget;
  std::vector<Link> onward(groups.size());
  std::vector<GroupId> queue(targets.begin(), targets.end());
  Path path;
  for (size_t next = 0; next < queue.size() && path.empty(); ++next) {
    const GroupId id = queue[next];
    groups.for_each_predecessor(id, [&](GroupId other, Edge edge) {
      if (roles[other] == kSource && path.empty()) path = {{other, id, edge}};
      if (roles[other] != kUnseen) return;
      roles[other] = kSeen;
      onward[other] = {other, id, edge};
      queue.push_back(other);
    });
  }
  while (!path.empty() && roles[path.back().to] != kTarget) path.push_back(onward[path.back().to]);
  return path;
}

// The answer for two operations that both run.
class Inquiry {
 public:
  Inquiry(const Schedule& schedule, NodeId one, NodeId other)
      : schedule_(schedule),
        graph_(schedule.graph),
        one_(one),
        other_(other),
        groups_(graph_, schedule.gpu),
        history_(groups_, one, other, schedule.options.force),
        fusion_(run_rounds(groups_, schedule.options, &history_)) {}

  Answer run() {
    if (history_.joining()) return fused(*history_.joining());
    const std::vector<GroupId>& ones = history_.holders(0);
    const std::vector<GroupId>& others = history_.holders(1);
    if (ones.empty() || others.empty()) {
      return {"removed",
              {},
              fmt::format("{} is never computed: its readers use none of its elements.\n",
                          name(ones.empty() ? one_ : other_))};
    }
    Path path = find_path(groups_, ones, others);
    if (path.empty()) path = find_path(groups_, others, ones);
    const GroupId first = path.empty() ? ones.front() : path.front().from;
    const GroupId second = path.empty() ? others.front() : path.back().to;
    const auto refusal = std::ranges::find_if(fusion_.refusals, [&](const Refusal& entry) {
      return std::minmax(entry.pair.first, entry.pair.second) == std::minmax(first, second);
    });
    if (refusal != fusion_.refusals.end()) return refused(*refusal);
    return path.empty() ? independent(first, second) : far_apart(path);
  }

 private:
  const std::string& name(NodeId id) const { return graph_[id].name; }
  std::string both() const { return fmt::format("{} and {}", name(one_), name(other_)); }

  static std::string when(const PairHistory::Event& event) {
    return event.round == 0 ? "before the first round" : fmt::format("in round {}", event.round);
  }

  std::string event_text(const PairHistory::Event& event) const {
    constexpr std::array<std::string_view, 3> kForms = {"{} was merged with {}",
                                                        "{} was recomputed in the kernel of {}",
                                                        "the work of {} was packed into one launch with that of {}"};
    const Pair& pair = event.pair;
    return fmt::format(fmt::runtime(kForms[static_cast<size_t>(event.how)]), name(pair.names.producer),
                       name(pair.names.consumer)) +
           fmt::format(" {}, saving {} us", when(event), time_text(pair.saving_us));
  }

  Answer fused(const PairHistory::Event& event) {
    const auto step = std::ranges::find_if(schedule_.steps, [&](const Step& entry) {
      return std::ranges::binary_search(entry.nodes, one_) && std::ranges::binary_search(entry.nodes, other_);
    });
    expect(step != schedule_.steps.end(), "the rounds decide the same again");
    Answer answer{
        "fused", {}, fmt::format("{} are fused, in the kernel {}.\n  {}\n", both(), step->name, event_text(event))};
    if (event.how != Joining::kPacked) return answer;
    for (GroupId first : history_.holders(0)) {
      for (GroupId second : history_.holders(1)) {
        if (const std::string text = double_read_text(first, second, answer.reason); !text.empty()) {
          answer.text += text;
          return answer;
        }
      }
    }
    return answer;
  }

  // Why two independent kernels each load a tensor, if they do.
  std::string double_read_text(GroupId first, GroupId second, std::optional<Reason>& reason) {
    if (groups_.precedes(second, first)) std::swap(first, second);
    const Summary& one = groups_[first].summary;
    const Summary& other = groups_[second].summary;
    const auto* shared = std::ranges::find_if(one.reads, [&](const Read& read) {
      const Read* twin = other.find_read(read.node);
      return twin != nullptr && pairs_readers(graph_, one, read) && pairs_readers(graph_, other, *twin);
    });
    if (first == second || shared == one.reads.end()) return "";
    const auto outcome = evaluate(groups_, first, second, schedule_.options.force);
    if (const auto* fusion = std::get_if<Fusion>(&outcome)) {
      return fmt::format(
          "  each loads {}; merging them would save {} us, but only neighbours among its readers are tried\n",
          name(shared->node), time_text(fusion->saving_us));
    }
    const auto& rejection = std::get<Rejection>(outcome);
    reason = rejection.reason;
    return fmt::format("  each loads {}, since they cannot be merged ({}): {}\n", name(shared->node),
                       info(rejection.reason).code, rejection.message(graph_));
  }

  std::string loss_text() const {
    if (!history_.loss()) return "";
    return fmt::format("  lost to a better fusion: fusing them would have saved {} us, but first {}\n",
                       time_text(history_.loss()->saving_us), event_text(history_.loss()->winner));
  }

  std::string_view verdict(std::string_view otherwise) const { return history_.loss() ? "lost" : otherwise; }

  Answer with_reason(std::string_view otherwise, const Rejection& rejection, const std::string& details) const {
    const ReasonInfo& reason = info(rejection.reason);
    return {verdict(otherwise), rejection.reason,
            fmt::format("{} are not fused ({}, {}): {}\n{}{}  hint: {}\n", both(), reason.code, reason.kind,
                        rejection.message(graph_), loss_text(), details, reason.hint)};
  }

  const Boundary* boundary_at(Edge edge) const {
    const auto found = std::ranges::find_if(schedule_.boundaries, [&](const Boundary& boundary) {
      return boundary.producer == edge.producer && boundary.consumer == edge.consumer;
    });
    return found == schedule_.boundaries.end() ? nullptr : &*found;
  }

  std::string link_text(Edge edge) const {
    if (const Boundary* boundary = boundary_at(edge)) return fmt::format("    {}\n", boundary_text(graph_, *boundary));
    return fmt::format("    {} runs before {}, since library calls keep their order\n", name(edge.producer),
                       name(edge.consumer));
  }

  std::string path_text(const Path& path) const {
    const size_t shown = std::min(path.size(), kShownSteps);
    std::string text;
    for (size_t place = 0; place < shown; ++place) text += link_text(path[place].edge);
    return shown == path.size() ? text : text + fmt::format("    and {} more\n", path.size() - shown);
  }

  Answer refused(const Refusal& refusal) const {
    const auto& [first, second, names, saving] = refusal.pair;
    std::string details;
    if (refusal.rejection.reason == Reason::kCycle) {
      // Through the group that the message names.
      const GroupId third = groups_.owner(std::get<Rejection::Named>(refusal.rejection.figures[0]).node);
      Path path = find_path(groups_, {&first, 1}, {&third, 1});
      std::ranges::copy(find_path(groups_, {&third, 1}, {&second, 1}), std::back_inserter(path));
      details = "  the path:\n" + path_text(path);
    }
    groups_.for_each_predecessor(second, [&, first = first](GroupId other, Edge edge) {
      const Boundary* boundary = other == first ? boundary_at(edge) : nullptr;
      if (boundary == nullptr) return;
      details += fmt::format("  the boundary {} -> {} costs {} us{}\n", name(edge.producer), name(edge.consumer),
                             time_text(boundary->cost_us), boundary_place(graph_, *boundary));
    });
    return with_reason("refused", refusal.rejection, details);
  }

  Answer far_apart(const Path& path) const {
    std::string text = fmt::format("{} are far apart.\n{}  between them:\n{}", both(), loss_text(), path_text(path));
    std::vector<Reason> hinted;
    for (size_t place = 0; place < std::min(path.size(), kShownSteps); ++place) {
      const Boundary* boundary = boundary_at(path[place].edge);
      if (boundary == nullptr || std::ranges::contains(hinted, boundary->rejection.reason)) continue;
      const ReasonInfo& reason = info(hinted.emplace_back(boundary->rejection.reason));
      text += fmt::format("  hint for {}: {}\n", reason.code, reason.hint);
    }
    return {verdict("far-apart"), {}, text};
  }

  Answer independent(GroupId first, GroupId second) {
    std::string details = "  neither needs the other\n";
    if (!schedule_.options.fuse) return with_reason("independent", {Reason::kFusionOff}, details);
    std::optional<Reason> unmerged;
    details += double_read_text(first, second, unmerged);
    return with_reason("independent", why_not_packed(groups_, fusion_.plans, fusion_.packing, first, second), details);
  }

  const Schedule& schedule_;
  const Graph& graph_;
  NodeId one_;
  NodeId other_;
  Groups groups_;
  PairHistory history_;
  FusionResult fusion_;
};

// What a name stands for in the simplified graph.
struct Subject {
  NodeId node;  // never a view; kNoNode if nothing stands for it
  bool removed = false;
  std::string notes;
};

[[noreturn]] void refuse_name(const Schedule& schedule, std::string_view typed) {
  std::vector<std::string_view> names;
  for (NodeId id = 0; id < schedule.graph.size(); ++id) {
    if (schedule.graph[id].op != Op::kLiteral) names.push_back(schedule.graph[id].name);
  }
  for (const Removal& removal : schedule.removals) names.push_back(removal.name);
  if (names.empty()) refuse("the graph has no values");
  refuse("the graph has no value named '{}'; the nearest are {}", typed, fmt::join(nearest_names(typed, names), ", "));
}

Subject resolve(const Schedule& schedule, std::string_view name) {
  const Graph& graph = schedule.graph;
  Subject subject{graph.find(name).value_or(kNoNode)};
  if (subject.node == kNoNode) {
    const auto removal = std::ranges::find(schedule.removals, name, &Removal::name);
    if (removal == schedule.removals.end()) refuse_name(schedule, name);
    const std::string cause = removal->cause == Removal::Cause::kDead ? "no result depends on it"
                              : removal->cause == Removal::Cause::kIdle
                                  ? "it only hands on " + graph[removal->replacement].name
                                  : "it repeats " + graph[removal->replacement].name;
    subject = {removal->replacement, true, fmt::format("{} was removed by simplification: {}.\n", name, cause)};
  }
  if (subject.node != kNoNode && graph.is_view(subject.node)) {
    const NodeId view = std::exchange(subject.node, graph.base(subject.node));
    subject.notes +=
        fmt::format("{} is a view of {}, and takes no work.\n", graph[view].name, graph[subject.node].name);
  }
  return subject;
}

bool is_computed(const Graph& graph, NodeId id) { return graph[id].op == Op::kResult || step_kind(graph, id); }

std::string whereabouts(const Schedule& schedule, NodeId id) {
  const Node& node = schedule.graph[id];
  if (is_idle_store(schedule.graph, id))
    return fmt::format("{} needs no kernel, since its scatter writes straight into the input.\n", node.name);
  if (!is_computed(schedule.graph, id))
    return fmt::format("{} {}, so no kernel computes it.\n", node.name,
                       node.op == Op::kInput ? "is an input" : "has no elements");
  for (const Step& step : schedule.steps) {
    if (std::ranges::binary_search(step.nodes, id))
      return fmt::format("{} comes from the {} {}.\n", node.name, step.is_listed() ? "kernel" : "call", step.name);
  }
  return fmt::format("{} is never computed.\n", node.name);
}

Answer answer_for(const Schedule& schedule, NodeId one, NodeId other) {
  const Graph& graph = schedule.graph;
  if (one == kNoNode || other == kNoNode) return {"removed"};
  auto operation = [&](NodeId id) { return graph[id].op == Op::kResult ? graph[id].operands[0] : id; };
  const bool computed = is_computed(graph, one) && is_computed(graph, other);
  if (computed && operation(one) != operation(other)) return Inquiry(schedule, one, other).run();
  return {computed ? "same" : "not-computed",
          {},
          whereabouts(schedule, one) + (one == other ? "" : whereabouts(schedule, other))};
}

}  // namespace

Answer why(const Schedule& schedule, std::string_view one, std::string_view other) {
  const Subject first = resolve(schedule, one);
  const Subject second = resolve(schedule, other);
  Answer answer = answer_for(schedule, first.node, second.node);
  answer.text = first.notes + (one == other ? "" : second.notes) + answer.text;
  if (first.removed || second.removed) answer.verdict = "removed";
  return answer;
}

}  // namespace fuser
