// The sizes of a linear layer's tensors.
#pragma once

#include "../../include/checks.h"

namespace {

struct LinearShape {
  int64_t rows, n, k;
};

// The bias may be null.
inline LinearShape CheckLinear(DLDeviceType device, TensorView x, TensorView weight, const TensorView* bias,
                               TensorView out) {
  CheckAlike(device, x, weight, out);
  if (bias) CheckAlike(device, x, *bias);
  TVM_FFI_ICHECK(x.ndim() == 2 && weight.ndim() == 2) << "the shapes do not agree";
  const int64_t rows = x.size(0), n = weight.size(0), k = weight.size(1);
  TVM_FFI_ICHECK(x.size(1) == k && HasShape(out, {rows, n}) && (!bias || HasShape(*bias, {n})))
      << "the shapes do not agree";
  return {rows, n, k};
}

}  // namespace
