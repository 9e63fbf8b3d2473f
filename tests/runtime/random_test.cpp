#include <fmt/core.h>

#include "codegen/nvrtc.h"
#include "codegen/source.h"
#include "diagnose/compare.h"
#include "diagnose/inputs.h"
#include "ir/text.h"
#include "runtime/host_call.h"
#include "tests/support/random_graph.h"
#include "tests/support/testing.h"

// FUSER_RANDOM_COUNT and FUSER_RANDOM_SEED choose the graphs. A failure prints a graph file, whose first line is the
// command that repeats it.

namespace fuser::test {
namespace {

// Runs `check` on each graph, which returns what is wrong with it.
void for_random_graphs(const std::vector<uint64_t>& seeds, const std::string& command,
                       const std::function<std::string(const Graph&, uint64_t seed)>& check) {
  const TemporaryFolder folder;
  fmt::print("After a crash, the graph at fault is in {}\n", folder.path("graph.fuse"));
  std::fflush(stdout);
  for (uint64_t seed : seeds) {
    const std::string text =
        fmt::format("# fuser {}\n{}", fmt::format(fmt::runtime(command), seed), random_graph_text(seed, seed % 3 == 0));
    std::string fault;
    try {
      fault = check(load_graph(folder.write("graph.fuse", text)), seed);
    } catch (const std::exception& error) {
      fault = error.what();
    }
    EXPECT_TRUE(fault.empty()) << "random graph " << seed << ": " << fault << "\n" << text;
  }
}

// The same kernels must be right when they write their results over the inputs that they may.
std::string fault_over_inputs(Program& program, const Graph& graph, const std::vector<Tensor>& inputs) {
  PlainCaller caller(program, inputs, {}, PlainCaller::Memory::kDonated);
  caller.run();
  Evaluation results = caller.results();
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (graph.store_into(graph.inputs()[position]) == kNoNode) results.inputs[position] = inputs[position];
  }
  const Comparison comparison = compare_with_reference(graph, inputs, results);
  return comparison.passed() ? "" : "over its inputs, " + comparison.text();
}

struct Target {
  const char* executor;
  const char* gpu;
  uint64_t usual_count;
  uint64_t usual_first;
};

class RandomGraphs : public testing::TestWithParam<Target> {};

TEST_P(RandomGraphs, MatchTheReference) {
  const Target target = GetParam();
  const ProgramOptions options = {.executor = find_executor(target.executor), .gpu = find_gpu(target.gpu)};
  if (options.executor == Executor::kCuda && !has_gpu()) GTEST_SKIP() << "there is no GPU";
  const std::string command =
      fmt::format("run FILE --check --executor {} --gpu {} --seed {{}}", target.executor, target.gpu);
  for_random_graphs(random_seeds(target.usual_count, target.usual_first), command,
                    [&](const Graph& declared, uint64_t seed) {
                      const Binding binding = usual_binding(declared);
                      const Graph graph = specialize(declared, binding);
                      const std::vector<Tensor> inputs = generate_inputs(graph, seed);
                      Program program(declared, options);
                      const Comparison comparison =
                          compare_with_reference(graph, inputs, run_on_host_tensors(program, inputs, binding.dims));
                      return comparison.passed() ? fault_over_inputs(program, graph, inputs) : comparison.text();
                    });
}

// The emulator compiles each kernel with the host's compiler, which is what limits its share.
INSTANTIATE_TEST_SUITE_P(On, RandomGraphs,
                         testing::Values(Target{"reference", "h100", 200, 0}, Target{"emulator", "h100", 50, 1000},
                                         Target{"emulator", "tiny", 100, 2000}, Target{"cuda", "h100", 200, 3000},
                                         Target{"cuda", "tiny", 200, 4000}),
                         [](const auto& test) { return fmt::format("{}_{}", test.param.executor, test.param.gpu); });

// Faults that the generator reaches seldom or never.
TEST(RareGraphs, MatchTheReference) {
  for (const char* text :
       {"dim N = 5\ns = input(i64[], cuda:0)\ny = philox(s, -N)\noutput(y)",
        "x = full(f32[5, 1], cuda:0, value=-0.0)\ns = cumsum(x, dim=1)\ny = signbit(s)\noutput(y)",
        "x = input(f16[1, 3000, 256], cuda:0, strides=[256, 0, 1])\nz = mul(x, x)\ny = cumsum(z, dim=1)\noutput(y)",
        "x = input(f32[99], cuda:0)\np = mul(x, 0.3)\nr = cast(p, f32)\ny = sub(r, 1)\noutput(y)",
        R"(x = input(f32[10], cuda:0)
           all = arange(i64[11], cuda:0)
           valid = slice(all, dim=0, stop=10)
           g = gather(x, valid, dim=0)
           y = pad(g, low=[0], high=[1])
           output(y))",
        R"(x = input(f32[128, 32], cuda:0)
           all = sum(x)
           scaled = mul(x, all)
           along = mean(scaled, dims=[1], keepdim=true)
           centred = sub(scaled, along)
           across = sum(centred, dims=[0])
           y = sub(centred, across)
           output(y))",
        R"(x = input(f32[1], cuda:0)
           i = input(i64[1], cuda:0, range=[0, 0])
           g = gather(x, i, dim=0)
           c = cast(g, i64)
           far = add(c, 99)
           store(i, far)
           output(g))"}) {
    const Graph declared = parse_graph(text);
    const Binding binding = usual_binding(declared);
    const Graph graph = specialize(declared, binding);
    const std::vector<Tensor> inputs = generate_inputs(graph, 0);
    Program program(declared, {.executor = Executor::kEmulator, .gpu = find_gpu("tiny")});
    const Comparison comparison =
        compare_with_reference(graph, inputs, run_on_host_tensors(program, inputs, binding.dims));
    EXPECT_TRUE(comparison.passed()) << text << "\n" << comparison.text();
  }
}

class RandomKernels : public testing::TestWithParam<const char*> {};

TEST_P(RandomKernels, CompileWithNvrtc) {
  const Gpu& gpu = find_gpu(GetParam());
  const std::string command = fmt::format("emit FILE --cubin DIR --gpu {}", gpu.name);
  for_random_graphs(random_seeds(20, uint64_t{100} * gpu.architecture), command, [&](const Graph& graph, uint64_t) {
    const Schedule schedule = make_schedule(specialize(graph, usual_binding(graph), /*symbolic=*/true), gpu);
    for (const Step& step : schedule.steps) {
      if (step.kind != Step::Kind::kKernel) continue;
      for (const LaunchSource& launch : generate(schedule, step).launches) {
        if (!compile_cubin(launch.source, gpu.architecture).starts_with("\177ELF"))
          return launch.function + " gave no cubin";
      }
    }
    return std::string();
  });
}

INSTANTIATE_TEST_SUITE_P(For, RandomKernels, testing::Values("a100", "h100", "b200", "tiny"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace fuser::test
