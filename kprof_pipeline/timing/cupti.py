"""CUPTI, through torch.profiler: the time for which the GPU was busy with a call, on any stream."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from kprof_pipeline.profiler.summary import union_ns
from kprof_pipeline.timing.timer import TimerError, require_cuda, synchronize

CALL = "kprof timed call"
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
_LAUNCHES = ("cuda_runtime", "cuda_driver")


def busy_times_ns(events: Sequence[dict[str, Any]]) -> list[int]:
    """Each annotated call's device time, from the events of a Chrome trace.

    Work belongs to the call that launched it. A filter on kernel names, to leave out the cache flush, would also drop
    a solution's own fills.
    """
    calls = sorted(
        (e["ts"], e["ts"] + e["dur"]) for e in events if (e.get("cat"), e.get("name")) == ("user_annotation", CALL)
    )
    launched = {e["args"].get("correlation"): e["ts"] for e in events if e.get("cat") in _LAUNCHES}
    work = [(launched.get(e["args"].get("correlation"), e["ts"]), e) for e in events if e.get("cat") in _DEVICE_WORK]
    spans = [(launch, round(1e3 * e["ts"]), round(1e3 * e["dur"])) for launch, e in work]
    times = [union_ns((ts, ts + dur) for launch, ts, dur in spans if start <= launch <= stop) for start, stop in calls]
    if not times or not all(times):
        raise TimerError("the cupti timer saw no GPU work in a call: nothing was launched, or CUPTI is not usable here")
    return times


class CuptiTimer:
    def __init__(self, device: torch.device) -> None:
        require_cuda("cupti", device)
        self._device = device

    def begin(self) -> None:
        self._profile = profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])
        self._profile.start()

    def time(self, function: Callable[[], Any]) -> Any:
        synchronize(self._device)
        with record_function(CALL):
            result = function()
            synchronize(self._device)
        return result

    def end(self) -> list[int]:
        self._profile.stop()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            self._profile.export_chrome_trace(str(path))
            return busy_times_ns(json.loads(path.read_text(errors="replace"))["traceEvents"])
