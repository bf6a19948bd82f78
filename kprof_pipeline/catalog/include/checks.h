// What a kernel makes sure of before it touches memory.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/function.h>

#include <cstdint>
#include <initializer_list>

namespace {

using tvm::ffi::TensorView;

// The tensors must be contiguous, on one device of this type, and of one dtype.
template <typename... Others>
void CheckAlike(DLDeviceType type, const TensorView& first, const Others&... others) {
  const DLDevice device = first.device();
  TVM_FFI_ICHECK(device.device_type == type &&
                 ((others.device().device_type == type && others.device().device_id == device.device_id) && ...))
      << "the tensors must be on " << (type == kDLCPU ? "the CPU" : "one CUDA device");
  const auto contiguous = [](const TensorView& tensor) { return tensor.IsContiguous() || tensor.numel() == 0; };
  TVM_FFI_ICHECK(contiguous(first) && (contiguous(others) && ...)) << "the tensors must be contiguous";
  TVM_FFI_ICHECK(((others.dtype() == first.dtype()) && ...)) << "the dtypes do not agree";
}

inline bool HasShape(const TensorView& tensor, std::initializer_list<int64_t> shape) {
  int axis = 0;
  for (const int64_t size : shape) {
    if (axis == tensor.ndim() || tensor.size(axis++) != size) return false;
  }
  return axis == tensor.ndim();
}

// Calls the function with a value of the type that stands for the tensor's dtype.
template <typename BFloat, typename Half, typename Single, typename Function>
void WithType(const TensorView& tensor, Function function) {
  const DLDataType dtype = tensor.dtype();
  if (dtype == DLDataType{kDLBfloat, 16, 1}) return function(BFloat{});
  if (dtype == DLDataType{kDLFloat, 16, 1}) return function(Half{});
  TVM_FFI_ICHECK((dtype == DLDataType{kDLFloat, 32, 1})) << "the dtype must be bfloat16, float16 or float32";
  function(Single{});
}

template <typename Element>
Element* Data(const TensorView& tensor) {
  return static_cast<Element*>(tensor.data_ptr());
}

}  // namespace
