#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "logging/log.h"

namespace fuser::log {

std::string_view name_of(Channel channel);

// What a value of FUSER_LOGS asks for.
struct Selection {
  uint32_t events = 0;  // made of `event_bit`s
  std::string notice;   // for standard error: the help, or one warning about all unknown names
};

Selection select_channels(std::string_view list);

}  // namespace fuser::log
