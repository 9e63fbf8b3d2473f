#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

// Events, and their two renderings: lines of text (FUSER_LOGS) and JSON Lines (FUSER_TRACE). See docs/logging.md.

namespace fuser::log {

enum class Channel : uint8_t { kFusion, kSchedule, kIr, kCode, kCache, kLaunch, kFallback, kCheck };

// "fusion" shows kNormal events, and "+fusion" shows kDetail ones too. The trace has both.
enum class Level : uint8_t { kNormal, kDetail };

struct Field {
  std::string_view name;
  std::variant<int64_t, double, bool, std::string, std::vector<std::string>> value;
};

struct Settings {
  std::string channels;    // as FUSER_LOGS
  std::string text_path;   // as FUSER_LOGS_OUT; empty is standard error
  std::string trace_path;  // as FUSER_TRACE; empty is no trace
};

// Replaces the settings, which the environment gives at start-up.
void configure(const Settings& settings);
// Puts "[rankN]" before each line, unless N is negative. The default comes from the RANK environment variable.
void set_rank(int rank);

// Two bits for each channel: whether any sink wants its normal events, and its detailed ones.
extern std::atomic<uint32_t> wanted_events;

constexpr uint32_t event_bit(Channel channel, Level level) {
  return 1U << (2 * static_cast<unsigned>(channel) + static_cast<unsigned>(level));
}

inline bool enabled(Channel channel, Level level = Level::kNormal) {
  return (wanted_events.load(std::memory_order_relaxed) & event_bit(channel, level)) != 0;
}

// Whether there is a trace. Each `emit` costs a system call, so without one it pays to send many lines as one text.
bool tracing();

// Each line of `text` becomes a line of the log; an empty text goes to the trace alone, and an empty event name to
// the text log alone. Call it under `enabled`, so that a channel that is off formats nothing.
void emit(Channel channel, Level level, std::string_view event, std::string_view text,
          std::initializer_list<Field> fields = {});

// While it lives, this thread's events belong to a graph and one of its specializations: the "[0/0]" of a line.
class GraphScope {
 public:
  GraphScope(int graph, int specialization);
  ~GraphScope();
  GraphScope(const GraphScope&) = delete;
  GraphScope& operator=(const GraphScope&) = delete;

 private:
  int outer_graph_;
  int outer_specialization_;
};

}  // namespace fuser::log

// FUSER_LOG(kFusion, kNormal, "fused", text, {{"producer", name}}) evaluates its arguments only if someone listens.
#define FUSER_LOG(channel, level, ...)                                                             \
  do {                                                                                             \
    if (::fuser::log::enabled(::fuser::log::Channel::channel, ::fuser::log::Level::level)) {       \
      ::fuser::log::emit(::fuser::log::Channel::channel, ::fuser::log::Level::level, __VA_ARGS__); \
    }                                                                                              \
  } while (false)
