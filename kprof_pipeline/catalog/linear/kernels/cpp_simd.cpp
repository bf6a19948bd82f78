// A linear layer without a bias, for CPUs.
#include "linear.h"

namespace {

void Run(TensorView x, TensorView weight, TensorView output) { Project(x, weight, nullptr, output); }

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, Run);
