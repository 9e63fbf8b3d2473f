#include "logging/log.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <pthread.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "logging/channels.h"
#include "logging/render.h"

namespace fuser::log {

std::atomic<uint32_t> wanted_events = 0;

namespace {

// One of the two renderings' destinations. It is opened by its first event, so that `set_rank` may come late.
struct Output {
  std::string path;
  uint32_t events = 0;
  spdlog::sink_ptr sink;
};

struct State {
  std::mutex mutex;
  std::optional<int> rank;
  Output text;
  Output trace;
};

// Never destroyed, since other threads may log while the process exits.
State& state() {
  static auto* const instance = new State;
  return *instance;
}

thread_local int current_graph = 0;
thread_local int current_specialization = 0;

// An event is one unbuffered write to a file in append mode. So a crash loses none, and processes can share the file.
spdlog::sink_ptr open_sink(const std::string& pattern, std::optional<int> rank) {
  if (pattern.empty()) return std::make_shared<spdlog::sinks::stderr_sink_st>();
  const std::string path =
      absl::StrReplaceAll(pattern, {{"{rank}", std::to_string(rank.value_or(0))}, {"{pid}", std::to_string(getpid())}});
  spdlog::file_event_handlers handlers;
  handlers.after_open = [](const spdlog::filename_t&, std::FILE* file) { std::setvbuf(file, nullptr, _IONBF, 0); };
  return std::make_shared<spdlog::sinks::basic_file_sink_st>(path, /*truncate=*/false, handlers);
}

// A log that cannot be written costs one warning, and never the user's program.
void write(State& shared, Output& output, std::string_view source, std::string_view payload) {
  try {
    if (!output.sink) {
      output.sink = open_sink(output.path, shared.rank);
      output.sink->set_pattern("%v");
      if (&output == &shared.text) output.sink->set_formatter(make_text_formatter(shared.rank));
    }
    // Standard error may be a pipe, which keeps only a short write apart from those of other processes.
    while (!payload.empty()) {
      const size_t end = output.path.empty() ? payload.find('\n') : std::string_view::npos;
      const std::string_view piece = end == std::string_view::npos ? payload : payload.substr(0, end + 1);
      output.sink->log({source, spdlog::level::debug, piece});
      payload.remove_prefix(piece.size());
    }
  } catch (const spdlog::spdlog_ex& error) {
    std::fputs(fmt::format("fuser: warning: this log is now off: {}\n", error.what()).c_str(), stderr);
    output = {};
    wanted_events = shared.text.events | shared.trace.events;
  }
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// A forked process has its own {pid}, and lacks the thread that may have held the lock.
void handle_forks() {
  pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); },
                 [] {
                   state().text.sink = state().trace.sink = nullptr;
                   state().mutex.unlock();
                 });
}

[[maybe_unused]] const bool kConfigured = [] {
  handle_forks();
  if (int rank = 0; absl::SimpleAtoi(environment("RANK"), &rank)) set_rank(rank);
  configure({environment("FUSER_LOGS"), environment("FUSER_LOGS_OUT"), environment("FUSER_TRACE")});
  return true;
}();

}  // namespace

void configure(const Settings& settings) {
  const Selection selection = select_channels(settings.channels);
  std::fputs(selection.notice.c_str(), stderr);
  State& shared = state();
  const std::lock_guard lock(shared.mutex);
  shared.text = {settings.text_path, selection.events};
  shared.trace = {settings.trace_path, settings.trace_path.empty() ? 0 : select_channels("+all").events};
  wanted_events = shared.text.events | shared.trace.events;
}

void set_rank(int rank) {
  State& shared = state();
  const std::lock_guard lock(shared.mutex);
  shared.rank = rank < 0 ? std::nullopt : std::optional(rank);
  shared.text.sink = shared.trace.sink = nullptr;
}

void emit(Channel channel, Level level, std::string_view event, std::string_view text,
          std::initializer_list<Field> fields) {
  State& shared = state();
  const std::lock_guard lock(shared.mutex);
  const uint32_t bit = event_bit(channel, level);
  if ((shared.text.events & bit) != 0 && !text.empty()) {
    fmt::memory_buffer source;
    fmt::format_to(fmt::appender(source), "[{}/{}] fuser.{}", current_graph, current_specialization, name_of(channel));
    write(shared, shared.text, {source.data(), source.size()}, text);
  }
  if ((shared.trace.events & bit) != 0 && !event.empty()) {
    const Origin origin{channel, current_graph, current_specialization, shared.rank};
    write(shared, shared.trace, "", trace_line(origin, event, fields));
  }
}

bool tracing() {
  State& shared = state();
  const std::lock_guard lock(shared.mutex);
  return shared.trace.events != 0;
}

GraphScope::GraphScope(int graph, int specialization)
    : outer_graph_(std::exchange(current_graph, graph)),
      outer_specialization_(std::exchange(current_specialization, specialization)) {}

GraphScope::~GraphScope() {
  current_graph = outer_graph_;
  current_specialization = outer_specialization_;
}

}  // namespace fuser::log
