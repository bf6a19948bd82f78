// Rotary embedding in CUDA: one launch for q and k, and a thread for each 16 bytes where half a head allows it.
#include <cstdint>

#include "../../include/launch.cuh"
#include "shape.h"

namespace {

constexpr int kThreads = 256;

// Offsets count packs of N elements.
template <typename T, int N, typename P = Pack<T, N>>
__global__ void Rotate(const P* __restrict__ q, const P* __restrict__ k, const P* __restrict__ cos,
                       const P* __restrict__ sin, P* __restrict__ q_out, P* __restrict__ k_out, RopeShape shape) {
  const int64_t width = shape.head_dim / N, half = width / 2, rest = width - half, head = shape.seq_len * width;
  const int64_t q_size = shape.batch_size * shape.heads * head, k_size = shape.batch_size * shape.kv_heads * head;
  for (int64_t index = ThreadInGrid(); index < q_size + k_size; index += ThreadsInGrid()) {
    const bool is_q = index < q_size;
    const int64_t i = is_q ? index : index - q_size, sequence = i / (head * (is_q ? shape.heads : shape.kv_heads));
    const int64_t table = sequence * (shape.table_stride / N) + i % head;
    const bool is_first = i % width < rest;
    const P* x = is_q ? q : k;
    const P own = x[i], other = x[is_first ? i + half : i - rest], c = cos[table], s = sin[table];
    P result;
#pragma unroll
    for (int j = 0; j < N; ++j) {
      const float turned = float(other.values[j]) * float(s.values[j]);
      result.values[j] = T(float(own.values[j]) * float(c.values[j]) + (is_first ? -turned : turned));
    }
    (is_q ? q_out : k_out)[i] = result;
  }
}

template <typename T, int N, typename P = Pack<T, N>>
void Launch(TensorView q, TensorView k, TensorView cos, TensorView sin, TensorView q_out, TensorView k_out,
            RopeShape shape, cudaStream_t stream) {
  Rotate<T, N><<<Blocks((q.numel() + k.numel()) / N, kThreads), kThreads, 0, stream>>>(
      Data<P>(q), Data<P>(k), Data<P>(cos), Data<P>(sin), Data<P>(q_out), Data<P>(k_out), shape);
}

void Run(TensorView q, TensorView k, TensorView cos, TensorView sin, TensorView q_out, TensorView k_out) {
  const RopeShape shape = CheckRope(kDLCUDA, q, k, cos, sin, q_out, k_out);
  if (q.numel() + k.numel() == 0) return;
  OnStream(q, [&](auto type, cudaStream_t stream) {
    using T = decltype(type);
    constexpr int kPack = kPackBytes / sizeof(T);
    const bool packed = shape.head_dim % (2 * kPack) == 0 && AreAligned(q, k, cos, sin, q_out, k_out);
    const auto launch = packed ? Launch<T, kPack> : Launch<T, 1>;
    launch(q, k, cos, sin, q_out, k_out, shape, stream);
  });
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, Run);
