#include "ir/inference.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace fuser {
namespace {

int wrap_dim(Extent dim, int rank) {
  if (!dim.is_constant() || dim.hint() < -rank || dim.hint() >= rank) {
    refuse("dim {} is out of range for rank {}", dim.text(), rank);
  }
  return static_cast<int>(dim.hint() < 0 ? dim.hint() + rank : dim.hint());
}

Extent clamp_position(Extent position, Extent extent) {
  return less(position, 0) ? max(position + extent, 0) : min(position, extent);
}

std::string described(const Node& node) {
  return node.op == Op::kLiteral ? number_text(node.attributes.get<Number>(Key::kValue))
                                 : fmt::format("{} ({})", node.name, node.type.text());
}

int category(DType type) { return is_float(type) ? 2 : static_cast<int>(type != DType::kBool); }

class Inference {
 public:
  Inference(const Graph& graph, Node& node) : graph_(graph), node_(node), attributes_(node.attributes) {}

  void run() {
    verify_operands();
    if (!node_.operands.empty() && node_.kind() != OpKind::kLibrary) {
      node_.type = operand(0).type;
      node_.device = operand(0).device;
    }
    infer();
    verify_type();
  }

 private:
  const Node& operand(size_t position) const { return graph_[node_.operands[position]]; }
  std::string_view name() const { return info(node_.op).name; }
  Extents& shape() { return node_.type.shape; }
  int rank() const { return node_.type.rank(); }

  void verify_operands() const {
    const int wanted = info(node_.op).operands;
    const auto given = static_cast<int>(node_.operands.size());
    if (wanted >= 0 && given != wanted) {
      refuse("{} takes {} operand{}, not {}", name(), wanted, wanted == 1 ? "" : "s", given);
    }
    if (node_.op == Op::kResult) return;
    for (NodeId id : node_.operands) {
      const Node& value = graph_[id];
      if (!has_value(value)) refuse("{} has no value of its own", value.name);
      if (value.op == Op::kLiteral && node_.kind() != OpKind::kPointwise) {
        refuse("{} takes tensors, not the literal {}", name(), described(value));
      }
      if (value.type.dtype == DType::kOpaque && node_.op != Op::kExtern) {
        refuse("only an extern can read the opaque {}", value.name);
      }
    }
  }

  void verify_type() const {
    if (rank() > kMaxRank) refuse("a tensor has at most {} dimensions, not {}", kMaxRank, rank());
    Extent bound = 1;  // so that the strides of an empty tensor cannot overflow either
    for (Extent extent : node_.type.shape) {
      if (less(extent, 0)) refuse("{} has a negative extent", node_.type.text());
      bound = bound * std::max<int64_t>(extent.hint(), 1);
    }
    if ((bound * size_of(node_.type.dtype)).hint() > kMaxTensorBytes) {
      refuse("{} is larger than the limit of 2^48 bytes", node_.type.text());
    }
    const bool may_be_opaque = node_.op == Op::kInput || node_.kind() == OpKind::kLibrary;
    if (node_.type.dtype == DType::kOpaque && !may_be_opaque) refuse("{} cannot make an opaque value", name());
  }

  void infer() {
    switch (node_.kind()) {
      case OpKind::kSource:
      case OpKind::kGenerator:
        return source();
      case OpKind::kPointwise:
        return pointwise();
      case OpKind::kReduction:
        return reduction();
      case OpKind::kScan:
        return scan();
      case OpKind::kTransfer:
        node_.device = attributes_.get<Device>(Key::kDevice);
        return;
      case OpKind::kEffect:
        return store();
      case OpKind::kLibrary:
        return library();
      case OpKind::kScatter:
        return scatter();
      case OpKind::kView:
      case OpKind::kIndexing:
        return index_map();
    }
  }

  void source() {
    if (node_.op == Op::kLiteral) {
      constexpr std::array kTypes = {DType::kBool, DType::kI64, DType::kF64};
      node_.type = {kTypes[attributes_.get<Number>(Key::kValue).index()], {}};
      return;
    }
    node_.type = attributes_.get<TensorType>(Key::kType);
    node_.device = attributes_.get<Device>(Key::kDevice);
    if (node_.op == Op::kArange && rank() != 1) refuse("arange makes one dimension, not {}", rank());
  }

  // PyTorch's rule: a 0-dim tensor, and after it a literal, changes the type only to a higher category.
  DType promoted(size_t first) const {
    std::array<std::optional<DType>, 3> tiers;
    for (size_t position = first; position < node_.operands.size(); ++position) {
      const Node& value = operand(position);
      const bool literal = value.op == Op::kLiteral;
      auto& tier = tiers[literal ? 2 : static_cast<size_t>(value.type.rank() == 0)];
      const DType type = literal && is_float(value.type.dtype) ? DType::kF32 : value.type.dtype;
      tier = promote(tier.value_or(type), type);
    }
    std::optional<DType> result;
    for (const auto& tier : tiers) {
      if (tier && (!result || category(*tier) > category(*result))) result = tier;
    }
    return *result;
  }

  void broadcast(const Node& value) {
    const Extents& other = value.type.shape;
    if (other == shape()) return;
    if (other.size() > shape().size()) shape().insert(shape().begin(), other.size() - shape().size(), 1);
    for (size_t back = 1; back <= other.size(); ++back) {
      Extent& mine = shape()[shape().size() - back];
      const Extent theirs = other[other.size() - back];
      if (theirs == 1 || mine == theirs) continue;
      if (equal(mine, 1)) {
        mine = theirs;
      } else if (!equal(theirs, 1) && !equal(mine, theirs)) {
        const Node& earlier = operand(&value == &operand(1) ? 0 : 1);
        refuse("the shapes of {} and {} do not match", described(earlier), described(value));
      }
    }
  }

  void require_device(const Node& value) const {
    if (value.device != node_.device) {
      refuse("{} is on {}, and this {} runs on {}; move it with to({}, {})", value.name, value.device.text(), name(),
             node_.device.text(), value.name, node_.device.text());
    }
  }

  void pointwise() {
    if (std::ranges::all_of(node_.operands, [&](NodeId id) { return graph_[id].op == Op::kLiteral; })) {
      refuse("{} needs a tensor among its operands", name());
    }
    for (NodeId id : node_.operands) {
      broadcast(graph_[id]);
      if (node_.device.is_host()) node_.device = graph_[id].device;
    }
    for (NodeId id : node_.operands) {
      if (!graph_[id].device.is_host() || graph_[id].type.rank() > 0) require_device(graph_[id]);
    }
    const TypeRule rule = info(node_.op).rule;
    DType type = promoted(rule == TypeRule::kSelect ? 1 : 0);
    if (rule == TypeRule::kSelect && operand(0).type.dtype != DType::kBool) {
      refuse("the condition of where must be bool, not {}", described(operand(0)));
    }
    if (rule == TypeRule::kInteger && is_float(type)) refuse("{} takes integers, not {}", name(), name_of(type));
    if (rule == TypeRule::kFloat && !is_float(type)) type = DType::kF32;
    if (rule == TypeRule::kLogical) type = DType::kBool;
    if (rule == TypeRule::kCast) type = attributes_.get<DType>(Key::kDType);
    node_.operand_type = type;
    node_.type.dtype = rule == TypeRule::kCompare ? DType::kBool : type;
    if (rule == TypeRule::kToBits) node_.operand_type = DType::kF32, node_.type.dtype = DType::kI32;
    if (rule == TypeRule::kFromBits) node_.operand_type = DType::kI32, node_.type.dtype = DType::kF32;
  }

  void reduction() {
    const Op op = node_.op;
    const Dims dims = dims_of(node_, rank());
    const bool keep = std::get<bool>(attributes_.number(Key::kKeepdim, false));
    const bool selects = op == Op::kAmax || op == Op::kAmin || op == Op::kArgmax || op == Op::kArgmin;
    for (int dim = rank(); dim-- > 0;) {
      if (std::ranges::find(dims, dim) == dims.end()) continue;
      if (selects && equal(shape()[dim], 0)) refuse("{} of no elements has no value", name());
      shape()[dim] = 1;
      if (!keep) shape().erase(shape().begin() + dim);
    }
    DType type = node_.type.dtype;
    if ((op == Op::kMean || op == Op::kVar) && !is_float(type))
      refuse("{} takes floats, not {}", name(), name_of(type));
    if ((op == Op::kSum || op == Op::kProd) && !is_float(type)) type = DType::kI64;
    if (op == Op::kAny || op == Op::kAll) type = DType::kBool;
    node_.operand_type = type;
    node_.type.dtype = op == Op::kArgmax || op == Op::kArgmin ? DType::kI64 : type;
  }

  void scan() {
    dim_of(node_, rank());
    if (!is_float(node_.type.dtype)) node_.type.dtype = DType::kI64;
    node_.operand_type = node_.type.dtype;
  }

  void store() {
    const Node& target = operand(0);
    if (target.op != Op::kInput) refuse("store writes into an input, and {} is not one", target.name);
    if (graph_.store_into(node_.operands[0]) != kNoNode) refuse("{} is stored into twice", target.name);
    require_device(operand(1));
    if (operand(1).type.dtype != target.type.dtype || !std::ranges::equal(operand(1).type.shape, shape(), equal)) {
      refuse("{} does not fit into {}", described(operand(1)), described(target));
    }
    if (overlaps_itself(target)) refuse("{} cannot be written: several of its elements share an address", target.name);
  }

  static bool overlaps_itself(const Node& node) {
    for (int dim = 0; dim < node.type.rank(); ++dim) {
      if (node.layout.strides[dim] == 0 && less(1, node.type.shape[dim])) return !equal(node.type.elements(), 0);
    }
    return false;
  }

  void library() {
    if (node_.op == Op::kResult && (operand(0).op != Op::kExtern || has_value(operand(0)))) {
      refuse("result takes an extern that has no result= of its own");
    }
    const Key type = node_.op == Op::kResult ? Key::kType : Key::kResult;
    node_.type = attributes_.has(type) ? attributes_.get<TensorType>(type) : TensorType{DType::kOpaque, {}};
    for (NodeId id : node_.operands) {
      if (node_.device.is_host()) node_.device = graph_[id].device;
    }
    if (attributes_.has(Key::kDevice)) node_.device = attributes_.get<Device>(Key::kDevice);
  }

  void index_map() {
    switch (node_.op) {
      case Op::kReshape:
        return reshape();
      case Op::kPermute:
        return permute();
      case Op::kExpand:
        return expand();
      case Op::kSlice:
        return slice();
      case Op::kPad:
        return pad();
      case Op::kCat:
        return cat();
      case Op::kGather:
        return gather();
      default:
        dims_of(node_, rank());
    }
  }

  void reshape() {
    const Extent elements = node_.type.elements();
    shape() = attributes_.extents(Key::kShape);
    const auto inferred = std::ranges::find(shape(), Extent(-1));
    if (inferred != shape().end()) {
      const Extent others = -product(shape());
      if (less(0, others)) *inferred = floor_div(elements, others);
    }
    if (std::ranges::contains(shape(), Extent(-1)) || !equal(node_.type.elements(), elements)) {
      refuse("{} cannot take the shape {}", described(operand(0)), list_text(attributes_.extents(Key::kShape)));
    }
  }

  void permute() {
    const Dims dims = dims_of(node_, rank());
    if (std::ssize(dims) != rank()) refuse("permute needs each of the {} dims of {}", rank(), described(operand(0)));
    for (int dim = 0; dim < rank(); ++dim) shape()[dim] = operand(0).type.shape[dims[dim]];
  }

  void expand() {
    const Extents& from = operand(0).type.shape;
    shape() = attributes_.extents(Key::kShape);
    bool fits = from.size() <= shape().size();
    for (size_t back = 1; fits && back <= from.size(); ++back) {
      Extent& extent = shape()[shape().size() - back];
      const Extent old = from[from.size() - back];
      if (extent == -1) extent = old;
      fits = old == extent || equal(old, 1) || equal(old, extent);
    }
    if (!fits) refuse("{} cannot expand to {}", described(operand(0)), list_text(attributes_.extents(Key::kShape)));
  }

  void slice() {
    Extent& extent = shape()[dim_of(node_, rank())];
    const Extent step = attributes_.extent(Key::kStep, 1);
    if (less(step, 1)) refuse("the step of a slice must be positive");
    const Extent length = clamp_position(attributes_.extent(Key::kStop, extent), extent) - slice_start(node_, extent);
    extent = less(0, length) ? floor_div(length - 1, step) + 1 : 0;
  }

  void pad() {
    const Extents low = attributes_.extents(Key::kLow);
    const Extents high = attributes_.extents(Key::kHigh);
    if (std::ssize(low) != rank() || std::ssize(high) != rank()) {
      refuse("low and high need an entry for each of the {} dims of {}", rank(), described(operand(0)));
    }
    for (int dim = 0; dim < rank(); ++dim) shape()[dim] = low[dim] + shape()[dim] + high[dim];
  }

  void cat() {
    if (node_.operands.empty()) refuse("cat needs an operand");
    const int along = dim_of(node_, rank());
    for (size_t position = 1; position < node_.operands.size(); ++position) {
      const Node& part = operand(position);
      require_device(part);
      bool fits = part.type.rank() == rank();
      for (int dim = 0; fits && dim < rank(); ++dim) fits = dim == along || equal(part.type.shape[dim], shape()[dim]);
      if (!fits) refuse("the shapes of {} and {} do not match", described(operand(0)), described(part));
      shape()[along] = shape()[along] + part.type.shape[along];
      node_.type.dtype = promote(node_.type.dtype, part.type.dtype);
    }
  }

  void require_index() const {
    const Node& index = operand(1);
    const Extents& indexed = operand(0).type.shape;
    const int along = dim_of(node_, rank());
    require_device(index);
    if (index.type.dtype != DType::kI64 && index.type.dtype != DType::kI32) {
      refuse("an index is i64 or i32, not {}", described(index));
    }
    bool fits = index.type.rank() == rank() && (less(0, indexed[along]) || equal(index.type.elements(), 0));
    for (int dim = 0; fits && dim < rank(); ++dim) fits = dim == along || !less(indexed[dim], index.type.shape[dim]);
    if (!fits) refuse("{} cannot index {}", described(index), described(operand(0)));
  }

  void gather() {
    require_index();
    shape() = operand(1).type.shape;
  }

  void scatter() const {
    const Node& source = operand(2);
    const DType type = node_.type.dtype;
    require_index();
    require_device(source);
    if (!std::ranges::equal(source.type.shape, operand(1).type.shape, equal))
      refuse("the shapes of {} and {} do not match", described(operand(1)), described(source));
    if (source.type.dtype != type) refuse("{} does not fit into {}", described(source), described(operand(0)));
    if (node_.op == Op::kScatterAdd && size_of(type) < 4)
      refuse("scatter_add takes i32, i64, f32 or f64, not {}; cast before and after it", name_of(type));
  }

  const Graph& graph_;
  Node& node_;
  const Attributes& attributes_;
};

}  // namespace

void infer_type(const Graph& graph, Node& node) {
  Inference(graph, node).run();
  // An extent of 0 or 1 changes what later operations mean, so no formula hides one.
  for (Extent& extent : node.type.shape) {
    if (!extent.is_constant() && !less(1, extent)) extent = equal(extent, 0) ? 0 : 1;
  }
}

bool has_value(const Node& node) {
  return node.op != Op::kStore && (node.op != Op::kExtern || node.attributes.has(Key::kResult));
}

int dim_of(const Node& node, int rank) { return wrap_dim(node.attributes.extent(Key::kDim), rank); }

Dims dims_of(const Node& node, int rank) {
  if (node.kind() == OpKind::kScan) return {dim_of(node, rank)};
  Dims dims;
  if (!node.attributes.has(Key::kDims)) {
    dims.resize(rank);
    std::iota(dims.begin(), dims.end(), 0);
    return dims;
  }
  for (const Number& number : node.attributes.get<Numbers>(Key::kDims)) {
    const int dim = wrap_dim(std::get<Extent>(number), rank);
    if (std::ranges::find(dims, dim) != dims.end()) refuse("dim {} is given twice", dim);
    dims.push_back(dim);
  }
  return dims;
}

Extent reduced_count(const Graph& graph, const Node& reduction) {
  const TensorType& source = graph[reduction.operands[0]].type;
  Extent count = 1;
  for (int dim : dims_of(reduction, source.rank())) count = count * source.shape[dim];
  return count;
}

Extent slice_start(const Node& slice, Extent extent) {
  return clamp_position(slice.attributes.extent(Key::kStart), extent);
}

DType entry_type(const Graph& graph, const Node& node, int operand) {
  if (node.op == Op::kWhere && operand == 0) return DType::kBool;
  const Node& value = graph[node.operands[operand]];
  const bool scalar = value.op == Op::kLiteral || value.device != node.device;
  const bool arithmetic = (node.op >= Op::kAdd && node.op <= Op::kFma) || node.op == Op::kPow;
  return scalar && arithmetic && is_narrow_float(node.operand_type) ? DType::kF32 : node.operand_type;
}

}  // namespace fuser
