#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "scheduler/schedule.h"

namespace fuser {

// Why two values do or do not share a kernel.
struct Answer {
  // fused, refused, lost, far-apart, independent, removed, same or not-computed: see docs/reasons.md
  std::string_view verdict;
  std::optional<Reason> reason;  // that keeps them apart, where there is one alone
  std::string text;              // lines for a person to read
};

// Takes the names of the graph that was scheduled. Throws InputError, with the nearest names, for one that it lacks.
// It runs the rounds again and watches the two values, so scheduling keeps no history.
Answer why(const Schedule& schedule, std::string_view one, std::string_view other);

// The object of docs/command-line.md.
std::string answer_json(const Answer& answer);

}  // namespace fuser
