#include <sys/mman.h>

#include "diagnose/safetensors.h"
#include "ir/error.h"
#include "ir/files.h"

// Any file is either read or refused by name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("fuzzed", 0));
  fuser::write_file(path, {data, size});
  try {
    fuser::read_safetensors(path);
  } catch (const fuser::InputError& error) {
    fuser::expect(std::string_view(error.what()).starts_with(path), "an error names the file");
  }
  return 0;
}
