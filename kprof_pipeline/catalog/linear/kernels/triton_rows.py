"""A linear layer in Triton: sums of products for one row of x, and tensor cores for more."""

import torch
import triton
import triton.language as tl

# Rows of x, rows of the weight, and elements of each at a time. Narrow tiles spread a small weight over the whole GPU.
ONE_ROW_TILE = (1, 4, 512)
FEW_ROWS_TILE = (16, 16, 128)
MANY_ROWS_TILE = (64, 64, 32)


@triton.jit
def project_tile(
    x,
    weight,
    bias,
    out,
    count,
    n: tl.constexpr,
    k: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    depth: tl.constexpr,
):
    # Neighbouring programs take the same weights, so that one's read serves the others from the cache.
    tile, row_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(count, height)
    rows = tile % row_tiles * height + tl.arange(0, height)[:, None]
    columns = tile // row_tiles * width + tl.arange(0, width)
    sums = tl.zeros([height, width], dtype=tl.float32)
    for start in range(0, k, depth):
        inner = start + tl.arange(0, depth)[None, :]
        inputs = tl.load(x + rows * k + inner, mask=(rows < count) & (inner < k), other=0.0)
        weights = tl.load(weight + columns[:, None] * k + inner, mask=(columns[:, None] < n) & (inner < k), other=0.0)
        if height == 1:
            sums += tl.sum(inputs.to(tl.float32) * weights.to(tl.float32), axis=1)[None, :]
        else:
            # The default would round float32 inputs to TF32.
            sums = tl.dot(inputs, tl.trans(weights), sums, input_precision="ieee")
    if bias is not None:
        sums += tl.load(bias + columns, mask=columns < n, other=0.0).to(tl.float32)[None, :]
    inside = (rows < count) & (columns[None, :] < n)
    tl.store(out + rows * n + columns[None, :], sums.to(out.dtype.element_ty), mask=inside)


def project(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, output: torch.Tensor) -> None:
    if output.numel() == 0:
        return
    count, (n, k) = x.shape[0], weight.shape
    height, width, depth = ONE_ROW_TILE if count == 1 else FEW_ROWS_TILE if count <= 32 else MANY_ROWS_TILE
    tiles = triton.cdiv(count, height) * triton.cdiv(n, width)
    project_tile[(tiles,)](x, weight, bias, output, count, n, k, height, width, depth)


def run(x: torch.Tensor, weight: torch.Tensor, output: torch.Tensor) -> None:
    project(x, weight, None, output)
