"""`apply`: the call through which a program's operations are seen."""

import contextlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from kprof_pipeline.schema import Definition, Trace, Workload
from kprof_pipeline.schema.trace import RandomInput
from kprof_pipeline.store.writer import TraceSetWriter

_T = TypeVar("_T")
Shapes = tuple[tuple[int, ...], ...]

_calls: Counter[tuple[str, Shapes]] | None = None


def apply(name: str, args: Sequence[Any], *, fallback: Callable[..., _T]) -> _T:
    """Call `fallback` on the tensors in `args`. While recording, count it as a call of the named definition."""
    if _calls is not None:
        _calls[name, tuple(tuple(argument.shape) for argument in args)] += 1
    return fallback(*args)


def _trace(definition: Definition, shapes: Shapes, calls: int) -> Trace:
    specs = zip(definition.inputs.values(), shapes, strict=True)
    sizes = {axis: size for spec, shape in specs for axis, size in zip(spec.shape or [], shape, strict=True)}
    axes = {axis: sizes[axis] for axis in definition.var_axes}
    # The same shape has the same uuid in every run.
    name = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{definition.name} {axes}"))
    workload = Workload(uuid=name, axes=axes, inputs=dict.fromkeys(definition.inputs, RandomInput()))
    return Trace(definition=definition.name, workload=workload, calls=calls)


@contextlib.contextmanager
def recording(path: Path, definitions: Mapping[str, Definition]) -> Iterator[None]:
    """Write the calls made inside to a new trace set: one workload for each shape, with its count."""
    global _calls
    calls = _calls = Counter()
    try:
        yield
    finally:
        _calls = None
    writer = TraceSetWriter(path)
    for name, definition in definitions.items():
        writer.write_definition(definition)
        traces = [_trace(definition, shapes, count) for (called, shapes), count in calls.items() if called == name]
        writer.write_workloads(definition, traces)
