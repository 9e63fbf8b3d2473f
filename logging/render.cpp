#include "logging/render.h"

#include <absl/strings/ascii.h>
#include <spdlog/pattern_formatter.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "logging/channels.h"
#include "logging/printable.h"

namespace fuser::log {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

bool is_plain(char letter) { return (letter >= ' ' && letter <= '~') || letter == '\t'; }
bool is_plain(std::string_view text) {
  // No early exit, so that the loop is vectorized.
  unsigned odd = 0;
  for (char letter : text) odd |= is_plain(letter) ? 0 : 1;
  return odd == 0;
}

class TextFormatter final : public spdlog::formatter {
 public:
  explicit TextFormatter(std::optional<int> rank)
      : rank_(rank),
        prefix_((rank ? fmt::format("[rank{}] ", *rank) : "") + "[%Y-%m-%d %H:%M:%S.%e] %n: [DEBUG] ",
                spdlog::pattern_time_type::local, "") {}

  void format(const spdlog::details::log_msg& message, spdlog::memory_buf_t& output) override {
    spdlog::memory_buf_t prefix;
    prefix_.format(message, prefix);
    std::string_view rest(message.payload.data(), message.payload.size());
    while (!rest.empty()) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      output.append(prefix);
      if (is_plain(line)) {
        output.append(line);
      } else {
        output.append(printable(line));
      }
      output.push_back('\n');
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    }
  }

  std::unique_ptr<formatter> clone() const override { return make_text_formatter(rank_); }

 private:
  std::optional<int> rank_;
  spdlog::pattern_formatter prefix_;
};

}  // namespace

std::string printable(std::string_view line) {
  if (is_plain(line)) return std::string(line);
  const auto valid = Json::parse(dump(line)).get<std::string>();
  std::string text;
  for (char letter : valid) {
    if (absl::ascii_iscntrl(letter) && !is_plain(letter)) {
      text += fmt::format("\\x{:02x}", static_cast<int>(letter));
    } else {
      text += letter;
    }
  }
  return text;
}

std::unique_ptr<spdlog::formatter> make_text_formatter(std::optional<int> rank) {
  return std::make_unique<TextFormatter>(rank);
}

std::string trace_line(const Origin& origin, std::string_view event, std::initializer_list<Field> fields) {
  Json line = Json::object();
  line["event"] = event;
  line["channel"] = name_of(origin.channel);
  line["graph"] = origin.graph;
  line["specialization"] = origin.specialization;
  line["version"] = kTraceVersion;
  if (origin.rank) line["rank"] = *origin.rank;
  for (const Field& field : fields) {
    std::visit([&](const auto& value) { line[std::string(field.name)] = value; }, field.value);
  }
  return dump(line);
}

}  // namespace fuser::log
