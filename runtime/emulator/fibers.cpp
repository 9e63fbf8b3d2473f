#include "runtime/emulator/fibers.h"

#include <ucontext.h>

#include <array>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "ir/error.h"
#include "scheduler/mapping.h"

namespace fuser {
namespace {

constexpr size_t kStackBytes = size_t{256} << 10;
constexpr unsigned char kPoison = 0xcd;

struct Fiber {
  ucontext_t context{};
  std::unique_ptr<char[]> stack;      // NOLINT(modernize-avoid-c-arrays)
  std::array<unsigned, 2> offered{};  // to the last two shuffles
  unsigned shuffles = 0;
};

using Barrier = std::vector<int>;  // the threads that wait

// There is one, since the hooks of a machine are plain functions.
class Crew {
 public:
  static Crew& instance() {
    static Crew crew;
    return crew;
  }

  const char* run(const EmulatedLaunch& launch) {
    const std::lock_guard lock(mutex_);
    launch_ = launch;
    machine_ = {.sync_block = sync_block, .sync_crew = sync_crew, .shuffle = shuffle, .shared_of = shared_of};
    const int count = launch.threads * launch.crew;
    const int64_t crews = launch.blocks / launch.crew;
    for (int64_t number = 0; number < crews; ++number) {
      first_block_ = (launch.reversed ? crews - 1 - number : number) * launch.crew;
      shared_.assign(launch.crew, std::vector(launch.shared_bytes, kPoison));
      for (int thread = 0; thread < count; ++thread) ready_.push_back(launch.reversed ? count - 1 - thread : thread);
      if (launch.synchronizes) run_fibers(count);
      while (take_next()) launch.entry(&machine_, launch.arguments);
    }
    return machine_.failure;
  }

 private:
  bool take_next() {
    if (ready_.empty()) return false;
    current_ = ready_.front();
    ready_.pop_front();
    machine_.thread.x = current_ % launch_.threads;
    machine_.block.x = first_block_ + current_ / launch_.threads;
    machine_.shared = shared_[current_ / launch_.threads].data();
    return true;
  }

  void run_fibers(int count) {
    while (std::ssize(fibers_) < count) {
      Fiber& fiber = fibers_.emplace_back();
      fiber.stack = std::make_unique_for_overwrite<char[]>(kStackBytes);  // NOLINT(modernize-avoid-c-arrays)
      getcontext(&fiber.context);
    }
    for (int thread = 0; thread < count; ++thread) {
      Fiber& fiber = fibers_[thread];
      fiber.shuffles = 0;
      fiber.context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
      // A thread ends by returning, which clears AddressSanitizer's marks from its stack.
      fiber.context.uc_link = &caller_;
      makecontext(&fiber.context, run_thread, 0);
    }
    warps_.assign(count / kWarpThreads, {});
    blocks_.assign(launch_.crew, {});
    whole_.clear();
    running_ = count;
    while (take_next()) swapcontext(&caller_, &fibers_[current_].context);
    expect(running_ == 0, "every thread reaches each barrier and shuffle");
  }

  ucontext_t* next_context() { return take_next() ? &fibers_[current_].context : &caller_; }

  static void run_thread() {
    Crew& self = instance();
    self.launch_.entry(&self.machine_, self.launch_.arguments);
    --self.running_;
  }

  // Those who waited go first, so that a warp runs as far ahead of the others as its barriers allow.
  void wait(Barrier& barrier, int count) {
    if (std::ssize(barrier) + 1 == count) {
      ready_.insert(ready_.begin(), barrier.begin(), barrier.end());
      return barrier.clear();
    }
    barrier.push_back(current_);
    ucontext_t* own = &fibers_[current_].context;
    swapcontext(own, next_context());
  }

  static void sync_block() {
    Crew& self = instance();
    self.wait(self.blocks_[self.current_ / self.launch_.threads], self.launch_.threads);
  }
  static void sync_crew() {
    Crew& self = instance();
    self.wait(self.whole_, self.launch_.threads * self.launch_.crew);
  }
  static unsigned shuffle(unsigned word, int distance) {
    Crew& self = instance();
    const int thread = self.current_;
    const unsigned parity = self.fibers_[thread].shuffles++ % 2;
    self.fibers_[thread].offered[parity] = word;
    self.wait(self.warps_[thread / kWarpThreads], kWarpThreads);
    return self.fibers_[thread ^ distance].offered[parity];
  }
  static unsigned char* shared_of(int block) { return instance().shared_[block].data(); }

  std::mutex mutex_;
  EmulatedLaunch launch_{};
  EmulatedMachine machine_{};
  int64_t first_block_ = 0;
  std::vector<std::vector<unsigned char>> shared_;
  std::deque<Fiber> fibers_;
  std::deque<int> ready_;
  int current_ = 0;
  int running_ = 0;
  ucontext_t caller_{};
  std::vector<Barrier> warps_;
  std::vector<Barrier> blocks_;
  Barrier whole_;
};

}  // namespace

const char* run_on_fibers(const EmulatedLaunch& launch) { return Crew::instance().run(launch); }

}  // namespace fuser
