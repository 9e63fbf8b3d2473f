#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fuser::test {

// The text of a valid graph, drawn from every operation, type and kind of layout. `generate_inputs` gives it valid
// inputs, and its only library call is aten.mm.default. A `large` one is mostly reductions of larger tensors.
std::string random_graph_text(uint64_t seed, bool large = false);

// The seeds for a test: FUSER_RANDOM_COUNT of them, or else `usual_count`, from FUSER_RANDOM_SEED, or else
// `usual_first`.
std::vector<uint64_t> random_seeds(uint64_t usual_count, uint64_t usual_first = 0);

}  // namespace fuser::test
