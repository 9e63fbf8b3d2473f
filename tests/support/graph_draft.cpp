#include "tests/support/graph_draft.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/text.h"

namespace fuser::test {

void GraphDraft::start_part(uint64_t seed) {
  random_.seed(seed);
  values_.clear();
}

DType GraphDraft::any_dtype() {
  if (percent(65)) return one_of({DType::kF32, DType::kF32, DType::kF32, DType::kBF16, DType::kF16});
  return static_cast<DType>(between(0, static_cast<int>(DType::kF64)));
}

int64_t GraphDraft::any_extent() {
  if (percent(10)) return percent(20) ? 0 : 1;
  if (percent(35)) return between(2, 9);
  if (percent(50)) return int64_t{8} << between(0, 9);
  return percent(60) ? between(10, 300) : between(301, 9000);
}

Extents GraphDraft::any_shape(int rank) {
  Extents shape(rank);
  do {
    for (Extent& extent : shape) extent = any_extent();
  } while (product(shape).hint() > kMostElements / 5);
  return with_some_dims(shape);
}

Extents GraphDraft::large_shape() {
  const int64_t elements = between(kMostElements / 5, kMostElements * 9 / 10);
  const int64_t order = int64_t{2} << between(0, 14);
  int64_t columns = std::min(between(order, 2 * order), elements);
  if (percent(60)) columns = (columns + 7) / 8 * 8;
  const int64_t middle = percent(25) ? between(2, 6) : 1;
  Extents shape = {std::max<int64_t>(elements / columns / middle, 1), columns};
  if (middle > 1 && middle * columns < kMostElements) shape.insert(shape.begin() + between(0, 2), middle);
  return with_some_dims(shape);
}

Extents GraphDraft::with_some_dims(Extents shape) {
  for (Extent& extent : shape) {
    if (percent(15)) extent = graph_.add_dim(fmt::format("N{}", graph_.symbols()->dims().size()), extent.hint());
  }
  return shape;
}

NodeId GraphDraft::any_value() {
  const int64_t last = std::ssize(values_) - 1;
  return values_[percent(55) ? last : between(0, last)];
}

std::string GraphDraft::some_dims(int rank) {
  std::vector<int> dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::shuffle(dims, random_);
  if (rank > 0) dims.resize(percent(50) ? 1 : between(1, rank));
  for (int& dim : dims) dim -= percent(20) ? rank : 0;
  return fmt::format("[{}]", fmt::join(dims, ", "));
}

NodeId GraphDraft::add_text(const std::string& operation) {
  Graph grown = graph_;
  const NodeId id = parse_line(grown, fmt::format("v{} = {}", grown.size(), operation), {});
  if (grown[id].type.elements().hint() > kMostElements) refuse("too large");
  graph_ = std::move(grown);
  if (graph_[id].op != Op::kStore) values_.push_back(id);
  return id;
}

Extents GraphDraft::any_strides(const Extents& shape) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (percent(60)) std::ranges::shuffle(order, random_);
  Extents strides(shape.size());
  Extent stride = percent(15) ? between(2, 3) : 1;
  for (size_t dim : order) {
    if (percent(10)) continue;
    strides[dim] = stride;
    stride = stride * shape[dim] + (percent(25) ? one_of({1, 3, 8, 16}) : 0);
  }
  return strides;
}

NodeId GraphDraft::input(const TensorType& type, Device device, const std::string& more) {
  if (type.rank() > 0 && percent(6)) {
    const int64_t skipped = between(1, 5);
    const NodeId flat =
        add("input({}, {}{})", TensorType{type.dtype, {type.elements() + skipped}}.text(), device.text(), more);
    return add("reshape({}, shape={})", name(add("slice({}, dim=0, start={})", name(flat), skipped)),
               list_text(type.shape));
  }
  const std::string strides = percent(25) ? ", strides=" + list_text(any_strides(type.shape)) : "";
  return add("input({}, {}{}{})", type.text(), device.text(), strides, more);
}

}  // namespace fuser::test
