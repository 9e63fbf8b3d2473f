#include "ir/specialize.h"
#include "ir/text.h"

// Any text is either refused with a position, or is a graph whose own text is too.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using fuser::expect;
  fuser::Graph graph;
  try {
    graph = fuser::parse_graph({data, size}, "fuzzed");
  } catch (const fuser::InputError& error) {
    expect(std::string_view(error.what()).starts_with("fuzzed:"), "an error has a position");
    return 0;
  }
  const std::string text = graph_text(graph);
  try {
    expect(fuser::parse_graph(text).size() == graph.size(), "a graph's text gives as many nodes");
  } catch (const fuser::InputError& error) {
    // Expressions are printed multiplied out, which may take them past a limit.
    if (!std::string_view(error.what()).contains("an expression")) throw;
  }
  try {
    specialize(graph, usual_binding(graph));
  } catch (const fuser::InputError&) {
    // A dim's value may be one that no call can have.
  }
  return 0;
}
