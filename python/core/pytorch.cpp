#include "python/core/pytorch.h"

#include <absl/cleanup/cleanup.h>
#include <nanobind/stl/string.h>

namespace fuser::python {
namespace {

DType dtype_of(DLDataType type) {
  auto by_width = [&](DType of8, DType of16, DType of32, DType of64) {
    return type.bits == 8 ? of8 : type.bits == 16 ? of16 : type.bits == 32 ? of32 : of64;
  };
  switch (type.code) {
    case kDLFloat:
      return by_width(DType::kOpaque, DType::kF16, DType::kF32, DType::kF64);
    case kDLInt:
      return by_width(DType::kI8, DType::kI16, DType::kI32, DType::kI64);
    case kDLUInt:
      return type.bits == 8 ? DType::kU8 : DType::kOpaque;
    case kDLBfloat:
      return DType::kBF16;
    case kDLBool:
      return DType::kBool;
    case kDLFloat8_e4m3fn:
      return DType::kF8E4M3;
    case kDLFloat8_e5m2:
      return DType::kF8E5M2;
    default:
      return DType::kOpaque;
  }
}

}  // namespace

nb::object tuple_of(std::span<const int64_t> numbers) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(numbers)));
  if (!tuple) nb::raise_python_error();
  for (size_t position = 0; position < numbers.size(); ++position) {
    PyTuple_SET_ITEM(tuple.ptr(), position, nb::int_(numbers[position]).release().ptr());
  }
  return tuple;
}

nb::object call(nb::handle function, std::span<PyObject* const> arguments) {
  PyObject* result = PyObject_Vectorcall(function.ptr(), arguments.data(), arguments.size(), nullptr);
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

const PyTorch& PyTorch::get() {
  // The GIL guards this. A static's own guard could deadlock with it, since an import may let other threads run. The
  // object is never destroyed, as the interpreter ends first.
  static const PyTorch* instance = nullptr;
  if (instance == nullptr) instance = new PyTorch();
  return *instance;
}

PyTorch::PyTorch() {
  const nb::object torch = nb::module_::import_("torch");
  const nb::object tensors = nb::module_::import_("fuser.tensors");
  const nb::object capsule = torch.attr("Tensor").attr("__dlpack_c_exchange_api__");
  exchange_ = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (exchange_ == nullptr) nb::raise_python_error();
  if (exchange_->header.version.major != DLPACK_MAJOR_VERSION) {
    refuse("this PyTorch speaks DLPack {}, and fuser speaks {}", exchange_->header.version.major, DLPACK_MAJOR_VERSION);
  }
  is_neg_ = torch.attr("Tensor").attr("is_neg");
  reinterpret_ = torch.attr("_C").attr("_dynamo").attr("guards").attr("_reinterpret_tensor");
  increment_version_ = torch.attr("_C").attr("_increment_version");
  profiler_ = torch.attr("autograd").attr("profiler");
  is_profiling_ = nb::steal(PyUnicode_InternFromString("_is_profiler_enabled"));
  record_function_ = torch.attr("_C").attr("_profiler").attr("_RecordFunctionFast");
  restrided_ = tensors.attr("restrided");
  is_sole_owner_ = tensors.attr("is_sole_owner");
  for (const auto& [dtype, name] : nb::cast<nb::dict>(tensors.attr("DTYPE_NAMES"))) {
    dtypes_.at(static_cast<size_t>(find_dtype(nb::cast<std::string>(name)).value())) = nb::borrow(dtype);
  }
}

Argument PyTorch::describe(nb::handle tensor) const {
  DLTensor found;
  if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &found) != 0) nb::raise_python_error();
  const auto rank = static_cast<size_t>(found.ndim);
  return {static_cast<char*>(found.data) + found.byte_offset,
          dtype_of(found.dtype),
          {found.shape, rank},
          {found.strides, rank}};
}

nb::object PyTorch::resolved(nb::handle tensor) const {
  return call(is_neg_, std::array{tensor.ptr()}).is(Py_True) ? tensor.attr("resolve_neg")() : nb::borrow(tensor);
}

nb::object PyTorch::allocate(nb::handle allocator, const Placed& tensor) const {
  return call(allocator, std::array{tuple_of(tensor.sizes).ptr(), tuple_of(tensor.strides).ptr(),
                                    dtypes_.at(static_cast<size_t>(tensor.dtype)).ptr()});
}

nb::object PyTorch::view(nb::handle base, const Placed& tensor) const {
  return call(reinterpret_, std::array{base.ptr(), tuple_of(tensor.sizes).ptr(), tuple_of(tensor.strides).ptr(),
                                       nb::int_(tensor.offset).ptr()});
}

nb::object PyTorch::restrided(nb::handle tensor, std::span<const int64_t> strides) const {
  return restrided_(tensor, tuple_of(strides));
}

bool PyTorch::is_sole_owner(nb::handle tensor, int64_t bytes) const {
  return is_sole_owner_(tensor, bytes).is(Py_True);
}

void PyTorch::bump_versions(nb::handle tensors) const { call(increment_version_, std::array{tensors.ptr()}); }

void* PyTorch::current_stream(Device device) const {
  void* stream = nullptr;
  if (exchange_->current_work_stream(kDLCUDA, device.index, &stream) != 0) nb::raise_python_error();
  return stream;
}

void PyTorch::profile(const std::string& label, absl::FunctionRef<void()> work) const {
  if (!nb::getattr(profiler_, is_profiling_).is(Py_True)) return work();
  const nb::object range = record_function_(label);
  range.attr("__enter__")();
  const absl::Cleanup end_range = [&] { range.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
  work();
}

}  // namespace fuser::python
