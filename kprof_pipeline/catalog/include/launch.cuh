// What the CUDA kernels share: their dtypes, wide loads, and PyTorch's current stream.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/extra/cuda/device_guard.h>

#include <algorithm>
#include <cstdint>

#include "checks.h"

namespace {

constexpr int kWarp = 32;
constexpr int kPackBytes = 16;

template <typename T, int N>
struct alignas(sizeof(T) * N) Pack {
  T values[N];
};

template <typename... Tensors>
bool AreAligned(const Tensors&... tensors) {
  return (uintptr_t(tensors.data_ptr()) | ...) % kPackBytes == 0;
}

// Enough blocks for the work, within the grid's limit. A kernel strides over whatever is left.
inline unsigned Blocks(int64_t count, int per_block) {
  return unsigned(std::min<int64_t>((count + per_block - 1) / per_block, INT32_MAX));
}

__device__ inline int64_t ThreadInGrid() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int64_t ThreadsInGrid() { return int64_t(gridDim.x) * blockDim.x; }

// Calls launch(a value of the tensor's dtype, the current stream) with the tensor's device as the current one.
template <typename Function>
void OnStream(const TensorView& tensor, Function launch) {
  const int device = tensor.device().device_id;
  const tvm::ffi::CUDADeviceGuard guard(device);
  const auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, device));
  WithType<__nv_bfloat16, __half, float>(tensor, [&](auto type) { launch(type, stream); });
  const cudaError_t status = cudaGetLastError();
  TVM_FFI_ICHECK(status == cudaSuccess) << cudaGetErrorString(status);
}

}  // namespace
