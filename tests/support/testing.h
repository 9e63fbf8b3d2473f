#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/tensor.h"

namespace fuser::test {

// A folder that lasts as long as this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string path(const std::string& name) const { return root_ + "/" + name; }
  // Returns the file's path.
  std::string write(const std::string& name, std::string_view bytes) const;

 private:
  std::string root_;
};

// A path in the repository, which lies above the test program or is the working folder.
std::string repository_path(const std::string& relative);
// Of every examples/*.fuse.
std::vector<std::string> example_paths();

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

// Runs the command line through the shell. Of the caller's FUSER_ variables it inherits only the cache's.
Outcome run_fuser(const std::string& arguments, const std::string& environment = "");

std::vector<std::string> lines_of(const std::string& text);
// The message of the InputError that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

Tensor tensor_of(DType type, const Sizes& sizes, const std::vector<double>& values);
// In row-major order.
std::vector<double> values_of(const Tensor& tensor);
std::string bits_of(const Tensor& tensor);

}  // namespace fuser::test
