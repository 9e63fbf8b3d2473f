#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "ir/graph.h"

namespace fuser {

// Why two nodes do not share a kernel. reasons.cpp declares each one's code, kind, message and hint.
enum class Reason : uint8_t {
  kDeviceMismatch,
  kCycle,
  kExtern,
  kTransfer,
  kInPlaceHazard,
  kIndexMismatch,
  kShapeMismatch,
  kReductionAxes,
  kScatter,
  kTooLarge,
  kRoundLimit,
  kUnprofitable,
  kBarrier,
  kFusionOff,
  kForeachOrder,
  kForeachLater,
  kForeachMemory,
  kForeachLong,
  kForeachLaunch,
  kForeachLimit,
};

struct ReasonInfo {
  Reason reason;
  std::string_view code;
  std::string_view kind;     // illegal, unsupported, unprofitable or requested
  std::string_view summary;  // without figures
  std::string_view message;  // a format for the figures
  std::string_view hint;
};

std::span<const ReasonInfo> all_reasons();
inline const ReasonInfo& info(Reason reason) { return all_reasons()[std::to_underlying(reason)]; }

// A reason, and the figures behind it. Nothing is formatted until someone asks for the message.
struct Rejection {
  struct Named {
    NodeId node;
  };
  struct Bytes {
    int64_t count;
  };
  struct Target {
    NodeId call;
  };
  using Figure = std::variant<int64_t, double, Device, Named, Bytes, Target>;

  Reason reason;
  std::array<Figure, 3> figures;

  std::string message(const Graph& graph) const;
};

// Microseconds, to one decimal.
std::string time_text(double microseconds);
// Such as "512 bytes" and "16.8 MB".
std::string bytes_text(int64_t bytes);

}  // namespace fuser
