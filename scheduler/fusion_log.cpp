#include "scheduler/fusion_log.h"

#include <fmt/compile.h>

#include "logging/log.h"

namespace fuser {
namespace {

using log::Channel;
using log::Level;

// A write costs more than a decision, so lines that are known together go out together.
class Lines {
 public:
  Lines() = default;
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines() { flush(); }

  template <class Format, class... Args>
  void add(const Format& format, const Args&... args) {
    constexpr size_t kBatchBytes = 16'384;
    fmt::format_to(fmt::appender(text_), format, args...);
    text_.push_back('\n');
    if (text_.size() > kBatchBytes) flush();
  }

 private:
  void flush() {
    log::emit(Channel::kFusion, Level::kNormal, "", {text_.data(), text_.size()});
    text_.clear();
  }

  fmt::memory_buffer text_;
};

class FusionLog final : public Observer {
 public:
  FusionLog(const Graph& graph, int rounds) : graph_(graph), rounds_(rounds), tracing_(log::tracing()) {}

  void round_started(int round, int nodes) override {
    round_ = round;
    FUSER_LOG(kFusion, kNormal, "round_start",
              fmt::format("===== attempting fusion ({}/{}): {} nodes =====", round_, rounds_, nodes),
              {{"round", round_}, {"nodes", int64_t{nodes}}});
  }

  void rejected(std::span<const Refusal> refusals) override {
    Lines lines;
    for (const auto& [pair, rejection] : refusals) {
      const std::string_view code = info(rejection.reason).code;
      const std::string message = rejection.message(graph_);
      lines.add(FMT_COMPILE("cannot fuse ({}): {} for {} -> {}"), code, message, producer(pair), consumer(pair));
      if (!tracing_) continue;
      FUSER_LOG(kFusion, kNormal, "rejected", "",
                {{"round", round_},
                 {"producer", producer(pair)},
                 {"consumer", consumer(pair)},
                 {"reason", std::string(code)},
                 {"message", message}});
    }
  }

  void listed(std::span<const Pair> candidates) override {
    Lines lines;
    lines.add(FMT_COMPILE("{} possible fusions:"), std::to_string(candidates.size()));
    for (const Pair& pair : candidates) {
      lines.add(FMT_COMPILE("({}, {}) saves {} us"), producer(pair), consumer(pair), time_text(pair.saving_us));
      if (!tracing_) continue;
      FUSER_LOG(kFusion, kNormal, "candidate", "",
                {{"round", round_},
                 {"producer", producer(pair)},
                 {"consumer", consumer(pair)},
                 {"saving_us", pair.saving_us}});
    }
  }

  void joined(Joining how, const Pair& pair) override {
    FUSER_LOG(kFusion, kDetail, "fused",
              fmt::format("{} {} with {}, saving {} us", name_of(how), producer(pair), consumer(pair),
                          time_text(pair.saving_us)),
              {{"round", round_},
               {"how", std::string(name_of(how))},
               {"producer", producer(pair)},
               {"consumer", consumer(pair)},
               {"saving_us", pair.saving_us}});
  }

  void round_ended(Round counts) override {
    FUSER_LOG(kFusion, kNormal, "round_end",
              fmt::format("completed fusion round ({}/{}): fused {} nodes into {} nodes", round_, rounds_,
                          counts.before, counts.after),
              {{"round", round_}, {"before", int64_t{counts.before}}, {"after", int64_t{counts.after}}});
  }

  void completed() override {
    FUSER_LOG(kFusion, kNormal, "", fmt::format("===== fusion complete ({} iterations) =====", round_));
  }

 private:
  const std::string& producer(const Pair& pair) const { return graph_[pair.names.producer].name; }
  const std::string& consumer(const Pair& pair) const { return graph_[pair.names.consumer].name; }

  const Graph& graph_;
  int rounds_;
  bool tracing_;
  int64_t round_ = 0;
};

}  // namespace

std::unique_ptr<Observer> make_fusion_log(const Graph& graph, const ScheduleOptions& options) {
  return log::enabled(Channel::kFusion) ? std::make_unique<FusionLog>(graph, options.rounds) : nullptr;
}

void log_schedule(const Schedule& schedule) {
  FUSER_LOG(kSchedule, kNormal, "", schedule_text(schedule));
  if (!log::tracing()) return;
  const Graph& graph = schedule.graph;
  for (const Step& step : schedule.steps) {
    if (!step.is_listed()) continue;
    FUSER_LOG(kSchedule, kNormal, "kernel", "",
              {{"kernel", step.name},
               {"device", step.device.text()},
               {"nodes", names_of(graph, step.nodes)},
               {"bytes", step.bytes},
               {"predicted_us", step.predicted_us}});
  }
  for (const Boundary& boundary : schedule.boundaries) {
    const ReasonInfo& reason = info(boundary.rejection.reason);
    FUSER_LOG(kFusion, kNormal, "boundary", "",
              {{"producer", graph[boundary.producer].name},
               {"consumer", graph[boundary.consumer].name},
               {"reason", std::string(reason.code)},
               {"kind", std::string(reason.kind)},
               {"message", boundary.rejection.message(graph)},
               {"bytes", boundary.bytes},
               {"cost_us", boundary.cost_us},
               {"hint", std::string(reason.hint)},
               {"location", boundary.location(graph)}});
  }
}

}  // namespace fuser
