"""Finding an RMSNorm's epsilon, which a definition states nowhere but inside its reference."""

import ast
import math
from collections.abc import Callable
from typing import Any

import torch

from kprof_pipeline.schema import Definition

# Epsilon shows only where the mean square is not much larger than it.
_SCALES = (1.0, 2**-4, 2**-8, 2**-12, 2**-16, 2**-20)
_LEAST_ELEMENTS = 1 << 16


def _snap(estimate: float, reference: str) -> float:
    """The value that the author meant: a number in the source, a dtype's epsilon, or a short decimal."""
    written = [node.value for node in ast.walk(ast.parse(reference)) if isinstance(node, ast.Constant)]
    known = [value for value in written if isinstance(value, float)]
    known += [torch.finfo(dtype).eps for dtype in (torch.float32, torch.float16, torch.bfloat16)]
    nearest = min(known, key=lambda value: abs(value - estimate))
    return nearest if abs(nearest - estimate) <= 0.002 * estimate else float(f"{estimate:.3g}")


def find_epsilon(definition: Definition, reference: Callable[..., Any]) -> float | None:
    """The epsilon with which the reference is a plain RMSNorm. None if there is no such value."""
    spec = next(iter(definition.inputs.values()))
    assert spec.shape
    dtype = getattr(torch, spec.dtype.torch_name)
    shape = definition.shape_of(spec, dict.fromkeys(definition.var_axes, 16))
    if not math.prod(shape):
        return None
    generator = torch.Generator().manual_seed(0)

    def call(scale: float) -> tuple[torch.Tensor, ...]:
        x = (torch.randn(shape, generator=generator) * scale).to(dtype)
        weight = torch.randn(shape[-1], generator=generator).to(dtype)
        found = reference(x.clone(), weight.clone())
        found = found[0] if isinstance(found, tuple | list) else found
        squares = x.double().square().mean(-1, keepdim=True).expand(shape)
        return x.double() * weight.double(), squares, found.double().reshape(shape)

    repeats = min(256, math.ceil(_LEAST_ELEMENTS / math.prod(shape)))
    probes = [
        [torch.stack(parts) for parts in zip(*(call(scale) for _ in range(repeats)), strict=True)] for scale in _SCALES
    ]

    # found = product / sqrt(squares + eps). Least squares over many elements averages the output's rounding away.
    eps = 0.0
    for product, squares, found in probes:
        estimate = float(((product * found).sum() / found.square().sum()) ** 2 - squares.mean())
        if estimate > 10 * float(squares.mean()) or (
            product is probes[-1][0] and estimate > 0.1 * float(squares.mean())
        ):
            eps = _snap(estimate, definition.reference)
            break
    slack = 2 * max(torch.finfo(dtype).eps, 1e-3)
    for product, squares, found in probes:
        expected = product / (squares + eps).sqrt()
        if not torch.allclose(
            found,
            expected,
            rtol=slack,
            atol=slack * float(expected.square().mean().sqrt()) + 2**-22 * (dtype is torch.float16),
        ):
            return None
    return eps
