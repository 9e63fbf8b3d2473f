#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "ir/files.h"
#include "logging/printable.h"
#include "logging/render.h"
#include "tools/commands.h"

namespace fuser::tools {
namespace {

using Json = nlohmann::json;
using Names = std::pair<std::string, std::string>;

struct PairDecision {
  std::string outcome;  // "fused" or a reason's code; empty for a pair that was only a candidate
  std::string message;
  std::set<std::string> reasons;  // of every round
};

// What a trace says was decided for one specialization of a graph. Times, sizes and the cache's luck are left out.
struct Decisions {
  std::map<Names, PairDecision> pairs;
  std::map<std::vector<std::string>, std::string> kernels;  // their names, by their nodes
  absl::flat_hash_map<std::string, std::set<size_t>> kernels_of;
  std::multiset<std::string> fallbacks;

  // Another order of merges joins the same values through other pairs, so the kernels have the last word.
  PairDecision find(const Names& names) const {
    const auto found = pairs.find(names);
    PairDecision decision = found == pairs.end() ? PairDecision() : found->second;
    const auto producer = kernels_of.find(names.first);
    const auto consumer = kernels_of.find(names.second);
    const bool together =
        producer != kernels_of.end() && consumer != kernels_of.end() &&
        std::ranges::any_of(consumer->second, [&](size_t kernel) { return producer->second.contains(kernel); });
    if (together) decision = {"fused", "", decision.reasons};
    return decision;
  }
};

// By rank, graph and specialization.
using Trace = std::map<std::array<int, 3>, Decisions>;

void add_event(const Json& event, Trace& trace) {
  if (event.value("version", 1) > log::kTraceVersion) refuse("this trace is of a later version of fuser");
  const std::string kind = event.at("event");
  const std::array origin = {event.value("rank", -1), event.at("graph").get<int>(), event.value("specialization", 0)};
  if (kind == "rejected" || kind == "boundary" || kind == "fused") {
    PairDecision& decision = trace[origin].pairs[{event.at("producer"), event.at("consumer")}];
    decision.outcome = kind == "fused" ? kind : event.at("reason").get<std::string>();
    decision.message = event.value("message", "");
    if (kind != "fused") decision.reasons.insert(decision.outcome);
  } else if (kind == "kernel") {
    Decisions& decisions = trace[origin];
    const std::vector<std::string> nodes = event.at("nodes");
    decisions.kernels[nodes] = event.at("kernel");
    for (const std::string& node : nodes) decisions.kernels_of[node].insert(decisions.kernels.size());
  } else if (kind == "fallback") {
    trace[origin].fallbacks.insert(event.at("operator").get<std::string>());
  }
}

Trace load_trace(const std::string& path) {
  const std::string text = read_file(path);
  Location location{std::make_shared<const std::string>(path), 0, 1};
  Trace trace;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    ++location.line;
    try {
      if (!line.empty()) add_event(Json::parse(line), trace);
    } catch (const Json::parse_error& error) {
      refuse_at({location.file, location.line, static_cast<int>(error.byte)},
                "this is not JSON; FUSER_TRACE writes a trace");
    } catch (const Json::exception& error) {
      refuse_at(location, fmt::format("this is not an event of a trace ({})", error.what()));
    } catch (const InputError& error) {
      refuse_at(location, error.what());
    }
  }
  return trace;
}

std::string outcome_text(const PairDecision& decision) {
  if (decision.outcome.empty()) return "not a pair";
  return decision.message.empty() ? decision.outcome : fmt::format("{} ({})", decision.outcome, decision.message);
}

void compare_pairs(const Decisions& before, const Decisions& after, std::vector<std::string>& lines) {
  std::set<Names> pairs;
  for (const Decisions* side : {&before, &after}) {
    for (const auto& [names, decision] : side->pairs) pairs.insert(names);
  }
  for (const Names& names : pairs) {
    const PairDecision old = before.find(names);
    const PairDecision now = after.find(names);
    const std::string pair = fmt::format("{} -> {}", names.first, names.second);
    if (old.outcome != now.outcome) {
      lines.push_back(fmt::format("{}: was {}, is {}", pair, outcome_text(old), outcome_text(now)));
    } else if (old.reasons != now.reasons) {
      lines.push_back(fmt::format("{}: {} in both, but the rounds refused it for [{}] and now for [{}]", pair,
                                  now.outcome, fmt::join(old.reasons, ", "), fmt::join(now.reasons, ", ")));
    }
  }
}

void list_own(char sign, const Decisions& own, const Decisions& other, std::vector<std::string>& lines) {
  constexpr size_t kShownNodes = 12;
  for (const auto& [nodes, name] : own.kernels) {
    if (other.kernels.contains(nodes)) continue;
    const size_t shown = std::min(nodes.size(), kShownNodes);
    lines.push_back(fmt::format("{} kernel {}: {}{}", sign, name, fmt::join(std::span(nodes).first(shown), " "),
                                shown < nodes.size() ? fmt::format(" and {} more", nodes.size() - shown) : ""));
  }
  std::vector<std::string> fallbacks;
  std::ranges::set_difference(own.fallbacks, other.fallbacks, std::back_inserter(fallbacks));
  for (const std::string& name : fallbacks) lines.push_back(fmt::format("{} fallback {}", sign, name));
}

}  // namespace

ExitStatus diff_command(const std::string& before_path, const std::string& after_path) {
  Trace before = load_trace(before_path);
  Trace after = load_trace(after_path);
  for (const auto& [origin, decisions] : before) after[origin];
  ExitStatus status = kFine;
  for (const auto& [origin, decisions] : after) {
    std::vector<std::string> lines;
    compare_pairs(before[origin], decisions, lines);
    list_own('-', before[origin], decisions, lines);
    list_own('+', decisions, before[origin], lines);
    const auto [rank, graph, specialization] = origin;
    const std::string prefix =
        fmt::format("{}[{}/{}]", rank < 0 ? "" : fmt::format("[rank{}] ", rank), graph, specialization);
    for (const std::string& line : lines) fmt::print("{} {}\n", prefix, log::printable(line));
    if (!lines.empty()) status = kCheckFailed;
  }
  return status;
}

}  // namespace fuser::tools
