#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <charconv>
#include <limits>

#include "ir/files.h"
#include "ir/text.h"

namespace fuser {
namespace {

constexpr int kMaxNesting = 64;
constexpr int kMaxOperators = 256;  // in one expression
constexpr size_t kMaxTerms = 1024;  // of an expression once it is multiplied out
constexpr size_t kMaxDims = 10'000;
constexpr size_t kMaxNameLength = 1024;
constexpr size_t kMaxFileBytes = size_t{1} << 30;
constexpr std::array<std::string_view, 4> kReservedWords = {"true", "false", "inf", "nan"};

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

// Quotes the line, or of a long one the part around `position`, and points at that byte. Columns count characters.
[[noreturn]] void refuse_in_line(Location place, std::string_view line, size_t position, std::string cause) {
  constexpr size_t kReach = 100;
  place.column = static_cast<int>(position - std::ranges::count_if(line.substr(0, position), continues_character)) + 1;
  if (position < line.size() && !absl::ascii_isprint(line[position])) {
    cause += " (this character is not printable ASCII, as all but comments must be)";
  }
  size_t first = position - std::min(position, kReach);
  size_t last = std::min(position + kReach, line.size());
  while (first < position && continues_character(line[first])) ++first;
  while (last > position && last < line.size() && continues_character(line[last])) --last;
  std::string quoted = first > 0 ? "..." : "";
  std::string indent(quoted.size(), ' ');
  for (size_t index = first; index < last; ++index) {
    const char byte = line[index];
    // A terminal would obey a control character.
    quoted += absl::ascii_iscntrl(byte) && byte != '\t' ? '?' : byte;
    if (index < position && !continues_character(byte)) indent += byte == '\t' ? '\t' : ' ';
  }
  refuse_at(place, fmt::format("{}\n  {}{}\n  {}^", cause, quoted, last < line.size() ? "..." : "", indent));
}

class LineParser {
 public:
  LineParser(Graph& graph, std::string_view line, const Location& location)
      : graph_(graph), line_(line), location_(location) {}

  NodeId parse() {
    try {
      return statement();
    } catch (const InputError& error) {
      refuse_in_line(location_, line_, blame_, error.what());
    }
  }

 private:
  // Skips blanks, and makes what follows the place of the next error.
  char peek() {
    while (position_ < line_.size() && absl::ascii_isspace(line_[position_])) ++position_;
    blame_ = position_;
    return position_ < line_.size() ? line_[position_] : '#';
  }
  bool take(std::string_view token) {
    peek();
    if (!line_.substr(position_).starts_with(token)) return false;
    position_ += token.size();
    return true;
  }
  void require(std::string_view token) {
    if (!take(token)) refuse("expected '{}'", token);
  }
  void require_end() {
    if (peek() != '#') refuse("expected the end of the line");
  }
  std::string_view peek_word() {
    if (absl::ascii_isdigit(peek())) return {};
    size_t end = position_;
    while (end < line_.size() && (absl::ascii_isalnum(line_[end]) || line_[end] == '_')) ++end;
    return line_.substr(position_, end - position_);
  }
  std::string_view word(std::string_view what) {
    const std::string_view found = peek_word();
    if (found.empty()) refuse("expected {}", what);
    if (found.size() > kMaxNameLength) refuse("a name has at most {} characters", kMaxNameLength);
    position_ += found.size();
    return found;
  }
  // Whether the next word is followed by `token`.
  bool word_before(std::string_view token) {
    const size_t start = position_;
    const size_t length = peek_word().size();
    position_ += length;
    const bool found = length > 0 && take(token);
    position_ = start;
    peek();
    return found;
  }
  std::string new_name() {
    std::string name(word("a name"));
    if (std::ranges::contains(kReservedWords, name)) refuse("'{}' is a literal and cannot be a name", name);
    if (graph_.find(name) || graph_.find_dim(name)) refuse("'{}' is already defined", name);
    require("=");
    return name;
  }
  template <class Item>
  void list(std::string_view close, Item item) {
    while (!take(close)) {
      item();
      if (take(close)) return;
      if (!take(",")) refuse("expected ',' or '{}'", close);
    }
  }

  NodeId statement() {
    if (peek() == '#') return kNoNode;
    const bool named = word_before("=");
    if (!named && peek_word() == "dim") return declare_dim();
    if (!named && peek_word() == "output") return declare_outputs();
    Node node{.name = named ? new_name() : ""};
    const std::string_view name = word("an operation");
    const size_t start = blame_;
    const auto op = find_op(name);
    if (!op) refuse("unknown operation '{}'", name);
    if (!named && *op != Op::kStore && *op != Op::kExtern) refuse("the result needs a name: NAME = {}(...)", name);
    node.op = *op;
    require("(");
    list(")", [&] { argument(node); });
    require_end();
    blame_ = start;
    node.location = location_;
    if (location_.column != 0) node.location.column = static_cast<int>(start) + 1;
    return graph_.add(std::move(node));
  }

  NodeId declare_dim() {
    word("dim");
    if (graph_.symbols()->dims().size() >= kMaxDims) refuse("a graph has at most {} dims", kMaxDims);
    std::string name = new_name();
    const Extent value = integer();
    require_end();
    graph_.add_dim(std::move(name), value.hint());
    return kNoNode;
  }

  NodeId declare_outputs() {
    word("output");
    require("(");
    list(")", [&] {
      const std::string_view name = word("a value");
      const auto id = graph_.find(name);
      if (!id) refuse("unknown value '{}'", name);
      graph_.add_output(*id);
    });
    require_end();
    return kNoNode;
  }

  void argument(Node& node) {
    std::optional<Key> key;
    if (word_before("=")) {
      const std::string_view name = word("an attribute");
      key = find_key(name);
      if (!key) refuse("{} takes no '{}'", info(node.op).name, name);
      require("=");
    } else if (const auto id = graph_.find(peek_word()); id && !word_before("[") && !word_before(":")) {
      word("a value");
      node.operands.push_back(*id);
      return;
    }
    peek();
    const size_t start = position_;
    Attribute value = attribute(key != Key::kDType && key != Key::kDevice);
    blame_ = start;
    if (!key) {
      if (const auto* number = std::get_if<Number>(&value)) {
        node.operands.push_back(graph_.add_literal(*number));
        return;
      }
      key = key_by_kind(value);
    }
    if (node.attributes.has(*key)) refuse("'{}' is given twice", name_of(*key));
    node.attributes.set(*key, std::move(value));
  }

  static Key key_by_kind(const Attribute& value) {
    if (std::holds_alternative<DType>(value)) return Key::kDType;
    if (std::holds_alternative<Device>(value)) return Key::kDevice;
    if (std::holds_alternative<TensorType>(value)) return Key::kType;
    if (std::holds_alternative<std::string>(value)) return Key::kTarget;
    refuse("a list needs a name, as in dims=[0]");
  }

  Attribute attribute(bool may_be_dim) {
    if (peek() == '"') return quoted();
    if (take("[")) {
      Numbers numbers;
      list("]", [&] { numbers.push_back(sum()); });
      return numbers;
    }
    const std::string_view name = peek_word();
    if (may_be_dim && graph_.find_dim(name) && !word_before("[") && !word_before(":")) return sum();
    if (name == "cpu" || name == "cuda") return device();
    const auto dtype = find_dtype(name);
    if (!dtype) {
      if (word_before("[")) refuse("unknown element type '{}'", name);
      return sum();
    }
    word("a type");
    if (!take("[")) return *dtype;
    TensorType type{*dtype, {}};
    list("]", [&] { type.shape.push_back(integer()); });
    return type;
  }

  Device device() {
    constexpr int kMaxDeviceIndex = 127;
    if (word("a device") == "cpu") return {};
    if (!take(":")) return {0};
    const Extent index = integer();
    if (index.hint() < 0 || index.hint() > kMaxDeviceIndex) refuse("there is no device cuda:{}", index.hint());
    return {static_cast<int>(index.hint())};
  }

  std::string quoted() {
    const size_t start = ++position_;
    while (position_ < line_.size() && line_[position_] != '"') position_ += line_[position_] == '\\' ? 2 : 1;
    if (position_ >= line_.size()) refuse("this string has no closing quote");
    std::string text;
    if (!absl::CUnescape({line_.data() + start, position_++ - start}, &text)) refuse("this string has a bad escape");
    // Strings reach JSON and Python, which take only valid text.
    if (!std::ranges::all_of(text, absl::ascii_isascii)) refuse("a string holds only ASCII characters");
    return text;
  }

  static Extent as_integer(const Number& number) {
    if (!std::holds_alternative<Extent>(number)) refuse("expected an integer, not {}", number_text(number));
    return std::get<Extent>(number);
  }
  Extent integer() {
    peek();
    const size_t start = position_;
    const Number number = sum();
    blame_ = start;
    return as_integer(number);
  }

  // Symbolic arithmetic takes time and stack in proportion to these limits.
  void admit_operator(size_t terms) {
    if (++operators_ > kMaxOperators) refuse("an expression has at most {} operators", kMaxOperators);
    if (terms > kMaxTerms) refuse("an expression multiplies out to at most {} terms", kMaxTerms);
  }
  static size_t terms_in(Extent extent) { return extent.is_constant() ? 1 : extent.formula()->terms.size(); }

  Number sum() {
    if (depth_ == 0) operators_ = 0;
    Number value = term();
    while (peek() == '+' || peek() == '-') {
      const Extent left = as_integer(value);
      const bool plus = line_[position_++] == '+';
      const Extent right = as_integer(term());
      admit_operator(terms_in(left) + terms_in(right));
      value = plus ? left + right : left - right;
    }
    return value;
  }

  Number term() {
    Number value = factor();
    while (true) {
      const bool times = take("*");
      if (!times && !take("//")) return value;
      const Extent left = as_integer(value);
      const Extent right = as_integer(factor());
      admit_operator(terms_in(left) * terms_in(right));
      value = times ? left * right : floor_div(left, right);
    }
  }

  Number factor() {
    if (++depth_ > kMaxNesting) refuse("an expression nests at most {} deep", kMaxNesting);
    const Number value = primary();
    --depth_;
    return value;
  }

  Number primary() {
    if (take("(")) {
      const Number value = sum();
      require(")");
      return value;
    }
    const size_t first_digit = position_ + (peek() == '-' ? 1 : 0);
    if (first_digit < line_.size() && (absl::ascii_isdigit(line_[first_digit]) || line_[first_digit] == '.')) {
      return numeral();
    }
    if (take("-")) {
      const Number value = factor();
      return std::holds_alternative<double>(value) ? Number(-std::get<double>(value)) : Number(-as_integer(value));
    }
    const std::string_view name = word("a value or a number");
    if (name == "true" || name == "false") return name == "true";
    if (name == "inf") return std::numeric_limits<double>::infinity();
    if (name == "nan") return std::numeric_limits<double>::quiet_NaN();
    if (const auto dim = graph_.find_dim(name)) return *dim;
    if (graph_.find(name)) refuse("'{}' is a tensor, and a number is needed here", name);
    refuse("unknown name '{}'", name);
  }

  Number numeral() {
    const char* first = line_.data() + position_;
    const char* last = line_.data() + line_.size();
    double real = 0;
    int64_t whole = 0;
    const auto as_real = std::from_chars(first, last, real);
    const auto as_whole = std::from_chars(first, last, whole);
    const bool is_whole = as_real.ptr == as_whole.ptr;
    if ((is_whole ? as_whole : as_real).ec != std::errc()) refuse("this number is malformed or out of range");
    position_ += as_real.ptr - first;
    return is_whole ? Number(Extent(whole)) : Number(real);
  }

  Graph& graph_;
  std::string_view line_;
  const Location& location_;
  size_t position_ = 0;
  size_t blame_ = 0;
  int depth_ = 0;
  int operators_ = 0;
};

}  // namespace

NodeId parse_line(Graph& graph, std::string_view line, const Location& location) {
  return LineParser(graph, line, location).parse();
}

Graph parse_graph(std::string_view text, const std::string& file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Graph graph;
  Location location{std::make_shared<const std::string>(file), 1, 1};
  for (; !text.empty(); ++location.line) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = text.substr(0, end);
    if (line.contains('\0')) refuse_at(location, "this is not UTF-8 text");
    parse_line(graph, line, location);
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return graph;
}

Graph load_graph(const std::string& path) {
  Graph graph = parse_graph(read_file(path, kMaxFileBytes), path);
  if (graph.size() == 0) refuse("{}:1:1: this file has no operations", path);
  return graph;
}

}  // namespace fuser
