// A linear layer without a bias, in CUDA.
#include "linear.cuh"

namespace {

void Run(TensorView x, TensorView weight, TensorView output) { Project(x, weight, nullptr, output); }

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, Run);
