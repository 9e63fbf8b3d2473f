#include "codegen/source.h"

#include <algorithm>

#include "codegen/hash.h"
#include "codegen/prelude.h"
#include "codegen/stage_printer.h"
#include "scheduler/occupancy.h"

namespace fuser {
namespace {

constexpr size_t kNameDigits = 6;

// One plan's share of a launch.
struct Entry {
  const Stage* stage;
  PrintedStage printed;
  int first_scratch;
};

// Entries that run the same code. A slot on which they differ is an argument, and the others are literals.
struct Form {
  std::vector<Entry> entries;

  const Draft& draft() const { return entries.front().printed.draft; }
  bool is_argument(size_t slot) const {
    const std::string& literal = draft().slots()[slot].literal;
    return literal.empty() || std::ranges::any_of(entries, [&](const Entry& entry) {
             return entry.printed.draft.slots()[slot].literal != literal;
           });
  }
};

std::string form_text(const Form& form, size_t number, bool named) {
  const Draft& draft = form.draft();
  const bool wide = form.entries.front().stage->wide;
  std::string text = fmt::format("struct Entry{} {{\n  using Index = {};\n", number, wide ? "long long" : "int");
  std::vector<std::string> uses;
  for (const Slot& slot : draft.slots()) {
    const std::string name = draft.render(slot.name, {}, named);
    const bool is_argument = form.is_argument(uses.size());
    if (is_argument) text += fmt::format("  alignas(8) {} {};\n", slot.type, name);
    uses.push_back(is_argument ? "entry." + name : slot.literal);
  }
  text += fmt::format(
      "}};\n\n__forceinline__ void run(const Entry{0}& entry, unsigned block) {{\n  using Index = Entry{0}::Index;\n",
      number);
  return fmt::format("{}  using Natural = unsigned{};\n{}}}\n\n", text, wide ? " long long" : "",
                     draft.render(draft.text(), uses, named));
}

std::string launch_text(const std::vector<Form>& forms, const LaunchSource& launch, bool named) {
  std::string text;
  std::string tables;
  std::string calls;
  size_t entries = 0;
  for (size_t number = 0; number < forms.size(); ++number) {
    text += form_text(forms[number], number, named);
    tables += fmt::format("  Entry{0} entries{0}[{1}];\n", number, forms[number].entries.size());
    const size_t first = std::exchange(entries, entries + forms[number].entries.size());
    const std::string condition = number + 1 == forms.size() ? "" : fmt::format("if (entry < {}) ", entries);
    calls += fmt::format("  {}return run(arguments.entries{}[entry - {}], block);\n", condition, number, first);
  }
  if (entries == 1) {
    calls = "  run(arguments, blockIdx.x);\n";
  } else {
    text += fmt::format("struct Arguments {{\n{}  long long first_blocks[{}];\n}};\n\n", tables, entries);
    calls =
        "  const int entry = find_entry(arguments.first_blocks, blockIdx.x);\n"
        "  const unsigned block = blockIdx.x - arguments.first_blocks[entry];\n" +
        calls;
  }
  const int resident = entries == 1 ? forms.front().entries.front().stage->mapping.resident : 0;
  return fmt::format(
      "{}extern \"C\" __global__ void __launch_bounds__({}{}) {}(const __grid_constant__ {} arguments) {{\n{}{}}}\n",
      text, launch.threads, resident == 0 ? "" : fmt::format(", {}", resident), launch.function,
      entries == 1 ? "Entry0" : "Arguments", launch.overlaps ? "  await_earlier_launch();\n" : "", calls);
}

void list_arguments(const std::vector<Form>& forms, LaunchSource& launch) {
  std::vector<Word> first_blocks;
  for (const Form& form : forms) {
    std::vector<size_t> slots;
    for (size_t slot = 0; slot < form.draft().slots().size(); ++slot) {
      if (form.is_argument(slot)) slots.push_back(slot);
    }
    for (const Entry& entry : form.entries) {
      for (size_t slot : slots) {
        launch.arguments.push_back(entry.printed.draft.slots()[slot].word);
        launch.arguments.back().scratch += entry.first_scratch;
      }
      first_blocks.push_back({.kind = Word::Kind::kInteger, .extent = launch.blocks});
      launch.blocks = launch.blocks + entry.stage->mapping.blocks();
      launch.synchronizes |=
          entry.stage->work.passes > 0 || entry.stage->work.all_words > 0 || entry.stage->work.ordered;
      launch.shared_bytes = std::max(launch.shared_bytes, entry.printed.shared_bytes);
    }
  }
  if (first_blocks.size() > 1)
    launch.arguments.insert(launch.arguments.end(), first_blocks.begin(), first_blocks.end());
}

LaunchSource generate_launch(const Schedule& schedule, const Step& step, int number) {
  std::vector<Form> forms;
  absl::flat_hash_map<std::string, size_t> form_numbers;
  int scratch = 0;
  for (const auto& plan : step.plans) {
    const int first_scratch = std::exchange(scratch, scratch + static_cast<int>(plan->scratch_bytes.size()));
    for (const Stage& stage : plan->in_launch(number)) {
      Entry entry{&stage, print_stage(schedule.graph, stage, step.plans.size() > 1 || plan->in_pieces), first_scratch};
      std::string identity = entry.printed.draft.text() + (stage.wide ? "wide" : "");
      for (const Slot& slot : entry.printed.draft.slots()) identity += slot.type;
      const auto [form, is_new] = form_numbers.try_emplace(std::move(identity), forms.size());
      if (is_new) forms.emplace_back();
      forms[form->second].entries.push_back(std::move(entry));
    }
  }

  const Mapping& mapping = forms.front().entries.front().stage->mapping;
  LaunchSource launch{.function = step.name,
                      .threads = mapping.threads(),
                      .crew = mapping.crew(),
                      .cooperative = mapping.meeting == Meeting::kGrid,
                      .overlaps = schedule.gpu.has_clusters()};
  list_arguments(forms, launch);
  expect(launch.arguments.size() <= kMaxArgumentWords, "a launch has room for its arguments");
  expect((launch.shared_bytes + kReservedSharedBytes) * (launch.cooperative ? mapping.resident : 1) <=
             schedule.gpu.shared_bytes,
         "the blocks that must run at once fit in shared memory");
  const std::string anonymous = launch_text(forms, launch, false);
  launch.source = prelude_for(anonymous) + "\n";
  launch.key = hash_text(launch.source + anonymous);
  launch.function += "_" + launch.key.substr(0, kNameDigits);
  launch.source += launch_text(forms, launch, true);
  return launch;
}

}  // namespace

std::string KernelSource::text() const {
  std::string text;
  for (const LaunchSource& launch : launches) {
    text += fmt::format("// {}: {} blocks of {} threads", launch.function, launch.blocks.text(), launch.threads);
    if (launch.crew > 1)
      text += fmt::format(", in {} of {}", launch.cooperative ? "cooperating crews" : "clusters", launch.crew);
    if (launch.shared_bytes > 0) text += fmt::format(", with {} bytes of shared memory", launch.shared_bytes);
    text += "\n\n" + launch.source;
  }
  return text;
}

KernelSource generate(const Schedule& schedule, const Step& step) {
  KernelSource kernel;
  for (const auto& plan : step.plans) {
    kernel.scratch_bytes.insert(kernel.scratch_bytes.end(), plan->scratch_bytes.begin(), plan->scratch_bytes.end());
  }
  for (int number = 0; number < step.launches(); ++number)
    kernel.launches.push_back(generate_launch(schedule, step, number));
  return kernel;
}

}  // namespace fuser
