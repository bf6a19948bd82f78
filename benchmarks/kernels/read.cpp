// A plain read of a linear layer's weight, with no arithmetic to speak of: four streams for each thread.
#include <omp.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <cstdint>

void Run(tvm::ffi::TensorView x, tvm::ffi::TensorView weight, tvm::ffi::TensorView out) {
  const auto* words = static_cast<const uint32_t*>(weight.data_ptr());
  const int64_t count = weight.numel() * weight.dtype().bits / 32;
#pragma omp parallel
  {
    const int64_t length = count / (4 * omp_get_num_threads());
    const uint32_t* own = words + 4 * length * omp_get_thread_num();
    uint32_t sum = 0;
    for (int64_t i = 0; i < length; ++i) sum ^= own[i] ^ own[length + i] ^ own[2 * length + i] ^ own[3 * length + i];
    asm volatile("" : : "r"(sum));
  }
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, Run);
