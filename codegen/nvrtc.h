#pragma once

#include <string>

namespace fuser {

// Compiles CUDA to a cubin for sm_`architecture`, with no cache. Needs no GPU. Throws InputError if NVRTC cannot be
// found, and InternalError, with NVRTC's log, if the source does not compile.
std::string compile_cubin(const std::string& source, int architecture);

// NVRTC's version and our options: what a cubin depends on besides its source and architecture.
std::string nvrtc_identity();

}  // namespace fuser
