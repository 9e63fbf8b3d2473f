#include "ir/simplify.h"

#include <absl/container/flat_hash_map.h>

#include <bit>
#include <limits>
#include <utility>

#include "ir/in_place.h"
#include "ir/inference.h"
#include "ir/short_reductions.h"

namespace fuser {
namespace {

using Words = absl::InlinedVector<int64_t, 32>;

// Spells out all that a node computes. Floats go by their bits, since -0.0 is not 0.0 and a NaN is itself.
struct Speller {
  Words& words;

  void operator()(bool value) { words.push_back(value); }
  void operator()(double value) { words.push_back(std::bit_cast<int64_t>(value)); }
  void operator()(DType type) { words.push_back(std::to_underlying(type)); }
  void operator()(Device device) { words.push_back(device.index); }
  void operator()(Extent extent) {
    words.push_back(extent.hint());
    words.push_back(extent.is_constant() ? -1 : extent.formula()->number);
  }
  void operator()(const TensorType& type) {
    (*this)(type.dtype);
    (*this)(type.shape);
  }
  void operator()(char letter) { words.push_back(letter); }
  void operator()(NodeId id) { words.push_back(id); }
  template <class... Kinds>
  void operator()(const std::variant<Kinds...>& value) {
    words.push_back(static_cast<int64_t>(value.index()));
    std::visit(*this, value);
  }
  template <class List>
  void operator()(const List& list) {
    words.push_back(std::ssize(list));
    for (const auto& item : list) (*this)(item);
  }
};

Words spell(const Node& node, const Operands& operands) {
  Words words = {std::to_underlying(node.op)};
  Speller speller{words};
  speller(operands);
  speller(node.layout.strides);
  for (const auto& [key, value] : node.attributes.entries()) {
    if (key == Key::kStrides) continue;  // whether given or not, they are those of the layout
    words.push_back(std::to_underlying(key));
    speller(value);
  }
  return words;
}

// Products, convolutions and attention never do.
bool may_return_a_view(const Node& library) {
  if (library.op != Op::kExtern) return true;
  const auto& target = library.attributes.get<std::string>(Key::kTarget);
  auto has = [&](const char* part) { return target.contains(part); };
  return !target.starts_with("aten.") || !(has("mm.") || has("convolution") || has("attention"));
}

class Simplifier {
 public:
  Simplifier(const Graph& graph, std::vector<Removal>* removals)
      : old_(graph),
        removals_(removals),
        new_(graph.symbols()),
        mapped_(graph.size(), kNoNode),
        exposed_(graph.size()),
        escapes_(graph.size()),
        readers_(graph.size()),
        unrolled_(find_short_reductions(graph)) {}

  Graph run() {
    const std::vector<bool> live = find_live();
    new_.reserve(old_.size());
    seen_.reserve(old_.size());
    for (NodeId id = 0; id < old_.size(); ++id) {
      mapped_[id] = live[id] ? rewrite(id) : remove(id, Removal::Cause::kDead, kNoNode);
    }
    for (NodeId id : old_.outputs()) new_.add_output(unshared(mapped_[id]));
    return std::move(new_);
  }

 private:
  std::vector<bool> find_live() {
    std::vector<bool> live(old_.size());
    for (NodeId id : old_.outputs()) live[id] = exposed_[old_.base(id)] = escapes_[old_.base(id)] = true;
    for (NodeId id = old_.size(); id-- > 0;) {
      const Node& node = old_[id];
      if (node.op == Op::kInput || node.op == Op::kExtern) live[id] = true;
      if (node.op == Op::kStore) live[id] = node.type.elements() != 0;
      if (!live[id] || constant_value(id)) continue;
      for (NodeId operand : node.operands) {
        live[operand] = true;
        if (!old_.is_view(id)) ++readers_[old_.base(operand)];
        if (node.op == Op::kExtern) exposed_[old_.base(operand)] = true;
        if (node.kind() == OpKind::kLibrary && escapes_[id] && may_return_a_view(node))
          escapes_[old_.base(operand)] = true;
      }
    }
    return live;
  }

  // The value of every element, where a node makes or reads none.
  std::optional<Number> constant_value(NodeId id) const {
    const Node& node = old_[id];
    if (node.operands.empty() || node.kind() == OpKind::kLibrary || old_.is_view(id)) return std::nullopt;
    if (node.type.elements() == 0) return Extent(0);
    if (node.op == Op::kCat || old_[node.operands[0]].type.elements() != 0) return std::nullopt;
    if (node.op == Op::kMean || node.op == Op::kVar) return std::numeric_limits<double>::quiet_NaN();
    return node.attributes.number(Key::kValue, Extent(node.op == Op::kProd || node.op == Op::kAll ? 1 : 0));
  }

  // Whether a node only hands on its operand.
  bool is_idle(NodeId id, const Operands& operands) const {
    const Node& node = old_[id];
    const bool identity = node.op == Op::kCopy || node.op == Op::kCast || node.op == Op::kTo;
    if (!identity || exposed_[id]) return false;
    const Node& operand = new_[operands[0]];
    // A cast rounds a narrow float that is still held in f32, and a product that would become part of an FMA.
    const bool is_product = operand.op == Op::kMul && is_float(operand.type.dtype);
    if (node.op == Op::kCast && (is_narrow_float(operand.type.dtype) || is_product)) return false;
    return operand.type.dtype == node.type.dtype && operand.device == node.device &&
           operand.layout.strides == node.layout.strides;
  }

  // Views that undo each other, such as two transposes.
  NodeId without_idle_views(NodeId id) const {
    constexpr int kMostViews = 8;
    const Node& view = new_[id];
    NodeId source = id;
    for (int count = 0; count < kMostViews && new_.is_view(source); ++count) {
      const Node& node = new_[source = new_[source].operands[0]];
      if (node.type == view.type && node.layout.strides == view.layout.strides &&
          node.layout.offset == view.layout.offset)
        id = source;
    }
    return id;
  }

  // A copy of `id` if a store could overwrite it.
  NodeId unshared(NodeId id) {
    const Node& base = new_[new_.base(id)];
    if (base.op != Op::kInput || old_.store_into(*old_.find(base.name)) == kNoNode) return id;
    return copy_of(id, "_before");
  }

  // What a store takes. A copy keeps a scatter out of an input whose old contents are needed, or that an output would
  // then share.
  NodeId stored(const Node& old, NodeId input, NodeId value) {
    if (!is_scattered_back(new_, input, value)) return unshared(value);
    const NodeId target = old.operands[0];
    const bool is_alone = readers_[target] == 2 && !escapes_[target];  // the scatter, and this store
    const bool may =
        is_alone && is_scattered_back(old_, target, old.operands[1]) && !escapes_[old_.base(old.operands[1])];
    return may ? value : copy_of(value, "_stored");
  }

  NodeId copy_of(NodeId id, const char* suffix) {
    return new_.add(
        {.op = Op::kCopy, .operands = {id}, .name = unused(new_[id].name + suffix), .location = new_[id].location});
  }

  std::string unused(std::string name) const {
    while (old_.find(name) || new_.find(name) || old_.find_dim(name)) name += '_';
    return name;
  }

  // A kernel has code and an argument for each part of a cat, so a very wide one is made of narrower ones.
  Operands nested(const Node& cat, Operands parts) {
    constexpr size_t kMostParts = 160;
    constexpr size_t kPieceParts = 32;
    auto add = [&](Op op, Operands operands, Attributes attributes) {
      return new_.add({op, std::move(operands), std::move(attributes),
                       unused(fmt::format("{}_piece{}", cat.name, new_.size())), cat.location});
    };
    while (parts.size() > kMostParts) {
      for (NodeId& part : parts) {
        if (new_[part].type.dtype != cat.type.dtype) part = add(Op::kCast, {part}, {{Key::kDType, cat.type.dtype}});
      }
      Operands pieces;
      for (size_t first = 0; first < parts.size(); first += kPieceParts) {
        const Operands piece(parts.begin() + first, parts.begin() + std::min(first + kPieceParts, parts.size()));
        pieces.push_back(add(Op::kCat, piece, {{Key::kDim, Number(cat.attributes.extent(Key::kDim))}}));
      }
      parts = std::move(pieces);
    }
    return parts;
  }

  NodeId remove(NodeId id, Removal::Cause cause, NodeId replacement) {
    if (removals_ != nullptr && old_[id].op != Op::kLiteral) removals_->push_back({old_[id].name, cause, replacement});
    return replacement;
  }

  // Where the node that does the same is noted; kNoNode so far if there is none.
  NodeId& twin_of(const Node& old, const Operands& operands) {
    const Words words = spell(old, operands);
    for (size_t key = absl::Hash<Words>()(words);; ++key) {
      NodeId& twin = seen_.try_emplace(key, kNoNode).first->second;
      if (twin == kNoNode || words == spell(new_[twin], new_[twin].operands)) return twin;
    }
  }

  NodeId rewrite(NodeId id) {
    const Node& old = old_[id];
    if (const auto value = constant_value(id)) {
      Attributes attributes = {{Key::kType, old.type},
                               {Key::kDevice, old.device},
                               {Key::kValue, *value},
                               {Key::kStrides, to_numbers(old.layout.strides)}};
      return new_.add({Op::kFull, {}, std::move(attributes), old.name, old.location});
    }
    Operands operands;
    for (NodeId operand : old.operands) operands.push_back(mapped_[operand]);
    if (!old_.is_view(id) && old.kind() != OpKind::kLibrary) {
      for (NodeId& operand : operands) operand = without_idle_views(operand);
    }
    if (old.op == Op::kStore) operands[1] = stored(old, operands[0], operands[1]);
    if (old.op == Op::kCat) operands = nested(old, std::move(operands));
    if (old.kind() == OpKind::kScatter && old_[old.operands[1]].type.elements() == 0) {
      return new_.add(
          {Op::kCopy, {operands[0]}, {{Key::kStrides, to_numbers(old.layout.strides)}}, old.name, old.location});
    }
    if (unrolled_[id])
      return add_unrolled(new_, old, operands[0], [&](std::string name) { return unused(std::move(name)); });
    if (is_idle(id, operands)) return remove(id, Removal::Cause::kIdle, operands[0]);
    const bool pure = old.op != Op::kInput && old.op != Op::kStore && old.kind() != OpKind::kLibrary;
    if (!pure) return new_.add_copy(old, std::move(operands));
    // What the user may see needs memory of its own, so it may stand for its twins but not the reverse.
    NodeId& twin = twin_of(old, operands);
    if (twin != kNoNode && !escapes_[id]) return remove(id, Removal::Cause::kRepeated, twin);
    return twin = new_.add_copy(old, std::move(operands));
  }

  const Graph& old_;
  std::vector<Removal>* removals_;
  Graph new_;
  std::vector<NodeId> mapped_;
  std::vector<bool> exposed_;  // an output or an operand of a library call lies in this node's memory
  std::vector<bool> escapes_;  // an output lies there, or might: a library call can return a view of its operand
  std::vector<int> readers_;   // the operands of live operations that lie in this node's memory
  std::vector<bool> unrolled_;
  absl::flat_hash_map<size_t, NodeId> seen_;  // by the hash of its spelling, or else the next free number
};

}  // namespace

Graph simplify(const Graph& graph, std::vector<Removal>* removals) { return Simplifier(graph, removals).run(); }

}  // namespace fuser
