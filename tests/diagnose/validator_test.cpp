#include "diagnose/validator.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/core.h>

#include <filesystem>
#include <regex>

#include "diagnose/inputs.h"
#include "diagnose/kernel_graph.h"
#include "diagnose/reproduction.h"
#include "ir/files.h"
#include "ir/text.h"
#include "runtime/dry_run.h"
#include "runtime/host_call.h"
#include "tests/support/random_graph.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

using Memory = std::function<Tensor(const char* name)>;
using Fault = std::function<void(const Memory&)>;

// Follows each kernel that writes `y` with a fault, so that the two together are a broken kernel.
class Saboteur : public KernelWatcher {
 public:
  Saboteur(ValidatorOptions options, Fault fault) : validator_(std::move(options)), fault_(std::move(fault)) {}

  bool is_watching() const override { return true; }
  void watch(const KernelRun& run) override {
    const Graph& graph = run.schedule->graph;
    auto broken = [&] {
      run.launch();
      if (!fault_ || !std::ranges::contains(run.step.nodes, graph.find("y").value())) return;
      fault_([&](const char* name) {
        const NodeId id = graph.find(name).value();
        return Tensor{graph[id].type.dtype, hints_of(graph[id].type.shape), hints_of(graph[id].layout.strides),
                      run.address(id)};
      });
    };
    validator_.watch({run.schedule, run.step, run.dims, run.memory, run.target, run.stream, run.address, broken});
  }

 private:
  Validator validator_;
  Fault fault_;
};

// The parameter is whether kernels are screened first, as large ones are.
class BuiltInCheck : public testing::TestWithParam<bool> {
 protected:
  BuiltInCheck() { setenv("FUSER_CHECK_DIR", folder.path("a folder").c_str(), 1); }
  ~BuiltInCheck() override { unsetenv("FUSER_CHECK_DIR"); }

  // The error, or else the warnings.
  std::string finding(const std::string& text, Fault fault = {}, Check check = Check::kWrong) const {
    std::string warnings;
    const ValidatorOptions options{.executor = Executor::kEmulator,
                                   .check = check,
                                   .warn = [&](const std::string& line) { warnings += line; },
                                   .most_unscreened = GetParam() ? 0 : INT64_MAX};
    Program program(parse_graph(text, "g.fuse"), {.executor = Executor::kEmulator,
                                                  .watcher = std::make_shared<Saboteur>(options, std::move(fault))});
    try {
      for (int call = 0; call < 2; ++call) run_on_host_tensors(program, generate_inputs(program.graph(), 1));
    } catch (const CheckError& error) {
      return error.what();
    }
    return warnings;
  }

  TemporaryFolder folder;
};

constexpr const char* kRowSums = R"(x = input(f16[3, 4099], cuda:0, range=[0, 1])
wide = cast(x, f32)
total = sum(wide, dims=[1])
y = barrier(total)
z = sqrt(y)
output(z))";

// Sums the first `columns` of each row in `type`.
Fault summing(int64_t columns, DType type) {
  return [=](const Memory& memory) {
    for (int64_t row = 0; row < 3; ++row) {
      Element total;
      for (int64_t column = 0; column < columns; ++column)
        total = convert({.real = total.real + memory("x").as_double(row * 4099 + column)}, DType::kF64, type);
      memory("y").set(row, total);
    }
  };
}

TEST_P(BuiltInCheck, AcceptsAnotherOrderOfSummation) { EXPECT_EQ(finding(kRowSums, summing(4099, DType::kF32)), ""); }

TEST_P(BuiltInCheck, CatchesAnF16Accumulator) {
  EXPECT_THAT(finding(kRowSums, summing(4099, DType::kF16)),
              AllOf(HasSubstr("the kernel fused_sum"), HasSubstr("y (g.fuse:4)"), HasSubstr("the worst, at [")));
}

TEST_P(BuiltInCheck, CatchesATailElementDroppedFromASum) {
  EXPECT_THAT(finding(kRowSums, summing(4098, DType::kF32)), HasSubstr("y (g.fuse:4)"));
}

constexpr const char* kDoubling = "x = input(bf16[33, 33], cuda:0)\ny = mul(x, 2)\noutput(y)";

TEST_P(BuiltInCheck, CatchesATailElementThatIsNotWritten) {
  EXPECT_THAT(finding(kDoubling, [](const Memory& memory) { memory("y").set(33 * 33 - 1, {}); }),
              HasSubstr("1 of 1089 elements are wrong; the worst, at [32, 32], is 0"));
}

TEST_P(BuiltInCheck, CatchesASwappedStrideAndSavesTheRealInputs) {
  Tensor given;
  const std::string message = finding(kDoubling, [&](const Memory& memory) {
    Tensor x = memory("x");
    given = x.clone();
    std::swap(x.strides[0], x.strides[1]);
    for (int64_t flat = 0; flat < x.elements(); ++flat) memory("y").set(flat, {.real = 2 * x.as_double(flat)});
  });
  std::smatch command;
  ASSERT_TRUE(std::regex_search(message, command, std::regex("to repeat it: fuser (.* --inputs '([^']*)'.*)")))
      << message;
  EXPECT_EQ(bits_of(read_safetensors(command[2]).at("x")), bits_of(given));
  EXPECT_THAT(run_fuser(command[1]).out, HasSubstr("check passed: 1089 elements"));
}

TEST_P(BuiltInCheck, NamesTheOperationThatFirstMakesANaNOnce) {
  const std::string text = R"(x = input(f32[64], cuda:0)
square = mul(x, x)
root = sqrt(x)
y = add(square, root)
held = barrier(y)
z = sin(held)
output(z))";
  const std::string warning = finding(text);
  EXPECT_THAT(warning, AllOf(testing::StartsWith("the kernel fused_sqrt"), HasSubstr("root (g.fuse:3) is nan at [")));
  EXPECT_EQ(lines_of(warning).size(), 3);
  EXPECT_THAT(finding(text, {}, Check::kFinite), testing::StartsWith("check failed: the kernel fused_sqrt"));
}

TEST_P(BuiltInCheck, AMaskMayWriteInfinityButNotNaN) {
  const std::string masked = "x = input(f32[64], cuda:0)\nkept = gt(x, 0)\nmasked = where(kept, x, -inf)\n";
  EXPECT_EQ(finding(masked + "output(masked)"), "");
  EXPECT_THAT(finding(masked + "y = sub(masked, masked)\noutput(y)"), HasSubstr("y (g.fuse:4) is nan"));
}

TEST_P(BuiltInCheck, AllowsAShortFormOnlyWhereANarrowFloatHidesIt) {
  const std::string text = "x = input(f32[64], cuda:0)\nbent = tanh(x)\ny = barrier(bent)\nz = cast(y, ";
  auto off_by = [](double share) -> Fault {
    return [=](const Memory& memory) {
      for (int64_t flat = 0; flat < 64; ++flat)
        memory("y").set(flat, {.real = memory("y").as_double(flat) * (1 + share)});
    };
  };
  EXPECT_EQ(finding(text + "f16)\noutput(z)", off_by(5e-4)), "");
  EXPECT_THAT(finding(text + "f16)\noutput(z)", off_by(2e-2)), HasSubstr("is wrong"));
  EXPECT_THAT(finding(text + "f64)\noutput(z)", off_by(5e-4)), HasSubstr("is wrong"));
}

TEST_P(BuiltInCheck, RaisesNoFalseAlarmOnRandomGraphs) {
  // The graphs of the emulator's own test, whose kernels are in the cache.
  for (uint64_t seed : random_seeds(20, 1000))
    EXPECT_THAT(finding(random_graph_text(seed, seed % 3 == 0)), testing::Not(HasSubstr("is wrong"))) << seed;
}

INSTANTIATE_TEST_SUITE_P(Kernels, BuiltInCheck, testing::Bool(),
                         [](const auto& test) { return test.param ? "screened" : "small"; });

constexpr const char* kUpdate = R"(dim N = 2
x = input(f32[N], cuda:0)
step = input(f32[], cpu)
rate = mul(step, 2)
moved = add(x, rate)
store(x, moved)
held = barrier(moved)
y = neg(held)
output(y))";

Executor real_executor() { return has_gpu() ? Executor::kCuda : Executor::kEmulator; }

TEST(ComparisonCallback, SeesInputsAsTheyWereBeforeTheKernel) {
  const absl::Cleanup clear = [] { set_comparison_callback(nullptr); };
  Program program(parse_graph("x = input(f32[2], cuda:0)\nnext = add(x, 1)\nstore(x, next)"),
                  {.executor = real_executor(),
                   .watcher = std::make_shared<Validator>(ValidatorOptions{real_executor(), Check::kOff})});
  const std::vector inputs = {tensor_of(DType::kF32, {2}, {1, 2})};
  std::vector<KernelResults> seen;
  for (bool run_fallback : {true, false}) {
    set_comparison_callback([&](const KernelResults& results) { seen.push_back(results); }, run_fallback);
    EXPECT_THAT(values_of(run_on_host_tensors(program, inputs).inputs[0]), ElementsAre(2, 3));
  }
  ASSERT_EQ(seen.size(), 2);
  EXPECT_THAT(values_of(seen[0].fused.at(0)), ElementsAre(2, 3));
  EXPECT_THAT(values_of(seen[0].unfused.at(0)), ElementsAre(2, 3));
  EXPECT_TRUE(seen[1].unfused.empty());
  EXPECT_THAT(graph_text(parse_graph(seen[1].graph_text)), HasSubstr("store(x, next)"));
}

TEST(KernelFile, RunsWithTheSizesScalarsAndAlignmentOfItsLastCall) {
  Program program(parse_graph(kUpdate), {.executor = real_executor()});
  run_on_host_tensors(program, std::vector{Tensor::allocate(DType::kF32, {3}, {}, 1), tensor_of(DType::kF32, {}, {4})});
  const auto schedule = program.schedule();
  const Step& step = *std::ranges::find(schedule->steps, Step::Kind::kKernel, &Step::kind);
  const CallRecord call = program.last_call(*schedule);
  const KernelGraph kernel = kernel_graph(*schedule, step, call.dims);
  const std::string text = reproduction_text(kernel.graph, kernel_call(*schedule, kernel, call), find_gpu("h100"));
  EXPECT_THAT(text, AllOf(HasSubstr("# fuser run FILE --gpu h100 --offset x=1\ndim N = 3\n"),
                          HasSubstr("rate = input(f32[], cpu, range=[8.0, 8.0]")));
  const TemporaryFolder folder;
  const Outcome outcome = run_fuser(fmt::format("run {} --offset x=1 --check", folder.write("kernel.fuse", text)));
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

// Refuses the kernel that has a `cosh`, at one stage.
struct FailingTarget : DryTarget {
  void fail_at(std::string_view now, const std::string& function) const {
    if (now == stage && function.contains("cosh")) throw InternalError("the driver's words");
  }
  std::string build(const LaunchSource& launch, const Gpu& /*gpu*/) const override {
    fail_at("build", launch.function);
    return "";
  }
  void* load(const std::string& /*binary*/, const Function& function) const override {
    fail_at("load", function.name);
    return nullptr;
  }
  void launch(const Function& function, int64_t /*blocks*/, std::span<const int64_t> /*arguments*/,
              void* /*stream*/) const override {
    fail_at("launch", function.name);
  }

  std::string_view stage;
};

TEST(KernelFailure, NamesTheKernelSavesItAndLeavesTheProgramUsable) {
  const TemporaryFolder folder;
  setenv("FUSER_CHECK_DIR", folder.path("saved").c_str(), 1);
  const absl::Cleanup restore = [] { unsetenv("FUSER_CHECK_DIR"); };
  const Graph graph =
      parse_graph("dim N = 4\nx = input(f32[N], cuda:0)\ny = sin(x)\nz = barrier(y)\nw = cosh(z)\noutput(w)");
  for (const char* stage : {"build", "load", "launch"}) {
    FailingTarget target;
    target.stage = stage;
    const auto watcher = std::make_shared<Validator>(ValidatorOptions{Executor::kEmulator, Check::kOff});
    Program program(graph, {.executor = Executor::kEmulator, .watcher = watcher, .target = &target});
    const CallRecord call = declared_call(specialize(graph, {{9}}));
    std::string message;
    try {
      DryCaller().run(program, call);
    } catch (const KernelError& error) {
      message = error.what();
    }
    std::smatch found;
    const std::regex expected(R"(the kernel \w*cosh\w* failed: [^]*the driver's words\nto repeat it: fuser run (\S+))");
    ASSERT_TRUE(std::regex_search(message, found, expected)) << stage << ": " << message;
    EXPECT_THAT(read_file(found[1]),
                AllOf(HasSubstr("dim N = 9"), HasSubstr("w = cosh("), testing::Not(HasSubstr("sin"))));
    target.stage = "";
    EXPECT_NO_THROW(DryCaller().run(program, call));
  }
}

TEST(CheckOptions, AreRefusedWhenTheyMakeNoSense) {
  for (const char* offset : {"x", "x=16", "x=-1", "y=1", "=1"})
    EXPECT_THAT(run_fuser(fmt::format("run examples/layer_norm.fuse --offset {}", offset)).err, HasSubstr("--offset"));
  EXPECT_THAT(run_fuser("run examples/layer_norm.fuse", "FUSER_CHECK=yes").err, HasSubstr("FUSER_CHECK is"));
}

}  // namespace
}  // namespace fuser::test
