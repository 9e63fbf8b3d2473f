#include <fmt/core.h>

#include <map>
#include <set>

#include "scheduler/plan.h"
#include "scheduler/summary.h"
#include "scheduler/why.h"
#include "tests/support/random_graph.h"
#include "tests/support/scheduling.h"
#include "tests/support/testing.h"

// Over random graphs: no boundary lacks a reason, and each reason is true. The checks look only at the graph, the steps
// and the kernels' plans, and at nothing that the rounds keep.

namespace fuser::test {
namespace {

using Kind = Step::Kind;

class Audit {
 public:
  explicit Audit(const Schedule& schedule) : schedule_(schedule), graph_(schedule.graph), steps_(schedule.steps) {
    for (const Step& step : steps_) add_step(step);
    for (size_t later = 0; later < steps_.size(); ++later) {
      ancestors_.emplace_back();
      for (size_t earlier = 0; earlier < later; ++earlier) {
        if (!waits_for(later, earlier)) continue;
        ancestors_[later].insert(earlier);
        ancestors_[later].insert(ancestors_[earlier].begin(), ancestors_[earlier].end());
      }
    }
  }

  void expect_every_crossing_has_a_boundary() const {
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (NodeId value : reads_[step]) {
        if (!writer_.contains(value)) continue;
        EXPECT_LT(writer_.at(value), step) << graph_[value].name;
        auto covers = [&](const Boundary& boundary) {
          return boundary.producer == value && has(step, boundary.consumer);
        };
        EXPECT_TRUE(std::ranges::any_of(schedule_.boundaries, covers))
            << graph_[value].name << " into " << steps_[step].name;
      }
    }
  }

  // A recomputed node is in several steps, and the boundary is between two of them.
  bool is_true(const Boundary& boundary) const {
    for (size_t to = 0; to < steps_.size(); ++to) {
      for (size_t from = 0; from < to; ++from) {
        if (has(from, boundary.producer) && has(to, boundary.consumer) && holds(boundary, from, to)) return true;
      }
    }
    return false;
  }

  bool share_a_step(NodeId one, NodeId other) const {
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (has(step, one) && has(step, other)) return true;
    }
    return false;
  }

 private:
  bool has(size_t step, NodeId node) const { return std::ranges::contains(steps_[step].nodes, node); }
  bool stores_into(size_t step, NodeId input) const { return has(step, graph_.store_into(input)); }

  void add_step(const Step& step) {
    const size_t number = reads_.size();
    std::set<NodeId>& reads = reads_.emplace_back();
    for (const auto& plan : step.plans) {
      for (const Stage& stage : plan->stages) {
        for (const Buffer& buffer : stage.body.buffers) {
          const bool own = writer_.contains(buffer.node) && writer_.at(buffer.node) == number;
          if (buffer.scratch < 0 && buffer.read && !own) reads.insert(buffer.node);
          if (buffer.scratch < 0 && buffer.written && graph_[buffer.node].op != Op::kInput)
            writer_[buffer.node] = number;
        }
        for (const Value& value : stage.body.values) {
          if (value.kind == Value::Kind::kHostScalar) reads.insert(graph_.base(value.node));
        }
      }
    }
    if (step.kind == Kind::kKernel) return;
    for (NodeId id : step.nodes) {
      writer_[id] = number;
      for (NodeId operand : graph_[id].operands) {
        if (!has(number, graph_.base(operand))) reads.insert(graph_.base(operand));
      }
    }
  }

  bool waits_for(size_t later, size_t earlier) const {
    auto is_made = [&](NodeId value) { return writer_.contains(value) && writer_.at(value) == earlier; };
    auto is_overwritten = [&](NodeId value) { return stores_into(later, value); };
    return (steps_[later].kind == Kind::kLibrary && steps_[earlier].kind == Kind::kLibrary) ||
           std::ranges::any_of(reads_[later], is_made) || std::ranges::any_of(reads_[earlier], is_overwritten);
  }

  bool holds(const Boundary& boundary, size_t from, size_t to) const {
    const auto& figures = boundary.rejection.figures;
    auto named = [&] { return std::get<Rejection::Named>(figures[0]).node; };
    auto number = [&](int position) { return std::get<int64_t>(figures[position]); };
    auto is_step_of_named = [&](Kind kind) {
      return (has(from, named()) && steps_[from].kind == kind) || (has(to, named()) && steps_[to].kind == kind);
    };
    const bool kernels = steps_[from].kind == Kind::kKernel && steps_[to].kind == Kind::kKernel;
    switch (boundary.rejection.reason) {
      case Reason::kDeviceMismatch:
        return steps_[from].device != steps_[to].device && std::get<Device>(figures[0]) == steps_[from].device &&
               std::get<Device>(figures[1]) == steps_[to].device;
      case Reason::kCycle:
        return std::ranges::any_of(
            ancestors_[to], [&](size_t third) { return has(third, named()) && ancestors_[third].contains(from); });
      case Reason::kExtern:
        return is_step_of_named(Kind::kLibrary);
      case Reason::kTransfer:
        return is_step_of_named(Kind::kTransfer);
      case Reason::kInPlaceHazard:
        return kernels && (stores_into(to, named()) || stores_into(from, named())) &&
               (reads_[from].contains(named()) || reads_[to].contains(named()));
      case Reason::kIndexMismatch:
        return kernels && has(from, named()) && reads_[to].contains(named()) && moves_elements(from, to);
      case Reason::kShapeMismatch:
        return kernels && has_domain(from, number(0)) && has_domain(to, number(1));
      case Reason::kReductionAxes:
        return kernels && is_step_of_named(Kind::kKernel) &&
               (graph_[named()].kind() == OpKind::kReduction || graph_[named()].kind() == OpKind::kScan);
      case Reason::kScatter:
        return kernels && is_step_of_named(Kind::kKernel) && graph_[named()].kind() == OpKind::kScatter;
      case Reason::kTooLarge:
        return number(0) > kMaxCode || number(1) > kMaxTensors || number(2) > kMaxReductions;
      case Reason::kUnprofitable:
        return std::get<double>(figures[0]) > std::get<double>(figures[1]) && boundary.cost_us == 0;
      case Reason::kBarrier:
        return graph_[named()].op == Op::kBarrier && has(from, named()) && reads_[to].contains(named());
      case Reason::kRoundLimit:
        return std::ssize(schedule_.rounds) >= schedule_.options.rounds - 1;
      case Reason::kFusionOff:
        return !schedule_.options.fuse;
      default:
        return false;  // packing concerns only kernels with nothing between them
    }
  }

  // Without a view, an index, a reduction or a broadcast, every element stays with its thread.
  bool moves_elements(size_t from, size_t to) const {
    auto moves = [&](NodeId id) {
      const Node& node = graph_[id];
      auto is_broadcast = [&](NodeId operand) {
        return graph_[operand].op != Op::kLiteral && graph_[operand].type.shape != node.type.shape;
      };
      return node.kind() != OpKind::kPointwise || std::ranges::any_of(node.operands, is_broadcast);
    };
    return std::ranges::any_of(steps_[from].nodes, moves) || std::ranges::any_of(steps_[to].nodes, moves);
  }

  bool has_domain(size_t step, int64_t points) const {
    return std::ranges::any_of(steps_[step].nodes, [&](NodeId id) {
      const NodeId domain = graph_[id].kind() == OpKind::kReduction ? graph_[id].operands[0] : id;
      return graph_[domain].type.elements().hint() == points;
    });
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const std::vector<Step>& steps_;
  std::vector<std::set<NodeId>> reads_;  // by step, from memory
  std::map<NodeId, size_t> writer_;
  std::vector<std::set<size_t>> ancestors_;
};

Schedule random_schedule(uint64_t seed) {
  const ScheduleOptions options = {.fuse = seed % 23 != 0, .rounds = seed % 11 == 0 ? 2 : 10};
  return schedule_from(random_graph_text(seed, seed % 3 == 0), options, seed % 2 == 0 ? "h100" : "tiny");
}

TEST(RandomBoundaries, EachHasAReasonThatIsTrueOfTheFinalSchedule) {
  std::set<Reason> seen;
  for (uint64_t seed : random_seeds(1500)) {
    SCOPED_TRACE(fmt::format("FUSER_RANDOM_SEED={}", seed));
    const Schedule schedule = random_schedule(seed);
    const Audit audit(schedule);
    audit.expect_every_crossing_has_a_boundary();
    for (const Boundary& boundary : schedule.boundaries) {
      seen.insert(boundary.rejection.reason);
      EXPECT_TRUE(audit.is_true(boundary)) << boundary_text(schedule.graph, boundary);
      EXPECT_GE(boundary.cost_us, 0);
      EXPECT_NE(boundary.location(schedule.graph), "");
    }
    EXPECT_TRUE(std::ranges::is_sorted(schedule.boundaries, std::greater(), &Boundary::cost_us));
  }
  EXPECT_GE(seen.size(), 10) << "the graphs no longer bring out most reasons";
}

TEST(RandomBoundaries, WhyAnswersForAnyTwoValuesAndAgreesWithTheSchedule) {
  for (uint64_t seed : random_seeds(150)) {
    const Schedule schedule = random_schedule(seed);
    const Graph& graph = schedule.graph;
    const Audit audit(schedule);
    for (NodeId other = 0; other < graph.size(); ++other) {
      for (NodeId one = 0; one < other; ++one) {
        if (graph[one].op == Op::kLiteral || graph[other].op == Op::kLiteral) continue;
        const Answer answer = why(schedule, graph[one].name, graph[other].name);
        const bool together = audit.share_a_step(graph.base(one), graph.base(other));
        ASSERT_EQ(answer.verdict == "fused" || answer.verdict == "same", together)
            << "seed " << seed << ": " << answer.text;
        ASSERT_NE(answer.text, "");
      }
    }
  }
}

}  // namespace
}  // namespace fuser::test
