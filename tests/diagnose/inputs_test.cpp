#include "diagnose/inputs.h"

#include <cstring>

#include "ir/files.h"
#include "ir/text.h"
#include "tests/support/testing.h"

namespace fuser::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;
using testing::StartsWith;

std::vector<Tensor> generated(const std::string& text, uint64_t seed = 0) {
  return generate_inputs(parse_graph(text), seed);
}

TEST(GeneratedInputs, DependOnTheSeedAndThePosition) {
  const std::string text = "a = input(f32[9], cuda:0)\nb = input(f32[9], cuda:0)";
  EXPECT_EQ(values_of(generated(text, 1)[0]), values_of(generated(text, 1)[0]));
  EXPECT_NE(values_of(generated(text, 1)[0]), values_of(generated(text, 2)[0]));
  EXPECT_NE(values_of(generated(text, 1)[0]), values_of(generated(text, 1)[1]));
}

TEST(GeneratedInputs, HonourRangesAndStrides) {
  const std::vector<Tensor> inputs = generated(R"(a = input(f8e5m2[500], cuda:0, range=[0.13, 1.9])
b = input(u8[500], cuda:0, range=[-4, 2.5])
c = input(bool[500], cuda:0)
d = input(f32[3, 4], cuda:0, strides=[0, 5]))");
  EXPECT_THAT(values_of(inputs[0]), Each(AllOf(Ge(0.13), Le(1.9))));
  EXPECT_THAT(values_of(inputs[1]), AllOf(Each(Le(2)), Contains(0), Contains(2)));
  EXPECT_THAT(values_of(inputs[2]), AllOf(Contains(0), Contains(1)));
  EXPECT_THAT(inputs[3].strides, ElementsAre(0, 5));
}

TEST(GeneratedInputs, IndicesAreValidThroughViews) {
  const std::vector<Tensor> inputs = generated(R"(table = input(f32[5, 8], cuda:0)
ids = input(i64[300, 1], cuda:0)
rows = expand(ids, shape=[300, 8])
y = gather(table, rows, dim=0))");
  EXPECT_THAT(values_of(inputs[1]), AllOf(Each(AllOf(Ge(0), Le(4))), Contains(4)));
}

TEST(GeneratedInputs, RefuseWhatCannotBeDrawn) {
  for (const char* input : {"i32[2], cpu, range=[0.2, 0.8]", "f32[2], cpu, range=[0, inf]", "opaque[], cpu"}) {
    EXPECT_THAT(error_of([&] { generated(fmt::format("x = input({})", input)); }), StartsWith("<text>:1:5: ")) << input;
  }
}

TEST(GivenInputs, BindDimsAndTakeTheDeclaredStrides) {
  const Graph declared = parse_graph("dim N = 9\nx = input(i32[N, 2], cuda:0, strides=[1, N])");
  const NamedTensors given = {{"x", tensor_of(DType::kI32, {3, 2}, {1, 2, 3, 4, 5, 6})}};
  Binding binding = usual_binding(declared);
  bind_dims(declared, given, binding);
  const Tensor x = take_inputs(specialize(declared, binding), given, "f").front();
  EXPECT_THAT(x.strides, ElementsAre(1, 3));
  EXPECT_THAT(values_of(x), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(GivenInputs, MustFit) {
  auto error = [](const char* text) {
    return error_of([&] { take_inputs(parse_graph(text), {{"x", tensor_of(DType::kF32, {2}, {1, 2})}}, "f"); });
  };
  EXPECT_EQ(error("y = input(f32[2], cpu)"), "f: there is no tensor named 'y'");
  EXPECT_EQ(error("x = input(f16[2], cpu)"), "f: x is f32[2], and the graph takes f16[2]");
  EXPECT_THAT(error("x = input(f32[2], cpu, strides=[0])"), HasSubstr("one address"));
}

std::string safetensors_file(const std::string& header, const std::string& data) {
  std::string length(sizeof(uint64_t), '\0');
  const uint64_t size = header.size();
  std::memcpy(length.data(), &size, sizeof(size));
  return length + header + data;
}

TEST(Safetensors, WritesTheStandardLayout) {
  const TemporaryFolder folder;
  write_safetensors(folder.path("f"),
                    {{"a", tensor_of(DType::kU8, {1}, {65})}, {"b", tensor_of(DType::kI16, {}, {0x4342})}});
  EXPECT_EQ(read_file(folder.path("f")),
            safetensors_file(R"({"a":{"data_offsets":[2,3],"dtype":"U8","shape":[1]},)"
                             R"("b":{"data_offsets":[0,2],"dtype":"I16","shape":[]}}       )",
                             "BCA"));
}

TEST(Safetensors, EveryTypeRoundTripsFromAnyStrides) {
  NamedTensors tensors = {{"empty", Tensor::allocate(DType::kF32, {0, 3})}};
  for (int type = 0; type < static_cast<int>(DType::kOpaque); ++type) {
    const std::string name(name_of(static_cast<DType>(type)));
    tensors[name] = generated(fmt::format("x = input({}[3, 5], cpu, strides=[1, 4])", name)).front();
  }
  const TemporaryFolder folder;
  write_safetensors(folder.path("f"), tensors);
  const NamedTensors read = read_safetensors(folder.path("f"));
  ASSERT_EQ(read.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(read.at(name).type().text(), tensor.type().text());
    EXPECT_EQ(bits_of(read.at(name)), bits_of(tensor)) << name;
  }
}

TEST(Safetensors, RefusesDamagedFiles) {
  const TemporaryFolder folder;
  auto error = [&](const std::string& bytes) { return error_of([&] { read_safetensors(folder.write("f", bytes)); }); };
  auto with_entry = [&](const char* dtype, const char* shape, const char* offsets) {
    const char* header = R"({{"__metadata__":{{"format":"pt"}},"x":{{"dtype":{},"shape":{},"data_offsets":{}}}}})";
    return error(safetensors_file(fmt::format(fmt::runtime(header), dtype, shape, offsets), "12345678"));
  };
  for (const std::string& bytes : {std::string(), std::string("x = input(f32[2], cpu)"), safetensors_file("{", "")}) {
    EXPECT_EQ(error(bytes), folder.path("f") + ": this is not a safetensors file");
  }
  EXPECT_THAT(error(safetensors_file(R"({"x":3})", "")), HasSubstr("no 'dtype'"));
  EXPECT_EQ(with_entry("\"F32\"", "[2]", "[0,8]"), "no error");
  EXPECT_THAT(with_entry("\"C64\"", "[1]", "[0,8]"), HasSubstr(R"(tensor "x": the type "C64" is not supported)"));
  EXPECT_THAT(with_entry("\"F32\"", "[-2]", "[0,8]"), HasSubstr("'shape' must be"));
  EXPECT_THAT(with_entry("\"F32\"", "[3]", "[0,8]"), HasSubstr("8 bytes do not make f32[3]"));
  EXPECT_THAT(with_entry("\"F32\"", "[3]", "[0,12]"), HasSubstr("cut short"));
  EXPECT_THAT(with_entry("\"F32\"", "[4294967296,4294967296]", "[0,0]"), HasSubstr("overflows"));
}

}  // namespace
}  // namespace fuser::test
