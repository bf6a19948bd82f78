"""Telling at once whether tensors are like some that were seen before, with the guards of torch.compile.

Weights push our code out of the caches, and reading shapes in Python then costs more than a small kernel does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

PLAIN = frozenset([Tensor, nn.Parameter])
guards: Any = torch._C._dynamo.guards

Check = Callable[..., bool]


def is_real(value: Any) -> bool:
    """Whether it is an ordinary tensor with values in it."""
    if type(value) not in PLAIN or value.is_meta or value.is_nested:
        return False
    return value.layout is torch.strided and value.numel() > 0


def in_transform() -> bool:
    """Whether something looks at each operator, such as vmap, forward differentiation or a FLOP counter."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
    )


def like(tensors: Sequence[Any]) -> Check | None:
    """A check that takes as many values, for the same types, sizes, strides, dtypes, devices and dispatch modes."""
    if in_transform() or not all(map(is_real, tensors)):
        return None
    check: Check = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    return check
