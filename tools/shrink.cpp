#include "diagnose/shrink.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "diagnose/reproduction.h"
#include "diagnose/verdict.h"
#include "ir/files.h"
#include "ir/text.h"
#include "tools/prepared_run.h"

namespace fuser::tools {
namespace {

// `outcome` tells one failure from another.
template <class Outcome>
Case shrink_and_tell(const Case& failing, const std::invoke_result_t<Outcome, const Case&>& failure, Outcome outcome) {
  int nodes = count_nodes(failing.graph);
  fmt::print(stderr, "fuser: shrinking {} nodes\n", nodes);
  return shrink(failing, [&](const Case& candidate) {
    if (outcome(candidate) != failure) return false;
    if (const int now = count_nodes(candidate.graph); std::exchange(nodes, now) != now)
      fmt::print(stderr, "fuser: {} nodes still fail\n", now);
    return true;
  });
}

void shrink_by_command(const Graph& graph, const std::string& test) {
  const std::string folder = new_reproduction_folder();
  const absl::Cleanup clean = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  };
  const std::string path = folder + "/candidate.fuse";
  auto status = [&](const Case& candidate) {
    write_file(path, graph_text(candidate.graph));
    const std::string command = fmt::format("exec >/dev/null 2>&1 </dev/null; {} {}", test, shell_word(path));
    const int found = std::system(command.c_str());
    if (found == -1) refuse("cannot start a shell: {}", std::strerror(errno));
    // While it waits for the shell, this process does not see Ctrl-C.
    if (WIFSIGNALED(found) && WTERMSIG(found) == SIGINT) refuse("interrupted");
    return found;
  };
  const Case failing{graph};
  const int failure = status(failing);
  constexpr int kCannotRun = 126;
  if (failure == 0) refuse("the test passes on this graph, so there is nothing to shrink");
  if (WIFEXITED(failure) && (WEXITSTATUS(failure) == kCannotRun || WEXITSTATUS(failure) == kCannotRun + 1))
    refuse("the shell cannot run the test '{}'", test);
  fmt::print("{}", graph_text(shrink_and_tell(failing, failure, status).graph));
}

void shrink_by_check(const PreparedRun& run) {
  const ValidatorOptions options{.executor = run.executor,
                                 .check = std::max(run.check, Check::kWrong),
                                 .warn = [](const std::string&) {},
                                 .saves = false};
  auto verdict = [&](const Case& candidate) {
    return check_graph(candidate.graph, candidate.inputs, run.gpu, options);
  };
  const Case failing{run.symbolic, run.inputs};
  const Verdict first = verdict(failing);
  if (first.kind == Verdict::Kind::kPassed) refuse("the check passes on this graph, so there is nothing to shrink");
  if (first.kind == Verdict::Kind::kRefused) refuse("{}", first.text);
  const Case smallest = shrink_and_tell(failing, first.kind, [&](const Case& each) { return verdict(each).kind; });
  fmt::print("{}", graph_text(smallest.graph));
  std::fflush(stdout);
  const Gpu gpu = Program(smallest.graph, {.executor = run.executor, .gpu = run.gpu}).gpu();
  fmt::print(stderr, "{}\nto repeat it: {} {}\n", verdict(smallest).text,
             save_reproduction(smallest.graph, smallest.inputs, gpu),
             options.check == Check::kFinite ? "--check-finite" : "--check");
}

}  // namespace

ExitStatus shrink_command(const GraphOptions& graph_options, const RunOptions& options, const std::string& test) {
  if (test.empty()) {
    shrink_by_check(prepare_run(graph_options, options));
  } else {
    shrink_by_command(prepare_graph(graph_options, options).symbolic, test);
  }
  return kFine;
}

}  // namespace fuser::tools
