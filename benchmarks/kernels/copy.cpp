// A plain copy of the bytes that an RMSNorm moves, with as many threads as it has.
#include <omp.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <cstring>

void Run(tvm::ffi::TensorView x, tvm::ffi::TensorView weight, tvm::ffi::TensorView out) {
  const int64_t bytes = x.numel() * x.dtype().bits / 8;
#pragma omp parallel if (bytes >= 96 << 10)
  {
    const int64_t begin = bytes * omp_get_thread_num() / omp_get_num_threads();
    const int64_t end = bytes * (omp_get_thread_num() + 1) / omp_get_num_threads();
    std::memcpy(static_cast<char*>(out.data_ptr()) + begin, static_cast<char*>(x.data_ptr()) + begin, end - begin);
  }
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, Run);
