"""Rotary embedding in Triton: one program for each position, which reads cos and sin once for all heads of q and k."""

import torch
import triton
import triton.language as tl

HEADS_AT_A_TIME = 8


@triton.jit
def rotate_heads(
    x,
    out,
    sequence,
    position,
    seq_len,
    cos,
    sin,
    heads: tl.constexpr,
    width: tl.constexpr,
    group: tl.constexpr,
    block: tl.constexpr,
):
    columns = tl.arange(0, block)[None, :]
    rest = width - width // 2
    partners = tl.where(columns < rest, columns + width // 2, columns - rest)
    for first in range(0, heads, group):
        head = first + tl.arange(0, group)[:, None]
        rows = ((sequence * heads + head) * seq_len + position) * width
        inside = (head < heads) & (columns < width)
        own = tl.load(x + rows + columns, mask=inside, other=0.0).to(tl.float32)
        other = tl.load(x + rows + partners, mask=inside, other=0.0).to(tl.float32)
        result = own * cos + tl.where(columns < rest, -other, other) * sin
        tl.store(out + rows + columns, result.to(out.dtype.element_ty), mask=inside)


@triton.jit
def rotate_position(
    q,
    k,
    cos,
    sin,
    q_out,
    k_out,
    seq_len,
    table_stride,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    width: tl.constexpr,
    group: tl.constexpr,
    block: tl.constexpr,
):
    token = tl.program_id(0).to(tl.int64)
    sequence, position = token // seq_len, token % seq_len
    columns = tl.arange(0, block)[None, :]
    table = sequence * table_stride + position * width + columns
    cosines = tl.load(cos + table, mask=columns < width, other=0.0).to(tl.float32)
    sines = tl.load(sin + table, mask=columns < width, other=0.0).to(tl.float32)
    rotate_heads(q, q_out, sequence, position, seq_len, cosines, sines, heads, width, group, block)
    rotate_heads(k, k_out, sequence, position, seq_len, cosines, sines, kv_heads, width, group, block)


def run(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, q_out: torch.Tensor, k_out: torch.Tensor
) -> None:
    if q.numel() + k.numel() == 0:
        return
    batch_size, heads, seq_len, width = q.shape
    table_stride = 0 if cos.shape[0] == 1 else seq_len * width
    sizes = heads, k.shape[1], width, HEADS_AT_A_TIME, triton.next_power_of_2(width)
    rotate_position[(batch_size * seq_len,)](q, k, cos, sin, q_out, k_out, seq_len, table_stride, *sizes)
