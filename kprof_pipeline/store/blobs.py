"""The safetensors files that hold a workload's dumped inputs."""

from collections.abc import Iterable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from kprof_pipeline.schema import Definition, Trace, Workload
from kprof_pipeline.schema.definition import DType
from kprof_pipeline.schema.trace import SafetensorsInput
from kprof_pipeline.store.records import LFS_POINTER

_CODES = {
    DType.FLOAT64: "F64",
    DType.FLOAT32: "F32",
    DType.FLOAT16: "F16",
    DType.BFLOAT16: "BF16",
    DType.FLOAT8_E4M3FN: "F8_E4M3",
    DType.FLOAT8_E5M2: "F8_E5M2",
    DType.FLOAT4_E2M1: "F4",
    DType.INT64: "I64",
    DType.INT32: "I32",
    DType.INT16: "I16",
    DType.INT8: "I8",
    DType.UINT8: "U8",
    DType.BOOL: "BOOL",
}


def blob_paths(traces: Iterable[Trace]) -> set[str]:
    """The files that the workloads name, relative to their trace set."""
    given = (value for trace in traces for value in trace.workload.inputs.values())
    return {value.path for value in given if isinstance(value, SafetensorsInput)}


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(LFS_POINTER)) == LFS_POINTER.encode()


def is_blob(path: Path) -> bool:
    """Whether a file is safetensors, or stands in for it. No other file is copied, wherever a link leads."""
    try:
        if not path.is_file():
            return False
        if not is_lfs_pointer(path):
            safe_open(path, framework="numpy")
    except (SafetensorError, OSError):
        return False
    return True


def blob_fault(root: Path, definition: Definition, workload: Workload) -> str | None:
    """Why the workload's dumped inputs cannot be loaded, if they cannot. Reads only the files' headers."""
    for name, given in workload.inputs.items():
        if not isinstance(given, SafetensorsInput):
            continue
        path, blob = root / given.path, f'the blob of input "{name}", {given.path},'
        if not path.is_file():
            return f"{blob} is missing. In a Git clone, `git lfs pull` may fetch it."
        try:
            if is_lfs_pointer(path):
                return f"{blob} is a Git LFS pointer. Run `git lfs pull` in the trace set."
            with safe_open(path, framework="numpy") as file:
                stored = file.get_slice(given.tensor_key)
                code, shape = stored.get_dtype(), list(stored.get_shape())
        except (SafetensorError, OSError) as error:
            return f"{blob} cannot be read: {error}"
        spec = definition.inputs[name]
        if code == "F4" and shape:
            shape[-1] //= 2  # safetensors counts values, and PyTorch pairs of them
        wanted = _CODES[spec.dtype], list(definition.shape_of(spec, workload.axes))
        if (code, shape) != wanted:
            return f"{blob} holds {code} {shape}, where the workload needs {wanted[0]} {wanted[1]}"
    return None
