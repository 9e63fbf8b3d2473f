#include "scheduler/lanes.h"

#include <algorithm>
#include <limits>
#include <optional>

namespace fuser {
namespace {

constexpr int kLeastWindowBytes = 4;  // of its words

bool is_aligned(const Index& start, int width) {
  auto fits = [&](const Index::Term& term) { return assume_multiple(term.coefficient, width); };
  return assume_multiple(start.constant, width) && std::ranges::all_of(start.terms, fits);
}

// The elements that one instruction can move.
int width_of(const Buffer& buffer, const Access& access) {
  int width = buffer.aligned && !buffer.partial ? kVectorBytes / size_of(buffer.dtype) : 1;
  while (width > 1 && !(access.elements % width == 0 && is_aligned(access.start, width))) width /= 2;
  return width;
}

// The value of an index that depends only on a lane, unless it takes data or a size that varies.
std::optional<int64_t> at_lane(const IndexAlgebra& algebra, const Index& index, int lane) {
  if (!index.constant.is_constant()) return std::nullopt;
  int64_t sum = index.constant.hint();
  for (const auto& [id, coefficient] : index.terms) {
    const Atom& atom = algebra[id];
    if (atom.kind == Atom::Kind::kData || !coefficient.is_constant() || !atom.divisor.is_constant())
      return std::nullopt;
    const bool divides = atom.kind == Atom::Kind::kQuotient;
    const auto value = divides ? at_lane(algebra, atom.numerator, lane) : lane;
    if (!value) return std::nullopt;
    sum += coefficient.hint() * (divides ? floor_div(*value, atom.divisor).hint() : *value);
  }
  return sum;
}

// The elements of the widest word that `start` is aligned to, or 0. Each is wholly inside the tensor, or wholly
// outside.
int word_width(const Buffer& buffer, const Index& start) {
  int width = kVectorBytes / size_of(buffer.dtype);
  while (width > 1 && !(is_aligned(start, width) && assume_multiple(buffer.span, width))) width /= 2;
  return width == 1 || width * size_of(buffer.dtype) < kLeastWindowBytes ? 0 : width;
}

// For lanes that lie at fixed places from an aligned address: strided, reversed, repeated, or off by a few elements.
std::optional<Access> plan_window(const IndexAlgebra& algebra, const Buffer& buffer, const Index& address,
                                  StageVariable lane, int lanes) {
  const uint32_t bit = 1U << lane;
  Access access{.lanes = bit, .width = kVectorBytes / size_of(buffer.dtype), .windowed = true};
  (address.constant.is_constant() ? access.offset : access.start).constant = address.constant;
  for (const Index::Term& term : address.terms)
    (algebra[term.atom].variables == bit ? access.offset : access.start).terms.push_back(term);
  if (access.offset.terms.empty() || (algebra.variables(access.start) & bit) != 0) return std::nullopt;
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t last = std::numeric_limits<int64_t>::min();
  for (int number = 0; number < lanes; ++number) {
    const auto place = at_lane(algebra, access.offset, number);
    if (!place) return std::nullopt;
    first = std::min(first, *place), last = std::max(last, *place);
  }
  if (last - first >= int64_t{lanes} * access.width) return std::nullopt;
  if ((access.width = word_width(buffer, access.start)) == 0) return std::nullopt;
  first = floor_div(first, access.width).hint() * access.width;
  const int64_t words = (last - first) / access.width + 1;
  if (words > lanes) return std::nullopt;
  access.elements = static_cast<int>(words) * access.width;
  access.start = access.start + first;
  access.offset = access.offset + -first;
  return access;
}

}  // namespace

LaneBinder::LaneBinder(const IndexAlgebra& source, const Space& space, const Arrangement& arrangement)
    : source_(source) {
  const Work& work = arrangement.work;
  auto bind_axes = [&](const Axes& axes, const Index& flat) {
    Extents shape;
    for (int axis : axes) shape.push_back(space.extents[axis]);
    const Position position = matrix_.unflatten(flat, shape);
    for (size_t place = 0; place < axes.size(); ++place) to_matrix_[axes[place]] = position[place];
  };
  const Index row = matrix_.variable(0, work.rows);
  const Index column = matrix_.variable(1, work.columns);
  bind_axes(arrangement.rows, row);
  bind_axes(arrangement.columns, column);

  auto bind_lanes = [&](int vector, Extent extent, int lanes) {
    const Index number = lanes_.variable(vector, ceil_div(extent, lanes));
    const Index first = lanes > 1 && extent == lanes ? Index() : number * lanes;
    const Index lane = lanes_.variable(vector + 1, lanes);
    return lanes > 1 ? first + lane : first;
  };
  to_lanes_[0] = bind_lanes(kRow, work.rows, work.row_lanes);
  column_ = bind_lanes(kColumn, work.columns + (arrangement.peeled ? work.column_lanes - 1 : 0), work.column_lanes);
  if (arrangement.peeled) {
    const Index row_start = lanes_.import(matrix_, matrix_.import(source_, *arrangement.peeled, to_matrix_), to_lanes_);
    column_ = column_ - (row_start - lanes_.divide(row_start, work.column_lanes) * work.column_lanes);
  }
  to_lanes_[1] = column_;
}

Index LaneBinder::operator()(const Index& index) {
  if (index.terms.empty()) return index;
  return lanes_.import(matrix_, matrix_.import(source_, index, to_matrix_), to_lanes_);
}

void LaneBinder::bind_data(AtomId atom, uint32_t variables) {
  const Extent extent = source_[atom].range.high + 1;
  const Index halfway = matrix_.data(source_[atom].source, extent, 0);
  to_matrix_[atom] = halfway;
  to_lanes_[halfway.terms[0].atom] = lanes_.data(source_[atom].source, extent, variables);
}

Access plan_access(const IndexAlgebra& algebra, const Work& work, const Buffer& buffer, const Index& address,
                   uint32_t mask) {
  if (work.tiled && mask == 0 && buffer.aligned && !buffer.partial && buffer.span == work.rows * work.columns &&
      address == Index{0, {{kRow, work.columns}, {kColumn, 1}}}) {
    return {.start = address, .tiled = true};
  }
  const Extent row_step = address.coefficient(kRowLane);
  const Extent column_step = address.coefficient(kColumnLane);
  Access access;
  if (column_step == 1) {
    const bool dense = row_step == work.column_lanes && work.columns == work.column_lanes;
    access = {kColumnLaneBit | (dense ? kRowLaneBit : 0), work.column_lanes * (dense ? work.row_lanes : 1)};
  } else if (row_step == 1) {
    const bool dense = column_step == work.row_lanes && work.rows == work.row_lanes;
    access = {kRowLaneBit | (dense ? kColumnLaneBit : 0), work.row_lanes * (dense ? work.column_lanes : 1)};
  }
  access.start = address;
  if ((access.lanes & kRowLaneBit) != 0) access.start = access.start.without(kRowLane);
  if ((access.lanes & kColumnLaneBit) != 0) access.start = access.start.without(kColumnLane);
  access.offset = address - access.start;

  const bool whole = ((algebra.variables(access.start) | mask) & access.lanes) == 0;
  access.width = whole ? width_of(buffer, access) : 1;
  return access.width > 1 ? access : Access{.start = address};
}

Access plan_store(const IndexAlgebra& algebra, const Work& work, const Buffer& buffer, const Index& address,
                  uint32_t mask, int count) {
  if (count == 1) return plan_access(algebra, work, buffer, address, mask);
  Access access{.elements = count, .start = address};
  for (const auto& [lane, lanes] : {std::pair(kColumnLane, work.column_lanes), std::pair(kRowLane, work.row_lanes)}) {
    const Index start = address.without(lane);
    if (address.coefficient(lane) == count && ((algebra.variables(start) | mask) >> lane & 1) == 0)
      access = {.lanes = 1U << lane, .elements = count * lanes, .start = start, .offset = address - start};
  }
  access.width = width_of(buffer, access);
  return access;
}

Access plan_load(const IndexAlgebra& algebra, const Work& work, const Buffer& buffer, const Index& address,
                 uint32_t mask) {
  Access plain = plan_access(algebra, work, buffer, address, mask);
  if (plain.lanes != 0) return plain;
  for (const auto& [lane, lanes] : {std::pair(kColumnLane, work.column_lanes), std::pair(kRowLane, work.row_lanes)}) {
    if (lanes == 1 || !buffer.aligned || buffer.partial) continue;
    if (auto window = plan_window(algebra, buffer, address, lane, lanes)) return *std::move(window);
  }
  const StageVariable lane = address.coefficient(kColumnLane) == 1 ? kColumnLane : kRowLane;
  const int elements = lane == kColumnLane ? work.column_lanes : work.row_lanes;
  const int size = size_of(buffer.dtype);
  if (address.coefficient(lane) != 1 || size > 2 || elements * size % (kVectorBytes / 2) != 0) return plain;
  const Index start = address.without(lane);
  if (((algebra.variables(start) | mask) >> lane & 1) != 0) return plain;
  return Access{.lanes = 1U << lane, .elements = elements, .start = start, .offset = address - start, .shifted = true};
}

std::optional<Access> plan_word(const Buffer& buffer, const Index& address) {
  if (!buffer.aligned || buffer.partial || address.terms.empty() || !address.constant.is_constant())
    return std::nullopt;
  const int width = word_width(buffer, {0, address.terms});
  if (width == 0) return std::nullopt;
  const Extent first = floor_div(address.constant, width) * width;
  return Access{.elements = width,
                .width = width,
                .start = {first, address.terms},
                .offset = {address.constant - first},
                .windowed = true};
}

}  // namespace fuser
