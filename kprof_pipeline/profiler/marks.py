"""Events that are not spans of the host: counters, instants, and a device's work."""

import math
import numbers
import operator
from collections.abc import Mapping
from time import perf_counter_ns
from typing import Any

from kprof_pipeline.profiler.events import COUNTER, INSTANT, SPAN
from kprof_pipeline.profiler.recorder import DEVICE_THREADS, is_recording, record, this_lane

_QUEUES = ("host to device", "device to host", "collectives")
_STREAM_ROWS = (1 << 31) - DEVICE_THREADS - len(_QUEUES)


def _number(what: str, value: Any, least: float = -math.inf) -> float:
    if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
        raise TypeError(f"{what} must be a number, not {value!r}")
    if not (math.isfinite(number := float(value)) and number >= least):
        raise ValueError(f"{what} must be finite{'' if least < 0 else ' and not negative'}, not {value!r}")
    return int(value) if isinstance(value, numbers.Integral) else number


def record_counter(name: str, value: float, cat: str = "memory") -> None:
    if is_recording():
        record((name, cat, COUNTER, perf_counter_ns(), 0, this_lane(), {"value": _number("value", value)}))


def record_instant(name: str, cat: str = "general", scope: str = "t") -> None:
    if scope not in ("g", "p", "t"):
        raise ValueError(f'scope must be "g" (global), "p" (process) or "t" (thread), not {scope!r}')
    record((name, cat, INSTANT, perf_counter_ns(), 0, this_lane(), None, scope))


def _on_device(name: str, cat: str, dur_us: float, row: int, queue: str, args: dict[str, Any]) -> None:
    """Record work that has just ended."""
    dur_ns, (pid, _, process, _) = round(1e3 * _number("dur_us", dur_us, 0)), this_lane()
    record((name, cat, SPAN, perf_counter_ns() - dur_ns, dur_ns, (pid, DEVICE_THREADS + row, process, queue), args))


def record_stream_kernel(
    name: str, stream_id: int, dur_us: float, cat: str = "gpu_kernel", args: Mapping[str, Any] | None = None
) -> None:
    # A stream's id may be its address, and trace readers keep 32 bits of a thread's.
    stream = operator.index(stream_id)
    row = len(_QUEUES) + stream % _STREAM_ROWS
    _on_device(name, cat, dur_us, row, f"stream {stream}", {"stream": stream, **(args or {})})


def record_memory_transfer(name: str, bytes: int, h2d: bool, dur_us: float) -> None:
    row, args = int(not h2d), {"bytes": _number("bytes", bytes, 0), "direction": "h2d" if h2d else "d2h"}
    _on_device(name, "transfer", dur_us, row, _QUEUES[row], args)


def record_collective_comm(name: str, bytes: int, dur_us: float) -> None:
    _on_device(name, "communication", dur_us, 2, _QUEUES[2], {"bytes": _number("bytes", bytes, 0)})
