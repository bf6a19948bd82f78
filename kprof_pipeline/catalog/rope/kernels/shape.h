// The sizes of a rotary embedding's tensors.
#pragma once

#include "../../include/checks.h"

namespace {

struct RopeShape {
  int64_t batch_size, heads, kv_heads, seq_len, head_dim;
  int64_t table_stride;  // from one sequence's cos or sin to the next one's: zero where they share it
};

inline RopeShape CheckRope(DLDeviceType device, TensorView q, TensorView k, TensorView cos, TensorView sin,
                           TensorView q_out, TensorView k_out) {
  CheckAlike(device, q, k, cos, sin, q_out, k_out);
  TVM_FFI_ICHECK(q.ndim() == 4 && k.ndim() == 4 && cos.ndim() == 3) << "the shapes do not agree";
  const int64_t batch_size = q.size(0), heads = q.size(1), kv_heads = k.size(1), seq_len = q.size(2);
  const int64_t head_dim = q.size(3), tables = cos.size(0) == 1 ? 1 : batch_size;
  TVM_FFI_ICHECK(HasShape(q_out, {batch_size, heads, seq_len, head_dim}) &&
                 HasShape(k, {batch_size, kv_heads, seq_len, head_dim}) &&
                 HasShape(k_out, {batch_size, kv_heads, seq_len, head_dim}) &&
                 HasShape(cos, {tables, seq_len, head_dim}) && HasShape(sin, {tables, seq_len, head_dim}))
      << "the shapes do not agree";
  return {batch_size, heads, kv_heads, seq_len, head_dim, tables == 1 ? 0 : seq_len * head_dim};
}

}  // namespace
