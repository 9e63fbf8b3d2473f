#include "scheduler/reasons.h"

#include <fmt/format.h>

#include <cmath>

#include "logging/printable.h"

namespace fuser {
namespace {

constexpr std::string_view kIllegal = "illegal";
constexpr std::string_view kUnsupported = "unsupported";

constexpr auto kReasons = std::to_array<ReasonInfo>({
    {Reason::kDeviceMismatch, "device-mismatch", kIllegal, "the two run on different devices",
     "device mismatch (node1: {}, node2: {})",
     "keep step counters and other such values on the GPU; a copy to the host waits for the GPU, while a 0-dim host "
     "value costs little, as a kernel argument"},
    {Reason::kCycle, "cycle", kIllegal, "a third step needs one and feeds the other",
     "fusing would make a cycle through {}", "nothing, unless the step between them can be moved or removed"},
    {Reason::kExtern, "extern", kIllegal, "one is a library call", "{} is a library call ({})",
     "nothing for a matrix product; for a fallback, use operators that fuser generates"},
    {Reason::kTransfer, "transfer", kIllegal, "one is a copy to a GPU", "{} is a copy from {} to {}",
     "move the tensor to that GPU once, outside the compiled code"},
    {Reason::kInPlaceHazard, "in-place-hazard", kIllegal, "a thread would overwrite what another has yet to read",
     "{} is overwritten while other threads may still read it", "write the result to a new tensor"},
    {Reason::kIndexMismatch, "index-mismatch", kUnsupported, "a thread would read what another thread computes",
     "{} is read at other elements than a thread computes, and recomputing it is not possible or does not pay",
     "slice, pad or gather before the computation instead of after it"},
    {Reason::kShapeMismatch, "shape-mismatch", kUnsupported, "neither iteration space contains the other",
     "neither iteration space contains the other ({} and {} points)", "give the two operations the same shape"},
    {Reason::kReductionAxes, "reduction-axes", kUnsupported, "the reductions do not fit one matrix of rows and columns",
     "{} does not run along the rows, over segments of them, across them or over all of the fused iteration space",
     "reduce over the same dims, over the others, or over runs of 8, 16, 32, 64 or 128; beside a scan, over its dim"},
    {Reason::kScatter, "scatter", kUnsupported, "a scatter cannot share a kernel with this work",
     "{} is a scatter: it shares no kernel with its readers or with a second one into a new tensor, and if it adds or "
     "keeps its order, only with pointwise work that feeds it alone",
     "do the pointwise work before the scatter, update an input in place, or gather instead"},
    {Reason::kTooLarge, "too-large", kUnsupported, "the kernel would be too large",
     "the kernel would have {} instructions, {} tensors and {} reductions",
     "nothing; a kernel of this size is seldom bound by memory"},
    {Reason::kRoundLimit, "round-limit", kUnsupported, "the rounds ran out",
     "the pair could fuse, but all {} rounds were used", "report the graph"},
    {Reason::kUnprofitable, "unprofitable", "unprofitable", "one kernel would be slower than the two",
     "by an estimate before planning, one kernel would take {} us, and the two take {} us",
     "fuser bench times the two against one, and --force fuses them anyway"},
    {Reason::kBarrier, "barrier", "requested", "a barrier keeps them apart", "{} is a barrier", "remove the barrier"},
    {Reason::kFusionOff, "fusion-off", "requested", "fusion is turned off", "fusion is turned off",
     "leave out --no-fuse, or the option \"fuse\""},
    {Reason::kForeachOrder, "foreach-order", kUnsupported, "one of two independent kernels is not ready in time",
     "{} waits for {}, which does not run before {}", "nothing; it costs one launch"},
    {Reason::kForeachLater, "foreach-later", kUnsupported, "one of two independent kernels is not needed yet",
     "{} is not needed yet when {} runs, and is not next in line to share that launch", "nothing; it costs one launch"},
    {Reason::kForeachMemory, "foreach-memory", "unprofitable", "sharing a launch would keep too much memory in use",
     "running {} early would keep {} more in use", "nothing; it costs one launch, and keeps the peak of memory low"},
    {Reason::kForeachLong, "foreach-long", "unprofitable",
     "some work is too long to share its launch, and its registers, with other code",
     "in one launch with the code of {}, {} us of other work could lose more than a launch saves",
     "nothing; it costs one launch"},
    {Reason::kForeachLaunch, "foreach-launch", kUnsupported, "a kernel needs a launch of its own",
     "{} needs a launch of its own, for its block size, cluster or shared memory",
     "nothing; such a kernel is long beside a launch"},
    {Reason::kForeachLimit, "foreach-limit", kUnsupported, "the packed launch is full",
     "the launch is full, with {} kernels in {} forms", "nothing; the rest go into another launch"},
});

struct FigureText {
  const Graph& graph;
  std::string operator()(int64_t count) const { return std::to_string(count); }
  std::string operator()(double time) const { return time_text(time); }
  std::string operator()(Device device) const { return device.text(); }
  std::string operator()(Rejection::Named named) const { return graph[named.node].name; }
  std::string operator()(Rejection::Bytes bytes) const { return bytes_text(bytes.count); }
  std::string operator()(Rejection::Target target) const {
    return log::printable(graph[target.call].attributes.get<std::string>(Key::kTarget));
  }
};

}  // namespace

std::span<const ReasonInfo> all_reasons() { return kReasons; }

// In integers, since the log prints a time for each candidate and the shortest digits of a double are slow to find.
std::string time_text(double microseconds) {
  const auto tenths = static_cast<int64_t>(std::min(std::abs(microseconds) * 10 + 0.5, 1e18));
  std::string text = (microseconds < 0 ? "-" : "") + std::to_string(tenths / 10) + ".";
  return text += static_cast<char>('0' + tenths % 10);
}

std::string bytes_text(int64_t bytes) {
  constexpr std::array kUnits = {"kB", "MB", "GB", "TB"};
  if (bytes < 10'000) return fmt::format("{} bytes", bytes);
  double amount = static_cast<double>(bytes) / 1000;
  size_t unit = 0;
  for (; amount >= 1000 && unit + 1 < kUnits.size(); ++unit) amount /= 1000;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

std::string Rejection::message(const Graph& graph) const {
  auto text = [&](size_t position) { return std::visit(FigureText{graph}, figures[position]); };
  return fmt::format(fmt::runtime(info(reason).message), text(0), text(1), text(2));
}

}  // namespace fuser
