#pragma once

#include <fmt/core.h>

#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace fuser::test {

// A random graph in the making: the dice, the values so far, and fresh inputs.
class GraphDraft {
 public:
  // No value has more elements, so that the reference stays quick.
  static constexpr int64_t kMostElements = 100'000;

  explicit GraphDraft(uint64_t seed) : random_(seed) {}

  // Starts a part of the graph that sees no earlier value. Equal seeds tend to give equal operations.
  void start_part(uint64_t seed);

  // Both ends are included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  bool percent(int chance) { return between(0, 99) < chance; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  DType any_dtype();
  Extents any_shape(int rank);
  // With many elements, in anything from a few long rows to many short ones.
  Extents large_shape();
  // Recent values are likelier.
  NodeId any_value();
  // A nonempty subset of `rank` dims, in any order and with either sign, as a list.
  std::string some_dims(int rank);

  // Adds "NAME = ...". Throws InputError if the verifier refuses it, or if the result is too large.
  template <class... Args>
  NodeId add(fmt::format_string<Args...> format, Args&&... args) {
    return add_text(fmt::format(format, std::forward<Args>(args)...));
  }
  // An input that may be transposed, padded, expanded or misaligned.
  NodeId input(const TensorType& type, Device device, const std::string& more = "");

  const Graph& graph() const { return graph_; }
  std::string name(NodeId id) const { return graph_[id].name; }
  const std::vector<NodeId>& values() const { return values_; }

 private:
  NodeId add_text(const std::string& operation);
  int64_t any_extent();
  Extents with_some_dims(Extents shape);
  Extents any_strides(const Extents& shape);

  std::mt19937_64 random_;
  Graph graph_;
  std::vector<NodeId> values_;
};

}  // namespace fuser::test
