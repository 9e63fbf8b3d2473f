#include "codegen/prelude.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>

#include <vector>

#include "codegen/embedded.h"

namespace fuser {
namespace {

struct Paragraph {
  std::string_view text;
  bool is_ptx;
};

struct Prelude {
  std::vector<Paragraph> paragraphs;
  absl::flat_hash_map<std::string_view, std::vector<size_t>> by_name;

  void add_file(std::string_view file, bool is_ptx) {
    constexpr std::string_view kMark = "\n//@";
    for (size_t mark = file.find(kMark); mark != std::string_view::npos;) {
      const size_t name = mark + kMark.size() + 1;
      const size_t text = file.find('\n', name - 1) + 1;
      mark = file.find(kMark, text);
      if (text == name) continue;
      by_name[file.substr(name, text - 1 - name)].push_back(paragraphs.size());
      paragraphs.push_back({file.substr(text, mark == std::string_view::npos ? mark : mark - text), is_ptx});
    }
  }

  void mark_used(std::string_view code, std::vector<bool>& used) const {
    auto in_word = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
    for (size_t start = 0, end = 0; start < code.size(); start = end + 1) {
      if (code.substr(start, 2) == "//") {
        end = std::min(code.find('\n', start), code.size());
        continue;
      }
      for (end = start; end < code.size() && in_word(code[end]);) ++end;
      const auto named = by_name.find(code.substr(start, end - start));
      if (named == by_name.end()) continue;
      for (size_t paragraph : named->second) {
        if (used[paragraph]) continue;
        used[paragraph] = true;
        mark_used(paragraphs[paragraph].text, used);
      }
    }
  }
};

}  // namespace

std::string prelude_for(std::string_view code) {
  static const Prelude prelude = [] {
    Prelude all;
    all.add_file(embedded::kScalarMath, false);
    all.add_file(embedded::kPtx, true);
    for (std::string_view file : {embedded::kMath, embedded::kMemory, embedded::kReduce}) all.add_file(file, false);
    return all;
  }();
  std::vector<bool> used(prelude.paragraphs.size());
  prelude.mark_used(code, used);
  std::string text;
  bool in_ptx = false;
  for (size_t paragraph = 0; paragraph < used.size(); ++paragraph) {
    if (!used[paragraph]) continue;
    const bool is_ptx = prelude.paragraphs[paragraph].is_ptx;
    if (is_ptx != in_ptx) text += is_ptx ? "#ifndef FUSER_EMULATOR\n" : "#endif\n";
    in_ptx = is_ptx;
    text += prelude.paragraphs[paragraph].text;
  }
  return in_ptx ? text + "#endif\n" : text;
}

}  // namespace fuser
