#include <fmt/core.h>

#include <thread>

#include "diagnose/compare.h"
#include "diagnose/inputs.h"
#include "ir/text.h"
#include "runtime/dry_run.h"
#include "runtime/host_call.h"
#include "tests/support/testing.h"

namespace {
thread_local int64_t heap_allocations = 0;
}

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++heap_allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace fuser::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Graph layer_norm() { return load_graph(repository_path("examples/layer_norm.fuse")); }

struct Dry {
  explicit Dry(Graph graph, bool fuse = true)
      : program(std::move(graph), {.executor = Executor::kEmulator, .schedule = {.fuse = fuse}, .target = &target}) {}

  CallRecord at(std::vector<int64_t> dims) const {
    return declared_call(specialize(program.graph(), {std::move(dims)}));
  }
  // Returns the schedule that served.
  std::shared_ptr<const Schedule> run(const CallRecord& call) {
    caller.run(program, call);
    return program.schedule();
  }
  std::string source() { return generate(*program.schedule(), program.schedule()->steps[0]).text(); }

  DryTarget target;
  Program program;
  DryCaller caller;
};

std::string verdict(Program& program, const Binding& binding, int64_t offset = 0) {
  const Graph graph = specialize(program.graph(), binding);
  std::vector<Tensor> inputs = generate_inputs(graph, 1);
  const Tensor shifted = Tensor::allocate(inputs[0].dtype, inputs[0].sizes, inputs[0].strides, offset);
  copy_elements(std::exchange(inputs[0], shifted), shifted);
  const Comparison comparison =
      compare_with_reference(graph, inputs, run_on_host_tensors(program, inputs, binding.dims));
  return comparison.passed() ? "right" : comparison.text();
}

TEST(Program, GivesUpItsCooperativeLaunchesWhenTheGpuComesToBeShared) {
  Dry dry(parse_graph(
      "x = input(f32[32, 1000000], cuda:0)\nm = amax(x, dims=[1], keepdim=true)\ny = sub(x, m)\noutput(y)"));
  dry.run(dry.at({}));
  EXPECT_THAT(dry.source(), HasSubstr("cooperating crews"));
  set_gpu_shared(true);
  dry.run(dry.at({}));
  set_gpu_shared(false);
  EXPECT_THAT(dry.source(), Not(HasSubstr("cooperating crews")));
}

TEST(Program, KeepsItsOtherPlansWhenTheGpuComesToBeShared) {
  Dry dry(layer_norm());
  dry.run(dry.at({512, 768}));
  const auto before = dry.program.schedule();
  set_gpu_shared(true);
  dry.run(dry.at({512, 768}));
  set_gpu_shared(false);
  EXPECT_EQ(dry.program.schedule(), before);
}

TEST(LateBinding, AThousandRowCountsNeedFewKernels) {
  for (int64_t step : {1, 67}) {
    Dry dry(layer_norm());
    for (int64_t rows = 1; rows <= 1000; ++rows) dry.run(dry.at({rows * step, 768}));
    EXPECT_LE(dry.target.sources(), 4) << "with rows in steps of " << step;
  }
}

TEST(LateBinding, EveryWidthNeedsFewKernels) {
  Dry dry(layer_norm());
  CallRecord call = dry.at({512, 1});
  for (int64_t width = 1; width <= 16384; ++width) {
    call.inputs[0].sizes[1] = call.inputs[0].strides[0] = call.inputs[1].sizes[0] = call.inputs[2].sizes[0] = width;
    dry.run(call);
  }
  EXPECT_LE(dry.target.sources(), 24);
}

TEST(LateBinding, ANewShapeInAKnownClassAllocatesNothing) {
  Dry dry(layer_norm());
  const CallRecord next = dry.at({601, 768});
  dry.run(dry.at({600, 768}));
  const int64_t before = heap_allocations;
  dry.caller.run(dry.program, next);
  EXPECT_EQ(heap_allocations, before);
}

TEST(LateBinding, ExtentsOfZeroAndOneAreRight) {
  Program program(parse_graph(R"(
    dim N = 3
    dim M = 3
    x = input(f32[N, 4], cuda:0)
    y = input(f32[M, 1], cuda:0)
    both = add(x, y)
    total = sum(both, dims=[0])
    output(total))"),
                  {.executor = Executor::kEmulator});
  for (const auto& dims : std::vector<std::vector<int64_t>>{{3, 3}, {3, 1}, {1, 3}, {1, 1}, {0, 1}, {0, 0}, {2, 2}})
    EXPECT_EQ(verdict(program, {dims}), "right") << dims[0] << ", " << dims[1];
}

TEST(LateBinding, StridesWithGapsShareASpecialization) {
  Program program(layer_norm(), {.executor = Executor::kEmulator});
  EXPECT_EQ(verdict(program, {{5, 16}, {{24, 1}, {1}, {1}}}), "right");
  const auto first = program.schedule();
  EXPECT_EQ(verdict(program, {{6, 16}, {{4000, 1}, {1}, {1}}}), "right");
  EXPECT_EQ(program.schedule(), first);
  for (const Sizes& strides : {Sizes{17, 1}, {16, 1}, {0, 1}, {1, 9}, {40, 2}, {3, 1}})
    EXPECT_EQ(verdict(program, {{6, 16}, {strides, {1}, {1}}}), "right") << strides[0] << ", " << strides[1];
}

TEST(LateBinding, AMisalignedInputGetsAKernelOfItsOwn) {
  Program program(layer_norm(), {.executor = Executor::kEmulator});
  for (int64_t offset : {0, 1, 4, 0}) EXPECT_EQ(verdict(program, {{5, 16}}, offset), "right") << offset;
}

TEST(LateBinding, ANumberToComputeWithIsAnArgument) {
  Program program(parse_graph("dim K = 7\nx = input(i64[9], cuda:0)\ny = mul(x, K)\nz = add(y, K // 2)\noutput(z)"),
                  {.executor = Executor::kEmulator});
  EXPECT_EQ(verdict(program, {{1}}), "right");
  const auto first = program.schedule();
  for (int64_t value : std::vector<int64_t>{0, -5, 2, 1000}) {
    EXPECT_EQ(verdict(program, {{value}}), "right") << value;
    EXPECT_EQ(program.schedule(), first) << value;
  }
  EXPECT_EQ(verdict(program, {{int64_t{1} << 40}}), "right");
}

TEST(LateBinding, IndicesAreWideOnlyWhereTheyMustBe) {
  Dry dry(parse_graph("dim N = 8\nx = input(u8[N], cuda:0)\ny = neg(x)\noutput(y)"));
  dry.run(dry.at({int64_t{1} << 30}));
  EXPECT_THAT(dry.source(), HasSubstr("Index = int;"));
  dry.run(dry.at({(int64_t{1} << 31) + 16}));
  EXPECT_THAT(dry.source(), Not(HasSubstr("Index = int;")));
}

TEST(LateBinding, SpecializationsAndLoadedKernelsAreBounded) {
  Dry dry(parse_graph("dim N = 2\ndim M = 2\nx = input(f32[N, M], cuda:0)\ny = neg(x)\noutput(y)"));
  const std::weak_ptr<const Schedule> first = dry.run(dry.at({0, 0}));
  for (int64_t rows = 1; rows < 1 << 20; rows *= 4) {
    for (int64_t columns = 1; columns < 1 << 20; columns *= 4) dry.run(dry.at({rows, columns}));
  }
  EXPECT_TRUE(first.expired());

  auto load = [&](const char* operation) {
    const int before = dry.target.sources();
    Program program(parse_graph(fmt::format("x = input(f32[4], cuda:0)\ny = {}(x)\noutput(y)", operation)),
                    dry.program.options());
    dry.caller.run(program, declared_call(program.graph()));
    return dry.target.sources() - before;
  };
  dry.target.unload_idle_functions(0);
  EXPECT_EQ(load("sin") + load("cos") + load("sin"), 2);
  dry.target.unload_idle_functions(1);
  EXPECT_EQ(load("sin"), 0);
  EXPECT_EQ(load("cos"), 1);
}

TEST(Unloading, SparesKernelsInUse) {
  for (Executor executor : {Executor::kEmulator, Executor::kCuda}) {
    if (executor == Executor::kCuda && !has_gpu()) continue;
    const Target& target = executor == Executor::kCuda ? cuda_target() : emulator_target();
    for (int turn = 0; turn < 2; ++turn) {
      Program program(layer_norm(), {.executor = executor});
      target.unload_idle_functions(0);
      EXPECT_EQ(verdict(program, {{5, 16}}), "right");
      target.unload_idle_functions(0);
      EXPECT_EQ(verdict(program, {{6, 16}}), "right");
    }
  }
}

std::string chain_text(int links, int64_t elements) {
  std::string text = fmt::format("v0 = input(f32[{}], cuda:0)\n", elements);
  for (int link = 0; link < links; ++link) text += fmt::format("v{} = sin(v{})\n", link + 1, link);
  return text + fmt::format("output(v{})", links);
}

TEST(Memory, AnIntermediateIsFreedAtItsLastUse) {
  Dry dry(parse_graph(chain_text(10, 1 << 20)), /*fuse=*/false);
  dry.run(dry.at({}));
  EXPECT_EQ(dry.caller.peak_bytes(), 4 << 20);
}

TEST(Memory, AResultTakesTheMemoryOfAnOperandOnlyElementByElement) {
  for (const auto& [last, tensors] : {std::pair("y = neg(b)", 1),
                                      {"s = sum(b, dims=[1], keepdim=true)\ny = div(b, s)", 1},
                                      {"y = flip(b, dims=[0])", 2},
                                      {"t = permute(b, dims=[1, 0])\ny = add(b, t)", 2},
                                      {"y = cast(b, i32)", 2},
                                      {"y = neg(b)\noutput(b)", 2}}) {
    Dry dry(parse_graph(
        fmt::format("x = input(f32[1024, 1024], cuda:0)\na = sin(x)\nb = barrier(a)\n{}\noutput(y)", last)));
    dry.run(dry.at({}));
    EXPECT_EQ(dry.caller.peak_bytes(), tensors * (4 << 20)) << last;
  }
}

TEST(Memory, SmallIntermediatesShareAnAllocation) {
  Dry dry(parse_graph(chain_text(150, 100)), /*fuse=*/false);
  dry.run(dry.at({}));
  EXPECT_EQ(dry.caller.allocations(), 2);
}

TEST(Memory, PoolsAreFreedAlongTheWay) {
  Dry dry(parse_graph(chain_text(200, 1 << 16)), /*fuse=*/false);
  dry.run(dry.at({}));
  EXPECT_LE(dry.caller.peak_bytes(), 4 << 20);
}

TEST(Threads, SixteenShareAProgramThatNeedsScratch) {
  Program program(parse_graph(R"(
    dim N = 5000
    x = input(f32[N], cuda:0)
    total = sum(x)
    y = sub(x, total)
    output(y))"),
                  {.executor = has_gpu() ? Executor::kCuda : Executor::kEmulator, .gpu = find_gpu("tiny")});
  std::vector<std::thread> threads(16);
  for (int number = 0; number < 16; ++number) {
    threads[number] = std::thread([&, number] {
      for (int turn = 0; turn < 3; ++turn) EXPECT_EQ(verdict(program, {{20000 + 16 * (number + turn)}}), "right");
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(LastCall, HasSizesStridesOffsetsAndScalars) {
  Program program(parse_graph(R"(
    dim N = 4
    x = input(f16[N, 2], cuda:0)
    rate = input(f64[], cpu)
    y = mul(x, rate)
    output(y))"),
                  {.executor = Executor::kReference});
  EXPECT_EQ(program.last_call().inputs[0].sizes, (Sizes{4, 2}));
  const Tensor x = Tensor::allocate(DType::kF16, {3, 2}, {1, 5}, 3);
  run_on_host_tensors(program, std::vector{x, tensor_of(DType::kF64, {}, {0.25})});
  const CallRecord call = program.last_call();
  EXPECT_EQ(call.dims[0], 3);
  EXPECT_EQ(call.inputs[0].strides, (Sizes{1, 5}));
  EXPECT_EQ(call.inputs[0].offset, 3);
  EXPECT_EQ(call.inputs[1].value.value_or(Element()).real, 0.25);

  EXPECT_THAT(error_of([&] { run_on_host_tensors(program, std::vector{x, x}); }), HasSubstr("rate is declared"));
  EXPECT_EQ(program.last_call().inputs[1].dtype, DType::kF16);
}

}  // namespace
}  // namespace fuser::test
