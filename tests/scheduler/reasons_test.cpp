#include "scheduler/reasons.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "ir/files.h"
#include "tests/support/testing.h"

// docs/reasons.md against the table of reasons.

namespace fuser::test {
namespace {

TEST(ReasonsPage, HasTheTable) {
  std::vector<std::string> expected;
  for (const ReasonInfo& reason : all_reasons()) {
    EXPECT_EQ(&info(reason.reason), &reason);
    expected.push_back(
        fmt::format("| [`{0}`](#{0}) | {1} | {2} | {3} |", reason.code, reason.kind, reason.summary, reason.hint));
  }
  std::vector<std::string> rows = lines_of(read_file(repository_path("docs/reasons.md")));
  std::erase_if(rows, [](const std::string& line) { return !line.starts_with("| [`"); });
  EXPECT_THAT(rows, testing::ElementsAreArray(expected));
}

TEST(ReasonsPage, HasAGraphThatShowsEachReason) {
  const std::string page = read_file(repository_path("docs/reasons.md"));
  const TemporaryFolder folder;
  for (const ReasonInfo& reason : all_reasons()) {
    SCOPED_TRACE(reason.code);
    const std::string opening = fmt::format("### {}\n\n```\n# fuser why FILE ", reason.code);
    ASSERT_NE(page.find(opening), std::string::npos);
    const size_t arguments = page.find(opening) + opening.size();
    const size_t graph = page.find('\n', arguments);
    const std::string file = folder.write("g.fuse", page.substr(graph, page.find("```", graph) - graph));
    const Outcome outcome = run_fuser(fmt::format("why {} --json {}", file, page.substr(arguments, graph - arguments)));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(nlohmann::json::parse(outcome.out).at("reason"), std::string(reason.code)) << outcome.out;
  }
}

}  // namespace
}  // namespace fuser::test
