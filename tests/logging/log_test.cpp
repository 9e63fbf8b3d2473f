#include "logging/log.h"

#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "ir/files.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using log::Channel;
using log::Level;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::MatchesRegex;

class Log : public testing::Test {
 protected:
  void SetUp() override { log::set_rank(-1); }
  void TearDown() override {
    log::configure({});
    log::set_rank(-1);
  }

  void to_file(const std::string& channels) const { log::configure({channels, folder_.path("log")}); }
  std::vector<std::string> lines(const std::string& name = "log") const {
    return lines_of(read_file(folder_.path(name)));
  }

  TemporaryFolder folder_;
};

std::string standard_error_of(const std::function<void()>& action) {
  testing::internal::CaptureStderr();
  action();
  return testing::internal::GetCapturedStderr();
}

TEST_F(Log, AChannelThatIsOffEvaluatesNothing) {
  log::configure({"code"});
  int evaluated = 0;
  EXPECT_EQ(standard_error_of([&] { FUSER_LOG(kFusion, kNormal, "event", std::to_string(++evaluated)); }), "");
  EXPECT_EQ(evaluated, 0);
  EXPECT_THAT(standard_error_of([] { FUSER_LOG(kCode, kNormal, "event", "on"); }),
              EndsWith("fuser.code: [DEBUG] on\n"));
}

TEST_F(Log, EveryLineHasThePrefix) {
  to_file("fusion");
  {
    const log::GraphScope scope(2, 1);
    FUSER_LOG(kFusion, kNormal, "", "one\n\n{two} %v\n");
  }
  log::set_rank(3);
  FUSER_LOG(kFusion, kNormal, "", "three");
  const std::string time = R"(\[[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{3}\])";
  const std::string prefix = time + R"( \[2/1\] fuser\.fusion: \[DEBUG\] )";
  EXPECT_THAT(lines(), ElementsAre(MatchesRegex(prefix + "one"), MatchesRegex(prefix), EndsWith("[DEBUG] {two} %v"),
                                   MatchesRegex(R"(\[rank3\] )" + time + R"( \[0/0\] .* three)")));
}

TEST_F(Log, ChannelsAreChosenAsInTorchLogs) {
  log::configure({"fusion"});
  EXPECT_TRUE(log::enabled(Channel::kFusion));
  EXPECT_FALSE(log::enabled(Channel::kFusion, Level::kDetail));
  log::configure({" +Fusion , ir,"});
  EXPECT_TRUE(log::enabled(Channel::kFusion, Level::kDetail));
  EXPECT_TRUE(log::enabled(Channel::kIr));
  EXPECT_FALSE(log::enabled(Channel::kCheck));
  log::configure({"all,-code"});
  EXPECT_TRUE(log::enabled(Channel::kCheck));
  EXPECT_FALSE(log::enabled(Channel::kCode));
}

TEST_F(Log, UnknownNamesGetOneWarningAndHelpListsTheChannels) {
  EXPECT_EQ(standard_error_of([] { log::configure({"fusoin,ir,+"}); }),
            "fuser: warning: unknown channel 'fusoin', '+' in FUSER_LOGS; the channels are fusion, schedule, ir, code, "
            "cache, launch, fallback, check\n");
  EXPECT_TRUE(log::enabled(Channel::kIr));
  EXPECT_THAT(standard_error_of([] { log::configure({"help"}); }), HasSubstr("\n  fallback  operators"));
}

TEST_F(Log, PathsNameTheRankAndTheProcess) {
  log::configure({"ir", folder_.path("new/{rank}-{pid}.log")});
  log::set_rank(5);
  FUSER_LOG(kIr, kNormal, "", "text");
  EXPECT_EQ(lines(fmt::format("new/5-{}.log", getpid())).size(), 1);
}

TEST_F(Log, AFileThatCannotBeWrittenCostsOneWarning) {
  log::configure({"ir", folder_.write("file", "") + "/log"});
  const std::string warnings = standard_error_of([] {
    for (int count = 0; count < 3; ++count) FUSER_LOG(kIr, kNormal, "", "text");
  });
  EXPECT_THAT(lines_of(warnings), ElementsAre(HasSubstr("file/log")));
}

TEST_F(Log, TheTraceHasEveryEventWhateverTheChannels) {
  log::configure({"", "", folder_.path("trace")});
  const log::GraphScope scope(4, 2);
  FUSER_LOG(kCache, kDetail, "miss", "text",
            {{"count", int64_t{7}}, {"us", 0.5}, {"warm", false}, {"names", std::vector<std::string>{"a", "b"}}});
  FUSER_LOG(kCache, kNormal, "", "for the text log alone");
  EXPECT_THAT(lines("trace"), ElementsAre(R"({"event":"miss","channel":"cache","graph":4,"specialization":2,)"
                                          R"("version":1,"count":7,"us":0.5,"warm":false,"names":["a","b"]})"));
}

TEST_F(Log, OddBytesStayText) {
  log::configure({"ir", folder_.path("log"), folder_.path("trace")});
  const std::string name = "\"é\\\r\x1b\xff";
  FUSER_LOG(kIr, kNormal, "event", name, {{"name", name + "\n"}});
  EXPECT_THAT(lines(), ElementsAre(EndsWith("\"é\\\\x0d\\x1b\uFFFD")));
  EXPECT_THAT(lines("trace"), ElementsAre(EndsWith(R"("name":"\"é\\\r\u001b)"
                                                   "\uFFFD"
                                                   R"(\n"})")));
}

TEST_F(Log, KilledProcessesAndTheirThreadsLeaveWholeLines) {
  constexpr int kWriters = 3;
  constexpr int kEvents = 50;
  constexpr size_t kLength = 10'000;  // more than a stream's buffer
  to_file("launch");
  std::vector<pid_t> children;
  for (int process = 0; process < kWriters; ++process) {
    children.push_back(fork());
    ASSERT_GE(children.back(), 0);
    if (children.back() != 0) continue;
    std::vector<std::jthread> threads(kWriters);
    for (int thread = 0; thread < kWriters; ++thread) {
      threads[thread] = std::jthread([letter = static_cast<char>('a' + process * kWriters + thread)] {
        for (int event = 0; event < kEvents; ++event) FUSER_LOG(kLaunch, kNormal, "", std::string(kLength, letter));
      });
    }
    threads.clear();
    std::raise(SIGKILL);
  }
  for (pid_t child : children) waitpid(child, nullptr, 0);
  EXPECT_EQ(lines().size(), kWriters * kWriters * kEvents);
  for (const std::string& line : lines()) {
    ASSERT_TRUE(line.substr(line.find("[DEBUG] ")) == "[DEBUG] " + std::string(kLength, line.back()));
  }
}

}  // namespace
}  // namespace fuser::test
