"""RMSNorm as PyTorch ships it."""

import torch

EPS = 1e-5


def run(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPS)
