"""Definitions that `apply` knows by name. The first call settles what the name leaves open, such as the dtype."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kprof_pipeline.schema import Definition
from kprof_pipeline.schema.definition import ConstAxis, DType, TensorSpec, VarAxis

EXAMPLES = ("rmsnorm_d4096", "silu_and_mul")
FLATTENS = "rows:flattened"
"""The tag of a definition whose matrices may be passed with any number of leading dimensions."""

_FLOATS = (DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)
_RMSNORM_NAME = re.compile(r"rmsnorm_d([1-9][0-9]{0,8})")
_OUTPUT_NAMES = ("out", "output")
_RMSNORM = """import torch


def run({parameters}):
    rows = x.to(torch.promote_types(x.dtype, torch.float32))
    scale = (rows.square().mean(-1, keepdim=True) + {eps}).rsqrt()
    return (rows * scale * weight).to(x.dtype)
"""
_SILU_AND_MUL = """import torch


def run({parameters}):
{split}    wide = torch.promote_types(gate.dtype, torch.float32)
    return (torch.nn.functional.silu(gate.to(wide)) * up).to(gate.dtype)
"""


class MisfitError(ValueError):
    """The call cannot be the operation that its name stands for."""


def _dtype(tensor: Any) -> DType:
    if (name := str(tensor.dtype).removeprefix("torch.")) not in _FLOATS:
        raise MisfitError(f"it has a tensor of {name}, where one of {', '.join(_FLOATS)} is needed")
    return DType(name)


def _rmsnorm(name: str, width: int, tensors: Sequence[Any], has_eps: bool) -> Definition:
    if len(tensors) != 2:
        raise MisfitError("it needs the tensors x and weight")
    x, weight = tensors
    if tuple(x.shape[-1:]) != (width,) or tuple(weight.shape) != (width,):
        raise MisfitError(f"x has the shape {list(x.shape)} and weight {list(weight.shape)}, but the width is {width}")
    rows = TensorSpec(shape=["batch_size", "hidden_size"], dtype=_dtype(x))
    inputs = {"x": rows, "weight": TensorSpec(shape=["hidden_size"], dtype=_dtype(weight))}
    inputs |= {"eps": TensorSpec(shape=None, dtype=DType.FLOAT32)} if has_eps else {}
    return Definition(
        name=name,
        op_type="rmsnorm",
        description=f"RMSNorm over rows of {width}.",
        tags=[FLATTENS],
        axes={"batch_size": VarAxis(), "hidden_size": ConstAxis(value=width)},
        inputs=inputs,
        outputs={"out": rows},
        reference=_RMSNORM.format(parameters=", ".join(inputs), eps="eps" if has_eps else "1e-5"),
    )


def _silu_and_mul(tensors: Sequence[Any]) -> Definition:
    shapes = [tuple(tensor.shape) for tensor in tensors]
    if len(shapes) not in (1, 2) or not shapes[0] or (len(shapes) == 1 and shapes[0][-1] % 2):
        raise MisfitError("it needs one tensor x of an even width, or two of one shape, gate and up")
    half = TensorSpec(shape=["batch_size", "hidden_size"], dtype=_dtype(tensors[0]))
    joined = len(tensors) == 1
    inputs = {"x": half.model_copy(update={"shape": ["batch_size", "width"]})} if joined else {"gate": half, "up": half}
    return Definition(
        name="silu_and_mul",
        op_type="activation",
        description="SiLU of the gate, times up." + " They are the two halves of each row." * joined,
        tags=[FLATTENS],
        axes=dict.fromkeys(["batch_size", *["width"] * joined, "hidden_size"], VarAxis()),
        inputs=inputs,
        outputs={"out": half},
        constraints=["hidden_size == width // 2"] * joined,
        reference=_SILU_AND_MUL.format(parameters=", ".join(inputs), split="    gate, up = x.chunk(2, -1)\n" * joined),
    )


def input_names(name: str) -> tuple[str, ...]:
    """The inputs that a definition of this name may have. There are none if the name is not known."""
    if _RMSNORM_NAME.fullmatch(name):
        return "x", "weight", "eps"
    return ("x", "gate", "up") if name == "silu_and_mul" else ()


def definition(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    defaults: Mapping[str, Any],
    is_tensor: Callable[[Any], bool],
) -> Definition:
    """The definition that fits a call, given the defaults of the function called. Raises MisfitError."""
    in_order = sorted(kwargs, key=lambda key: (key not in ("x", "gate"), key in ("weight", "up")))
    values = [*args, *(kwargs[key] for key in in_order if key not in _OUTPUT_NAMES)]
    tensors = [value for value in values if is_tensor(value)]
    if match := _RMSNORM_NAME.fullmatch(name):
        epsilons = [*args[2:3], *(kwargs.get(key, defaults.get(key)) for key in ("eps", "epsilon"))]
        return _rmsnorm(name, int(match[1]), tensors[:2], any(isinstance(value, float) for value in epsilons))
    # A second tensor of another shape is the output.
    return _silu_and_mul([tensor for tensor in tensors[:2] if tensor.shape == tensors[0].shape])
