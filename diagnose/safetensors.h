#pragma once

#include <map>
#include <string>

#include "ir/tensor.h"

namespace fuser {

using NamedTensors = std::map<std::string, Tensor>;

// These throw InputErrors that start with the path. Tensors are read as contiguous, and written from any strides.
NamedTensors read_safetensors(const std::string& path);
void write_safetensors(const std::string& path, const NamedTensors& tensors);
// What such a file holds.
std::string safetensors_bytes(const NamedTensors& tensors);

}  // namespace fuser
