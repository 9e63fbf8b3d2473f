#include "codegen/value_printer.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/inference.h"
#include "ir/tensor.h"

namespace fuser {
namespace {

using Kind = Value::Kind;
constexpr std::string_view kAnd = " && ";

std::string_view single_meaning(Op op, bool approximate) {
  if (op == Op::kSin || op == Op::kCos) return op == Op::kSin ? "sine(a)" : "cosine(a)";
  if (!approximate) return info(op).float_meaning;
  switch (op) {
    case Op::kDiv:
      return "approximate_divide(a, b)";
    case Op::kReciprocal:
      return "approximate_divide(1.0f, a)";
    case Op::kSqrt:
      return "approximate_sqrt(a)";
    case Op::kExp:
      return "approximate_exp(a)";
    case Op::kExpm1:
      return "approximate_expm1(a)";
    case Op::kLog:
      return "approximate_log(a, a - 1.0f)";
    case Op::kLog2:
      return "approximate_log(a, a - 1.0f) * 1.44269504f";
    case Op::kLog10:
      return "approximate_log(a, a - 1.0f) * 0.43429448f";
    case Op::kLog1p:
      return "approximate_log(a + 1.0f, a)";
    case Op::kPow:
      return "approximate_pow(a, b)";
    case Op::kSigmoid:
      return "approximate_sigmoid(a)";
    case Op::kErf:
      return "approximate_erf(a)";
    case Op::kTanh:
      return "approximate_tanh(a)";
    default:
      return info(op).float_meaning;
  }
}

std::string integer_literal(int64_t value) {
  if (value == std::numeric_limits<int64_t>::min()) return "(-0x7fffffffffffffffLL - 1)";
  const std::string_view suffix = std::abs(value) > std::numeric_limits<int32_t>::max() ? "LL" : "";
  return fmt::format("{}{}", value, suffix);
}

std::string literal(Element element, DType type) {
  if (type == DType::kBool) return element.integer != 0 ? "true" : "false";
  if (!is_float(type)) return fmt::format("{}({})", register_type(type), integer_literal(element.integer));
  const auto single = static_cast<float>(element.real);
  if (!std::isfinite(element.real))
    return fmt::format("{}(as_float({:#x}))", register_type(type), std::bit_cast<uint32_t>(single));
  std::string text = type == DType::kF64 ? fmt::format("{}", element.real) : fmt::format("{}", single);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  if (type != DType::kF64) text += 'f';
  return std::signbit(element.real) ? "(" + text + ")" : text;
}

}  // namespace

std::string_view memory_type(DType type) {
  constexpr std::array<std::string_view, 6> kIntegers = {"bool", "u8", "i8", "short", "int", "i64"};
  if (is_narrow_float(type)) return name_of(type);
  if (is_float(type)) return type == DType::kF32 ? "float" : "double";
  return kIntegers[std::to_underlying(type)];
}

std::string_view register_type(DType type) { return memory_type(arithmetic_type(type)); }

std::string as_condition(const std::string& conditions) {
  return conditions.empty() ? "true" : conditions.substr(kAnd.size());
}
std::string as_argument(const std::string& conditions) {
  return conditions.empty() ? "" : ", " + as_condition(conditions);
}

ValuePrinter::ValuePrinter(const Graph& graph, const Stage& stage, Draft& draft)
    : graph_(graph), stage_(stage), body_(stage.body), draft_(draft) {
  checks_lanes = stage.ragged_columns;
}

void ValuePrinter::open(std::string_view head) {
  draft_.open(head);
  scopes_.emplace_back();
}

void ValuePrinter::close(std::string_view tail) {
  for (int key : scopes_.back()) known_.erase(key);
  scopes_.pop_back();
  draft_.close(tail);
}

void ValuePrinter::remember(int key, std::string text) {
  known_[key] = std::move(text);
  scopes_.back().push_back(key);
}

void ValuePrinter::define(ValueId id, std::string text) { remember(id, std::move(text)); }

std::vector<ValueId> ValuePrinter::unknown(std::span<const ValueId> roots) const {
  std::vector<ValueId> found;
  absl::flat_hash_set<ValueId> seen;
  auto visit = [&](ValueId id) {
    if (id != kNoValue && !is_known(id) && seen.insert(id).second) found.push_back(id);
  };
  std::ranges::for_each(roots, visit);
  for (size_t next = 0; next < found.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
    const Value& value = body_.values[found[next]];
    if (value.kind != Kind::kReduce) std::ranges::for_each(body_.needs(value), visit);
  }
  std::ranges::sort(found);
  return found;
}

std::string ValuePrinter::name(ValueId id, std::string_view role) {
  const Value& value = body_.values[id];
  const NodeId node = value.kind == Kind::kLoad ? body_.buffers[value.buffer].node : value.node;
  return draft_.name(node == kNoNode ? "" : graph_[node].name, fmt::format("{}{}", role, id));
}

std::string ValuePrinter::value(ValueId id) {
  for (ValueId next : unknown({&id, 1})) {
    const Value& value = body_.values[next];
    std::string text = expression(next);
    const bool is_alias = value.kind == Kind::kConvert && text == known_.at(value.operands[0]);
    if (value.kind != Kind::kConstant && value.kind != Kind::kHostScalar && !is_alias) {
      draft_.line("const {} {} = {};", value.kind == Kind::kChecked ? "Index" : register_type(value.type), name(next),
                  text);
      text = name(next);
    }
    remember(next, std::move(text));
  }
  return known_.at(id);
}

std::string ValuePrinter::pointer(int buffer) {
  const Buffer& memory = body_.buffers[buffer];
  const std::string element = memory.partial ? state_type(memory.state) : std::string(memory_type(memory.dtype));
  const Word word{memory.scratch < 0 ? Word::Kind::kPointer : Word::Kind::kScratch, memory.node, memory.scratch};
  const std::string name = draft_.name(graph_[memory.node].name, fmt::format("ptr{}", buffer));
  return draft_.slot({name, fmt::format("{}{}*", memory.written ? "" : "const ", element), word});
}

std::string ValuePrinter::size(const std::string& name, Extent extent, std::string_view type) {
  const std::string text = extent.is_constant() ? integer_literal(extent.hint()) : "";
  return draft_.slot({name, std::string(type), {.kind = Word::Kind::kInteger, .extent = extent}, text});
}

std::string ValuePrinter::number(Extent extent) {
  if (extent.is_constant()) return integer_literal(extent.hint());
  return size(fmt::format("size{}", formulas_.try_emplace(extent.formula(), formulas_.size()).first->second), extent);
}

std::string ValuePrinter::atom(AtomId id) {
  constexpr std::array<std::string_view, 4> kVariables = {"row", "row_lane", "column", "column_lane"};
  const Atom& atom = body_.algebra[id];
  if (atom.kind == Atom::Kind::kVariable) return std::string(kVariables[atom.source]);
  if (atom.kind == Atom::Kind::kData) return value(atom.source);
  if (const auto known = known_.find(~id); known != known_.end()) return known->second;
  const std::string numerator = index(atom.numerator);
  const std::string divisor = number(atom.divisor);
  const bool natural = assume_at_most(0, body_.algebra.range(atom.numerator).low);
  const std::string quotient = natural ? fmt::format("Natural({}) / Natural({})", numerator, divisor)
                                       : fmt::format("floor_quotient<Index>({}, {})", numerator, divisor);
  // A lane's place in a window is printed ahead of the loops over the lanes.
  if ((atom.variables & ~(kRowLaneBit | kColumnLaneBit)) == 0) return fmt::format("Index({})", quotient);
  draft_.line("const Index quotient{} = {};", id, quotient);
  remember(~id, fmt::format("quotient{}", id));
  return known_.at(~id);
}

std::string ValuePrinter::index(const Index& index) {
  std::string text;
  auto add = [&](Extent factor, const std::string& name) {
    const bool negative = factor.is_constant() && factor.hint() < 0;
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    if (negative) factor = -factor;
    text += name.empty() ? number(factor) : factor == 1 ? name : fmt::format("{} * {}", number(factor), name);
  };
  for (const auto& [id, coefficient] : index.terms) add(coefficient, atom(id));
  if (index.constant != 0 || text.empty()) add(index.constant, "");
  return text;
}

bool ValuePrinter::repeats_first_row() const {
  const Work& work = stage_.work;
  return checks_rows && !stage_.ragged_rows && !work.tiled && !work.ordered && !work.peeled &&
         stage_.mapping.staged_turns == 0;
}

std::string ValuePrinter::inside(uint32_t variables) {
  std::string text;
  if (stage_.ragged_rows && (variables & kRowLaneBit) != 0) {
    text += fmt::format("{}{} * row + row_lane < rows", kAnd, stage_.work.row_lanes);
  } else if (checks_rows && (variables & kRowBits) != 0) {
    text += fmt::format("{}row_ok", kAnd);
  }
  if (checks_lanes && (variables & kColumnLaneBit) != 0) {
    text += fmt::format("{}Natural(first_column + column_lane) < Natural(columns)", kAnd);
  } else if (checks_columns && (variables & kColumnBits) != 0) {
    text += fmt::format("{}column_ok", kAnd);
  }
  return text;
}

std::string ValuePrinter::constant(ValueId id) {
  const Value& value = body_.values[id];
  const Element element = convert(value.constant, value.type);
  int64_t bits = 0;
  write_element(&bits, arithmetic_type(value.type), element);
  return draft_.slot({fmt::format("constant{}", id),
                      std::string(register_type(value.type)),
                      {.kind = Word::Kind::kInteger, .extent = bits},
                      literal(element, value.type)});
}

std::string ValuePrinter::conversion(const std::string& operand, DType from, DType to) {
  if (to == DType::kBool) return operand + " != 0";
  const bool same_register = arithmetic_type(from) == arithmetic_type(to);
  if (is_narrow_float(to)) return fmt::format("round_to<{}>({})", memory_type(to), operand);
  if (is_float(from) && !is_float(to)) {
    return fmt::format("{}({}<{}>({}))", memory_type(to), from == DType::kF64 ? "truncate" : "to_integer",
                       to == DType::kI64 || to == DType::kU8 ? "i64" : "int", operand);
  }
  return same_register && arithmetic_type(to) == to ? operand : fmt::format("{}({})", memory_type(to), operand);
}

std::string ValuePrinter::operation(const Value& value) {
  if (value.op == Op::kPhilox && value.index != Index()) {
    const Value& position = body_.values[value.operands[1]];
    return fmt::format("philox({}, {}, {})", known_.at(value.operands[0]), index(value.index),
                       index(position.index - value.index * 4));
  }
  if (reinterprets(value.op))
    return fmt::format("{}({})", value.op == Op::kToBits ? "bits_of" : "as_float", known_.at(value.operands[0]));
  const DType type = arithmetic_type(body_.values[value.operands.back()].type);
  const std::string_view meaning = type == DType::kF32 ? single_meaning(value.op, value.approximate)
                                   : is_float(type)    ? info(value.op).float_meaning
                                                       : info(value.op).integer_meaning;
  auto in_word = [&](size_t at) {
    return at < meaning.size() && (absl::ascii_isalnum(meaning[at]) || meaning[at] == '_');
  };
  std::string text;
  for (size_t at = 0; at < meaning.size(); ++at) {
    const char letter = meaning[at];
    const bool alone = !in_word(at - 1) && !in_word(at + 1);
    if (alone && letter >= 'a' && letter <= 'c') {
      text += known_.at(value.operands[letter - 'a']);
    } else if (alone && letter == 'T') {
      text += register_type(type);
    } else {
      text += letter;
    }
  }
  const bool wraps = !is_float(value.type) && arithmetic_type(value.type) != value.type;
  return wraps ? fmt::format("{}({})", memory_type(value.type), text) : text;
}

std::string ValuePrinter::state_type(const State& state) {
  const std::string_view type = state.element == DType::kBool ? "int" : register_type(state.element);
  switch (state.op) {
    case Op::kProd:
      return fmt::format("Product<{}>", type);
    case Op::kVar:
      return fmt::format("Deviation<{}>", type);
    case Op::kExp:
      return "Exponentials";
    case Op::kAmax:
    case Op::kAny:
      return fmt::format("Largest<{}>", type);
    case Op::kAmin:
    case Op::kAll:
      return fmt::format("Smallest<{}>", type);
    case Op::kArgmax:
    case Op::kArgmin:
      return fmt::format("Best<{}, {}, {}>", type, state.long_positions ? "i64" : "int", state.op == Op::kArgmax);
    default:
      return fmt::format("Sum<{}>", type);
  }
}

std::string ValuePrinter::reduction_result(ValueId id, std::string_view subscript) {
  const Value& value = body_.values[id];
  const Op op = value.state.op;
  std::string state = fmt::format("{}[{}].", name(value.keeper == kNoValue ? id : value.keeper, "state"), subscript);
  if (op == Op::kVar && value.op == Op::kMean) return state + "mean";
  if (op == Op::kExp && value.op == Op::kAmax) return state + "largest";
  state += op == Op::kExp || op == Op::kArgmax || op == Op::kArgmin ? "result()" : "value";
  if (value.op != Op::kMean && value.op != Op::kVar) return state;
  const Node& node = graph_[value.node];
  const std::string count = size(fmt::format("count{}", id), reduced_count(graph_, node), "i64");
  const double correction = value.op == Op::kVar ? to_double(node.attributes.number(Key::kCorrection, Extent(1))) : 0;
  const std::string_view type = register_type(value.type);
  std::string divisor = fmt::format("{}({})", type, count);
  if (correction != 0)
    divisor = fmt::format("max_nan({} - {}, {}(0))", divisor, literal({.real = correction}, value.type), type);
  const bool approximate = value.approximate && type == "float";
  return approximate ? fmt::format("approximate_divide({}, {})", state, divisor)
                     : fmt::format("{} / {}", state, divisor);
}

std::string ValuePrinter::expression(ValueId id) {
  const Value& value = body_.values[id];
  switch (value.kind) {
    case Kind::kConstant:
      return constant(id);
    case Kind::kHostScalar:
      return draft_.slot(
          {name(id, "arg"), std::string(register_type(value.type)), {Word::Kind::kHostScalar, value.node}});
    case Kind::kIndex:
      return index(value.index);
    case Kind::kCondition:
      return index(value.index) + " >= 0";
    case Kind::kChecked: {
      // A thread without a point of its own may have loaded an index that its owner has overwritten since.
      std::string wanted = inside(value.variables | 1U << kRow);
      if (stage_.work.columns == 1) wanted += fmt::format("{}own_column == 0", kAnd);
      if (value.mask != kNoValue) wanted += fmt::format("{}{}", kAnd, known_.at(value.mask));
      return fmt::format("checked_index<Index>({}, {}, {}, strayed)", known_.at(value.operands[0]), index(value.index),
                         as_condition(wanted));
    }
    case Kind::kConvert:
      return conversion(known_.at(value.operands[0]), body_.values[value.operands[0]].type, value.type);
    case Kind::kOperation:
      return operation(value);
    case Kind::kReduce:
      return reduction_result(id, stage_.work.row_lanes > 1 ? "row_lane" : "0");
    default:
      throw InternalError("a load, a scan or a segment is used before it is declared");
  }
}

}  // namespace fuser
