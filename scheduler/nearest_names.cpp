#include "scheduler/nearest_names.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fuser {
namespace {

constexpr size_t kSuggestions = 3;
constexpr size_t kComparedLetters = 100;

// Letters inserted, deleted or replaced.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t column = 1; column < row.size(); ++column) {
      const size_t replaced = std::exchange(diagonal, row[column]) + (letter == to[column - 1] ? 0 : 1);
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string_view> nearest_names(std::string_view typed, std::span<const std::string_view> names) {
  std::vector<std::pair<size_t, size_t>> ranked;
  for (size_t position = 0; position < names.size(); ++position) {
    const std::string_view name = names[position];
    // A name that was typed only in part is as near as a slip of one letter.
    const bool begins = !typed.empty() && name.starts_with(typed);
    ranked.emplace_back(begins ? 1 : edit_distance(typed.substr(0, kComparedLetters), name.substr(0, kComparedLetters)),
                        position);
  }
  std::ranges::sort(ranked);
  std::vector<std::string_view> nearest;
  for (size_t place = 0; place < std::min(kSuggestions, ranked.size()); ++place)
    nearest.push_back(names[ranked[place].second]);
  return nearest;
}

}  // namespace fuser
