// x times the transposed weight, in CUDA. A warp reads a row of the weight once, for up to eight rows of x.
#pragma once

#include <cstdint>

#include "../../include/launch.cuh"
#include "shape.h"

namespace {

constexpr int kWarpsPerBlock = 4;

// Each warp computes kRows by kColumns outputs. Past the edges it reads the last row again, and writes nothing.
template <typename T, int N, int kRows, int kColumns>
__global__ void ProjectTile(const Pack<T, N>* __restrict__ x, const Pack<T, N>* __restrict__ weight,
                            const T* __restrict__ bias, T* __restrict__ out, LinearShape shape) {
  const int64_t packs = shape.k / N, row_tiles = (shape.rows + kRows - 1) / kRows;
  const int64_t tiles = row_tiles * ((shape.n + kColumns - 1) / kColumns);
  const int lane = threadIdx.x % kWarp;
  for (int64_t tile = ThreadInGrid() / kWarp; tile < tiles; tile += ThreadsInGrid() / kWarp) {
    // Neighbouring warps take the same weights, so that one's read serves the others from the cache.
    const int64_t row = tile % row_tiles * kRows, column = tile / row_tiles * kColumns;
    float sums[kRows][kColumns] = {};
#pragma unroll(kRows == 1 ? 4 : 1)
    for (int64_t i = lane; i < packs; i += kWarp) {
      Pack<T, N> weights[kColumns];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) weights[c] = weight[min(column + c, shape.n - 1) * packs + i];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Pack<T, N> in = x[min(row + r, shape.rows - 1) * packs + i];
#pragma unroll
        for (int c = 0; c < kColumns; ++c) {
#pragma unroll
          for (int j = 0; j < N; ++j) sums[r][c] += float(in.values[j]) * float(weights[c].values[j]);
        }
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        float sum = sums[r][c];
        for (int offset = kWarp / 2; offset > 0; offset /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, offset);
        if (lane == 0 && row + r < shape.rows && column + c < shape.n) {
          out[(row + r) * shape.n + column + c] = T(bias ? sum + float(bias[column + c]) : sum);
        }
      }
    }
  }
}

template <typename T, int N, int kRows, int kColumns>
void LaunchTiles(TensorView x, TensorView weight, const T* bias, TensorView out, LinearShape shape,
                 cudaStream_t stream) {
  const int64_t tiles = (shape.rows + kRows - 1) / kRows * ((shape.n + kColumns - 1) / kColumns);
  ProjectTile<T, N, kRows, kColumns><<<Blocks(tiles, kWarpsPerBlock), kWarpsPerBlock * kWarp, 0, stream>>>(
      Data<Pack<T, N>>(x), Data<Pack<T, N>>(weight), bias, Data<T>(out), shape);
}

// The bias may be null.
inline void Project(TensorView x, TensorView weight, const TensorView* bias, TensorView out) {
  const LinearShape shape = CheckLinear(kDLCUDA, x, weight, bias, out);
  if (out.numel() == 0) return;
  OnStream(x, [&](auto type, cudaStream_t stream) {
    using T = decltype(type);
    constexpr int kPack = kPackBytes / sizeof(T);
    const auto launch = shape.k % kPack || !AreAligned(x, weight) ? LaunchTiles<T, 1, 8, 1>
                        : shape.rows == 1                         ? LaunchTiles<T, kPack, 1, 1>
                        : shape.rows <= 4                         ? LaunchTiles<T, kPack, 4, 1>
                                                                  : LaunchTiles<T, kPack, 8, 2>;
    launch(x, weight, bias ? Data<T>(*bias) : nullptr, out, shape, stream);
  });
}

}  // namespace
