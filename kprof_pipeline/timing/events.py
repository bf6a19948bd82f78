"""Device events, on CUDA, HIP and MPS.

The device is idle when a call starts, so a time includes the launch. Hiding the launch behind other work, as is
usual, would hide work on side streams with it.
"""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from kprof_pipeline.timing.timer import TimerError, synchronize

# Waiting for an idle device takes a few microseconds. A longer wait was for work on another stream.
_WAIT_SLACK_MS = 0.01


class EventTimer:
    def __init__(self, device: torch.device) -> None:
        if device.type == "cpu" or not torch.accelerator.is_available():
            raise TimerError("the event timer needs a CUDA, HIP or MPS device. On a CPU, use the wall timer.")
        self._device = device
        event = torch.mps.Event if device.type == "mps" else torch.cuda.Event
        self._events: list[Any] = [event(enable_timing=True) for _ in range(3)]
        self._times: list[int] = []
        self._idle_wait_ms = statistics.median(self._span(lambda: None)[2] for _ in range(15))

    def _span(self, function: Callable[[], Any]) -> tuple[Any, float, float]:
        """The result, the time on the calling stream, and the further time until all streams were done."""
        start, stop, drained = self._events
        # The stream is fixed here, since the function may leave another one current.
        stream = () if self._device.type == "mps" else (torch.cuda.current_stream(self._device),)
        synchronize(self._device)
        start.record(*stream)
        result = function()
        stop.record(*stream)
        synchronize(self._device)
        drained.record(*stream)
        drained.synchronize()
        return result, start.elapsed_time(stop), stop.elapsed_time(drained)

    def begin(self) -> None:
        self._times = []

    def time(self, function: Callable[[], Any]) -> Any:
        result, own_ms, wait_ms = self._span(function)
        beyond_ms = wait_ms - self._idle_wait_ms
        self._times.append(round(1e6 * (own_ms + (beyond_ms if beyond_ms > _WAIT_SLACK_MS else 0))))
        return result

    def end(self) -> list[int]:
        return self._times
