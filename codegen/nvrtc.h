#pragma once

#include <string>

namespace fuser {

// Compiles CUDA to a cubin for sm_`architecture`, with no cache. Needs no GPU. Throws InputError if NVRTC cannot be
// found or does not know the GPU. If the source does not compile, an InternalError has NVRTC's log, its options and the
// path of a copy of the source.
std::string compile_cubin(const std::string& source, int architecture);

// NVRTC's version and our options: what a cubin depends on besides its source and architecture.
std::string nvrtc_identity();

}  // namespace fuser
