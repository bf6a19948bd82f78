"""A linear layer with a bias, in Triton."""

import torch

from .triton_rows import project


def run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, output: torch.Tensor) -> None:
    project(x, weight, bias, output)
