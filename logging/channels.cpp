#include "logging/channels.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <array>
#include <utility>
#include <vector>

namespace fuser::log {
namespace {

constexpr std::array<std::string_view, 8> kNames = {"fusion", "schedule", "ir",       "code",
                                                    "cache",  "launch",   "fallback", "check"};
constexpr std::array<std::string_view, kNames.size()> kSummaries = {
    "the rounds of fusion, with every candidate and every rejection",
    "the final kernels, and the boundaries between them",
    "the graph as the scheduler sees it",
    "the generated CUDA",
    "hits and misses of the kernel cache",
    "each kernel launch",
    "operators that are handed to PyTorch",
    "comparisons with the reference",
};

std::string help() {
  std::string text = "FUSER_LOGS is a list of channels, separated by commas:\n";
  for (size_t index = 0; index < kNames.size(); ++index) {
    text += fmt::format("  {:<9} {}\n", kNames[index], kSummaries[index]);
  }
  return text + "'all' names every channel, '+fusion' shows more detail, and 'all,-code' leaves one out.\n";
}

uint32_t events_named(std::string_view name, Level level) {
  uint32_t events = 0;
  for (size_t index = 0; index < kNames.size(); ++index) {
    if (name == "all" || name == kNames[index]) events |= event_bit(static_cast<Channel>(index), level);
  }
  return events;
}

}  // namespace

std::string_view name_of(Channel channel) { return kNames[std::to_underlying(channel)]; }

Selection select_channels(std::string_view list) {
  Selection selection;
  std::vector<std::string> unknown;
  std::vector<std::string> entries = absl::StrSplit(std::string(list), ',', absl::SkipWhitespace());
  for (std::string& entry : entries) {
    absl::StripAsciiWhitespace(&entry);
    const char sign = entry.front();
    const std::string name = absl::AsciiStrToLower(entry.substr(sign == '+' || sign == '-' ? 1 : 0));
    const uint32_t normal = events_named(name, Level::kNormal);
    const uint32_t both = normal | events_named(name, Level::kDetail);
    if (name == "help") {
      selection.notice = help();
    } else if (normal == 0) {
      unknown.push_back(entry);
    } else if (sign == '-') {
      selection.events &= ~both;
    } else {
      selection.events |= sign == '+' ? both : normal;
    }
  }
  if (!unknown.empty()) {
    selection.notice += fmt::format("fuser: warning: unknown channel '{}' in FUSER_LOGS; the channels are {}\n",
                                    fmt::join(unknown, "', '"), fmt::join(kNames, ", "));
  }
  return selection;
}

}  // namespace fuser::log
