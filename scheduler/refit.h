#pragma once

#include <optional>

#include "scheduler/groups.h"

namespace fuser {

// Two summaries whose spaces match.
struct Refit {
  Summary first;
  Summary second;
};

// For a kernel that makes statistics of rows, and a reader that goes through the same elements in rows of another
// length, or in other rows: a norm before a slice, a pad, a `cat` or a gather, or scales before packing. The reductions
// then run along the reader's rows.
std::optional<Refit> refit_statistics(const Groups& groups, GroupId producer, GroupId reader);

}  // namespace fuser
