#pragma once

#include <spdlog/formatter.h>

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "logging/log.h"

namespace fuser::log {

constexpr int kTraceVersion = 1;

// Who wrote an event.
struct Origin {
  Channel channel;
  int graph;
  int specialization;
  std::optional<int> rank;
};

// Gives each line of a message the log's prefix. The message's logger name is the "[0/0] fuser.fusion" of that.
std::unique_ptr<spdlog::formatter> make_text_formatter(std::optional<int> rank);

// One JSON object, without a newline.
std::string trace_line(const Origin& origin, std::string_view event, std::initializer_list<Field> fields);

}  // namespace fuser::log
