#include "tests/support/testing.h"

#include <absl/strings/str_split.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "ir/error.h"
#include "ir/files.h"
#include "runtime/program.h"

namespace fuser::test {
namespace {

namespace fs = std::filesystem;

// As the command does.
const bool kOwnsGpu = (set_gpu_shared(false), true);

fs::path program_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

}  // namespace

TemporaryFolder::TemporaryFolder() : root_(fs::temp_directory_path() / "fuser-test-XXXXXX") {
  expect(mkdtemp(root_.data()) != nullptr, "a temporary folder can be made");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view bytes) const {
  write_file(path(name), bytes);
  return path(name);
}

std::string repository_path(const std::string& relative) {
  for (fs::path folder = program_folder(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (fs::exists(folder / "examples/adagrad.fuse")) return folder / relative;
  }
  return fs::absolute(relative);
}

std::vector<std::string> example_paths() {
  std::vector<std::string> paths;
  for (const auto& entry : fs::directory_iterator(repository_path("examples"))) {
    if (entry.path().extension() == ".fuse") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

Outcome run_fuser(const std::string& arguments, const std::string& environment) {
  const TemporaryFolder folder;
  const std::string command = fmt::format(
      "cd '{}' && env -u FUSER_LOGS -u FUSER_LOGS_OUT -u FUSER_TRACE -u FUSER_EXECUTOR -u FUSER_CHECK -u RANK "
      "{} '{}' >'{}' 2>'{}' {}",
      repository_path("."), environment, (program_folder() / "fuser").string(), folder.path("out"), folder.path("err"),
      arguments);
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder.path("out")), read_file(folder.path("err"))};
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

Tensor tensor_of(DType type, const Sizes& sizes, const std::vector<double>& values) {
  Tensor tensor = Tensor::allocate(type, sizes);
  expect(tensor.elements() == std::ssize(values), "there is a value for each element");
  for (int64_t flat = 0; flat < tensor.elements(); ++flat) tensor.set(flat, convert(values[flat], type));
  return tensor;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.elements());
  for (int64_t flat = 0; flat < std::ssize(values); ++flat) values[flat] = tensor.as_double(flat);
  return values;
}

std::string bits_of(const Tensor& tensor) {
  const Tensor dense = Tensor::allocate(tensor.dtype, tensor.sizes);
  copy_elements(tensor, dense);
  return {reinterpret_cast<const char*>(dense.data), static_cast<size_t>(dense.span_bytes())};
}

}  // namespace fuser::test
