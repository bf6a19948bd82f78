"""RMSNorm: each row divided by its root mean square, times a weight."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kprof_pipeline.catalog.operation import Constants, Operation, with_constants
from kprof_pipeline.schema import Definition
from kprof_pipeline.schema.definition import ConstAxis, DType, TensorSpec, VarAxis

_HERE = Path(__file__).parent


def definition(hidden_size: int, dtype: DType, eps: float) -> Definition:
    rows = TensorSpec(shape=["batch_size", "hidden_size"], dtype=dtype)
    return Definition(
        name=f"rmsnorm_h{hidden_size}",
        op_type="rmsnorm",
        description=f"RMSNorm over rows of {hidden_size}, with epsilon {eps}.",
        axes={"batch_size": VarAxis(), "hidden_size": ConstAxis(value=hidden_size)},
        inputs={"hidden_states": rows, "weight": TensorSpec(shape=["hidden_size"], dtype=dtype)},
        outputs={"output": rows},
        reference=with_constants((_HERE / "reference.py").read_text(), {"EPS": eps}),
    )


def _has_signature(candidate: Definition) -> bool:
    if len(candidate.inputs) != 2 or len(candidate.outputs) != 1:
        return False
    x, weight, out = *candidate.inputs.values(), *candidate.outputs.values()
    same_dtype = x.dtype == weight.dtype == out.dtype in (DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)
    return (
        same_dtype and x.shape is not None and x.shape != [] and out.shape == x.shape and weight.shape == x.shape[-1:]
    )


def _identify(candidate: Definition, reference: Callable[..., Any]) -> Constants | None:
    from kprof_pipeline.catalog.rmsnorm.epsilon import find_epsilon  # imports torch

    eps = find_epsilon(candidate, reference)
    return None if eps is None else {"EPS": eps}


OPERATION = Operation(
    kernels=[
        _HERE / "kernels" / name
        for name in ("torch_rms_norm.py", "torch_compile.py", "cpp_simd.cpp", "triton_rows.py", "cuda_rows.cu")
    ],
    has_signature=_has_signature,
    identify=_identify,
)
