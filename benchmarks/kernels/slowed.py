"""The reference, followed by a wait of a share of the time that it took."""

from time import perf_counter_ns

import torch

SHARE = 0.1


def run(hidden_states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    start = perf_counter_ns()
    rows = hidden_states.float()
    scale = (rows.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    result = (rows * scale * weight.float()).to(hidden_states.dtype)
    del rows, scale
    deadline = start + (perf_counter_ns() - start) * (1 + SHARE)
    while perf_counter_ns() < deadline:
        pass
    return result
