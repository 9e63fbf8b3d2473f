#include "diagnose/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <vector>

#include "ir/files.h"
#include "ir/graph.h"

// A file is the length of its header in 8 bytes, the header as JSON, and the tensors' bytes.

namespace fuser {
namespace {

using nlohmann::json;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kMetadata = "__metadata__";
// In the order of DType.
constexpr std::array<std::string_view, 12> kTypeNames = {"BOOL",    "U8",      "I8",  "I16",  "I32", "I64",
                                                         "F8_E4M3", "F8_E5M2", "F16", "BF16", "F32", "F64"};

Sizes read_counts(const json& entry, const char* key) {
  auto is_count = [](const json& value) { return value.is_number_unsigned() && value.get<int64_t>() >= 0; };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    refuse("'{}' must be a list of integers that are not negative", key);
  }
  Sizes counts;
  for (const json& value : *list) counts.push_back(value.get<int64_t>());
  return counts;
}

DType read_dtype(const json& entry) {
  const auto name = entry.find("dtype");
  if (name == entry.end() || !name->is_string()) refuse("it has no 'dtype'");
  const auto* found = std::ranges::find(kTypeNames, name->get<std::string>());
  if (found == kTypeNames.end()) refuse("the type {} is not supported", name->dump());
  return static_cast<DType>(found - kTypeNames.begin());
}

Tensor read_tensor(const json& entry, std::string_view data) {
  Tensor tensor{read_dtype(entry), read_counts(entry, "shape")};
  if (tensor.sizes.size() > kMaxRank) refuse("a tensor has at most {} dimensions", kMaxRank);
  const Sizes offsets = read_counts(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1] || offsets[1] > std::ssize(data)) {
    refuse("its bytes lie outside the file, which may be cut short");
  }
  const int64_t bytes = offsets[1] - offsets[0];
  if (bytes != tensor.type().bytes()) refuse("{} bytes do not make {}", bytes, tensor.type().text());
  tensor = Tensor::allocate(tensor.dtype, tensor.sizes);
  std::memcpy(tensor.data, data.data() + offsets[0], bytes);
  return tensor;
}

}  // namespace

NamedTensors read_safetensors(const std::string& path) {
  const std::string file = read_file(path);
  uint64_t length = 0;
  std::memcpy(&length, file.data(), std::min(file.size(), kLengthBytes));
  const bool fits = file.size() >= kLengthBytes && length <= file.size() - kLengthBytes;
  const json header = fits ? json::parse(file.substr(kLengthBytes, length), nullptr, false) : json();
  if (!header.is_object()) refuse("{}: this is not a safetensors file", path);
  NamedTensors tensors;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == kMetadata) continue;
    try {
      tensors[name] = read_tensor(entry, std::string_view(file).substr(kLengthBytes + length));
    } catch (const InputError& error) {
      refuse("{}: tensor {}: {}", path, json(name).dump(), error.what());
    }
  }
  return tensors;
}

void write_safetensors(const std::string& path, const NamedTensors& tensors) {
  if (tensors.contains(kMetadata)) refuse("{}: the format reserves the name {}", path, kMetadata);
  write_file(path, safetensors_bytes(tensors));
}

std::string safetensors_bytes(const NamedTensors& tensors) {
  if (tensors.contains(kMetadata)) refuse("safetensors reserves the name {}", kMetadata);
  json header = json::object();
  std::string data;
  // The widest types come first, which aligns every tensor.
  for (int width = size_of(DType::kF64); width > 0; width /= 2) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype) != width) continue;
      const Tensor dense = Tensor::allocate(tensor.dtype, tensor.sizes);
      copy_elements(tensor, dense);
      const size_t start = data.size();
      data.append(reinterpret_cast<const char*>(dense.data), dense.span_bytes());
      header[name] = {{"dtype", kTypeNames[static_cast<size_t>(tensor.dtype)]},
                      {"shape", std::vector(tensor.sizes.begin(), tensor.sizes.end())},
                      {"data_offsets", {start, data.size()}}};
    }
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  data.insert(0, std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text);
  return data;
}

}  // namespace fuser
