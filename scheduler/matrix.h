#pragma once

#include "scheduler/space.h"

namespace fuser {

// The rows and columns that reductions make of a space. A reduction runs along the rows, across them, across those of
// each sheet, over each segment, or over everything. A sheet is a run of rows, such as the tokens of one sample. A
// segment is a short run of columns, such as those that share a scale.
struct Matrix {
  AxisSet all = 0;
  AxisSet columns = 0;
  AxisSet sheets = 0;   // of the rows' axes, those that count the sheets
  AxisSet segment = 0;  // of the columns' axes, those within a segment

  // Whether a reduction fits. The first that runs across only some of the rows' axes decides the sheets.
  bool take(const Anchor& reduction);
  // Whether it fits as one over segments. The first decides them.
  bool take_segmented(const Graph& graph, const Space& space, const Anchor& reduction);
};

bool reduces_fastest_dim(const Graph& graph, NodeId reduction);

// The axes along which a space's rows run: those of the widest reduction that has the fastest dim of its operand, or
// else of the first that keeps an axis.
AxisSet row_axes(const Graph& graph, const Space& space);
// The same, unless reductions across those rows are used at every point. The rows then run along these.
AxisSet chained_row_axes(const Graph& graph, const Space& space);

// A reduction or a scan that one kernel cannot have beside the others, or null.
const Anchor* find_misfit(const Graph& graph, const Space& space);

}  // namespace fuser
