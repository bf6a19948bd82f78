// Rotary embedding for CPUs: OpenMP over the heads of q and k together, SIMD within each half of a head.
#include <cstdint>

#include "../../include/share.h"
#include "../../include/simd.h"
#include "shape.h"

namespace {

// Below this many elements for each thread, waking another one costs more than it saves.
constexpr int64_t kElementsPerThread = 16 << 10;

template <typename Type, typename Element = typename Type::Element>
void RotateHead(const Element* x, const Element* cos, const Element* sin, Element* out, int64_t seq_len,
                int64_t head_dim) {
  const auto minus = [](Floats own, Floats c, Floats other, Floats s) { return MultiplyAdd(own, c, -(other * s)); };
  const auto plus = [](Floats own, Floats c, Floats other, Floats s) { return MultiplyAdd(own, c, other * s); };
  const int64_t half = head_dim / 2, rest = head_dim - half;
  for (int64_t first = 0; first < seq_len * head_dim; first += head_dim) {
    const int64_t second = first + rest;
    Map<Type>(minus, rest, out + first, x + first, cos + first, x + first + half, sin + first);
    Map<Type>(plus, half, out + second, x + second, cos + second, x + first, sin + second);
  }
}

void Run(TensorView q, TensorView k, TensorView cos, TensorView sin, TensorView q_out, TensorView k_out) {
  const RopeShape shape = CheckRope(kDLCPU, q, k, cos, sin, q_out, k_out);
  const int64_t head_size = shape.seq_len * shape.head_dim;
  const int64_t q_heads = shape.batch_size * shape.heads, all_heads = q_heads + shape.batch_size * shape.kv_heads;
  WithType<BFloat16, Float16, Float32>(q, [&](auto type) {
    using Element = typename decltype(type)::Element;
    Share(all_heads, all_heads * head_size / kElementsPerThread, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const bool is_q = i < q_heads;
        const int64_t head = is_q ? i : i - q_heads;
        const int64_t table = head / (is_q ? shape.heads : shape.kv_heads) * shape.table_stride;
        RotateHead<decltype(type)>(Data<Element>(is_q ? q : k) + head * head_size, Data<Element>(cos) + table,
                                   Data<Element>(sin) + table, Data<Element>(is_q ? q_out : k_out) + head * head_size,
                                   shape.seq_len, shape.head_dim);
      }
    });
  });
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, Run);
