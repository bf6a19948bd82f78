// A linear layer with a bias, in CUDA.
#include "linear.cuh"

namespace {

void Run(TensorView x, TensorView weight, TensorView bias, TensorView output) { Project(x, weight, &bias, output); }

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, Run);
