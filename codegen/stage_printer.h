#pragma once

#include "codegen/draft.h"
#include "scheduler/plan.h"

namespace fuser {

struct PrintedStage {
  Draft draft;  // the statements of a function of `block`, with the types Index and Natural
  int shared_bytes = 0;
};

// A `packed` stage checks its bounds even where its own sizes make that needless, so that others can share its code.
PrintedStage print_stage(const Graph& graph, const Stage& stage, bool packed);

}  // namespace fuser
