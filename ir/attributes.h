#pragma once

#include <absl/container/inlined_vector.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ir/ops.h"
#include "ir/types.h"

namespace fuser {

// Every operation that makes new memory also takes `strides`: its layout, should it be kept in memory.
enum class Key : uint8_t {
  kTarget,  // these four are written without their names
  kType,
  kDType,
  kDevice,
  kResult,
  kIndex,
  kDim,
  kDims,
  kKeepdim,
  kAnyOrder,
  kCorrection,
  kShape,
  kStart,
  kStop,
  kStep,
  kLow,
  kHigh,
  kValue,
  kRange,
  kStrides,
  kArguments,
};

std::string_view name_of(Key key);
std::optional<Key> find_key(std::string_view name);

using Numbers = std::vector<Number>;
using Attribute = std::variant<Number, Numbers, DType, Device, TensorType, std::string>;
using Dims = absl::InlinedVector<int, 6>;

Numbers to_numbers(std::span<const Extent> extents);

class Attributes {
 public:
  using Entry = std::pair<Key, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  void set(Key key, Attribute value);
  bool has(Key key) const { return find(key) != nullptr; }
  template <class T>
  const T& get(Key key) const {
    return std::get<T>(*find(key));
  }
  Number number(Key key, Number fallback) const { return has(key) ? get<Number>(key) : fallback; }
  Extent extent(Key key, Extent fallback = 0) const { return std::get<Extent>(number(key, fallback)); }
  Extents extents(Key key) const;
  // In the order of `Key`.
  const std::vector<Entry>& entries() const { return entries_; }

  // Throws InputError unless these are the attributes that `op` takes, each of the right kind.
  void verify(Op op) const;
  // With `dims` in place of the graph's dims.
  Attributes substituted(std::span<const Extent> dims) const;

 private:
  const Attribute* find(Key key) const;

  std::vector<Entry> entries_;
};

}  // namespace fuser
