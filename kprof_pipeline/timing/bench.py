"""Timing a function in this process. Times are in milliseconds, and nothing is checked."""

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from kprof_pipeline.schema.errors import suggest
from kprof_pipeline.system.cpu import cache_sizes_bytes
from kprof_pipeline.timing.cudagraph import GraphTimer, capture
from kprof_pipeline.timing.cupti import CuptiTimer
from kprof_pipeline.timing.events import EventTimer
from kprof_pipeline.timing.timer import Timer, TimerError, require_cuda, synchronize
from kprof_pipeline.timing.wall import WallTimer

TIMERS: dict[str, Callable[[torch.device], Timer]] = {
    "wall": WallTimer,
    "event": EventTimer,
    "cupti": CuptiTimer,
    "cudagraph": GraphTimer,
}
_MODES: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_GRAPH_REPLAYS = 10

Function = Callable[[], Any]
Quantiles = Sequence[float] | None


def flush_buffer(device: torch.device) -> torch.Tensor:
    """A tensor that pushes everything else out of the device's cache when `flush` writes to it."""
    size = 2 * sum(cache_sizes_bytes().values()) if device.type == "cpu" else 256 << 20
    return torch.zeros(size // 4, dtype=torch.int32, device=device)


def flush(cache: torch.Tensor) -> None:
    if cache.device.type == "cpu":
        cache.add_(1)  # a large fill may be written past a CPU's cache, and evict nothing
    else:
        cache.zero_()


def _check(n_repeat: int, quantiles: Quantiles, return_mode: str) -> None:
    if n_repeat < 1:
        raise ValueError(f"n_repeat must be at least 1, not {n_repeat}")
    if return_mode not in _MODES:
        raise ValueError(f'return_mode "{return_mode}" is unknown. {suggest(return_mode, _MODES)}')
    if quantiles is not None and not (len(quantiles) and all(0 <= quantile <= 1 for quantile in quantiles)):
        raise ValueError(f"quantiles must be numbers from 0 to 1, not {quantiles}")


def summarize(times_ms: Sequence[float], quantiles: Quantiles, return_mode: str) -> float | list[float]:
    if quantiles is None:
        return _MODES[return_mode](times_ms)
    values: list[float] = np.quantile(times_ms, quantiles).tolist()
    return values[0] if len(values) == 1 else values


def _sample(timer: Timer, fn: Function, cache: torch.Tensor | None, n_repeat: int) -> list[float]:
    timer.begin()
    try:
        for _ in range(n_repeat):
            if cache is not None:
                flush(cache)
            timer.time(fn)
    finally:
        times = timer.end()
    if not statistics.median(times) > 0:
        raise TimerError("the timer read zero")
    return [time / 1e6 for time in times]


def _device(device_idx: int | torch.device | None) -> torch.device:
    if isinstance(device_idx, torch.device):
        return device_idx
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return torch.device("cpu")
    return accelerator if device_idx is None else torch.device(accelerator.type, device_idx)


def bench_with_cuda_events(
    fn: Function,
    cache: torch.Tensor | None,
    n_repeat: int,
    quantiles: Quantiles = None,
    return_mode: str = "mean",
    device_idx: int | torch.device | None = None,
) -> float | list[float]:
    """Time `n_repeat` calls with device events, clearing `cache` before each."""
    _check(n_repeat, quantiles, return_mode)
    return summarize(_sample(EventTimer(_device(device_idx)), fn, cache, n_repeat), quantiles, return_mode)


def bench_with_cupti(fn: Function, cache: torch.Tensor | None, n_repeat: int) -> float:
    """The mean time for which the GPU is busy with a call, clearing `cache` before each."""
    _check(n_repeat, None, "mean")
    return statistics.fmean(_sample(CuptiTimer(_device(None if cache is None else cache.device)), fn, cache, n_repeat))


def bench_with_cudagraph(
    fn: Function,
    cache: torch.Tensor | None,
    n_repeat: int,
    quantiles: Quantiles = None,
    return_mode: str = "mean",
    device_idx: int | torch.device | None = None,
) -> float | list[float]:
    """Capture `n_repeat` calls in one graph and time ten replays, clearing `cache` before each replay."""
    _check(n_repeat, quantiles, return_mode)
    device = _device(device_idx)
    require_cuda("cudagraph", device)
    fn()
    graph, _ = capture(fn, device, n_repeat)
    replays = _sample(EventTimer(device), graph.replay, cache, _GRAPH_REPLAYS)
    return summarize([time / n_repeat for time in replays], quantiles, return_mode)


def do_bench(
    fn: Function,
    warmup: float = 25,
    rep: float = 100,
    *,
    quantiles: Quantiles = None,
    backend: str = "auto",
    return_mode: str = "mean",
    cache: str = "cold",
    device: int | torch.device | None = None,
) -> float | list[float]:
    """Warm `fn` up for about `warmup` ms, then time it for about `rep` ms.

    `backend` is wall, event, cupti or cudagraph; auto is event on an accelerator and wall without one. `return_mode`
    is min, max, mean or median; `quantiles` overrides it, and a single quantile gives a float. `cache` is cold or warm.
    """
    _check(1, quantiles, return_mode)
    where = _device(device)
    if backend == "auto":
        backend = "wall" if where.type == "cpu" else "event"
    if backend not in TIMERS:
        raise ValueError(f'backend "{backend}" is unknown. {suggest(backend, ["auto", *TIMERS])}')
    if cache not in ("cold", "warm"):
        raise ValueError(f'cache must be "cold" or "warm", not {cache!r}')
    timer = TIMERS[backend](where)
    buffer = flush_buffer(where) if cache == "cold" else None
    fn()
    synchronize(where)
    start = perf_counter()
    _sample(WallTimer(where), fn, buffer, 5)
    cycle_ms = (perf_counter() - start) * 1e3 / 5
    for _ in range(int(warmup / cycle_ms)):
        fn()
    n_repeat = max(1, int(rep / cycle_ms))
    if backend == "cudagraph":
        return bench_with_cudagraph(fn, buffer, n_repeat, quantiles, return_mode, where)
    return summarize(_sample(timer, fn, buffer, n_repeat), quantiles, return_mode)
