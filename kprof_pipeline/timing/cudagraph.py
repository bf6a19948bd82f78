"""CUDA graph replay, which leaves out the host's share of a call."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from kprof_pipeline.timing.events import EventTimer
from kprof_pipeline.timing.timer import TimerError, require_cuda, synchronize


def capture(function: Callable[[], Any], device: torch.device, calls: int = 1) -> tuple[torch.cuda.CUDAGraph, Any]:
    """A graph of that many calls, and the last one's result, which each replay writes again."""
    graph, result = torch.cuda.CUDAGraph(), None
    synchronize(device)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with torch.cuda.device(device), torch.cuda.graph(graph):
                for _ in range(calls):
                    result = function()
    except RuntimeError as error:
        raise TimerError(f"the cudagraph timer cannot capture this function: {error}") from error
    if any("Graph is empty" in str(warning.message) for warning in caught):
        raise TimerError("the cudagraph timer saw no kernel: launch on the current stream")
    return graph, result


class GraphTimer:
    """Runs a function's first call as it is, so that it can compile, and replays a graph from then on."""

    def __init__(self, device: torch.device) -> None:
        require_cuda("cudagraph", device)
        self._device = device
        self._events = EventTimer(device)
        self._function: Callable[[], Any] | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, Any] | None = None

    def begin(self) -> None:
        self._events.begin()

    def time(self, function: Callable[[], Any]) -> Any:
        if function is not self._function:
            self._function, self._captured = function, None
            return self._events.time(function)
        graph, result = self._captured = self._captured or capture(function, self._device)
        self._events.time(graph.replay)
        return result

    def end(self) -> list[int]:
        return self._events.end()
