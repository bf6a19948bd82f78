import torch

EPS = 1e-5


def run(hidden_states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows = hidden_states.float()
    scale = (rows.square().mean(-1, keepdim=True) + EPS).rsqrt()
    return (rows * scale * weight.float()).to(hidden_states.dtype)
