"""Timing a program from inside one of its processes."""

from pathlib import Path
from time import perf_counter_ns

import torch

from kprof_pipeline import capture
from kprof_pipeline.capture.state import STATE
from kprof_pipeline.capture.stopwatch import Stopwatch
from kprof_pipeline.programs.orders import Orders, Report, RoutedCalls
from kprof_pipeline.routing import ApplyRuntime
from kprof_pipeline.store.run import RunDirectory
from kprof_pipeline.tracing import TracingConfig, TracingRuntime


def tracer(orders: Orders) -> TracingRuntime:
    config = TracingConfig(input_dump_policy=orders.trace.dump, filter_policy="keep_first_k_by_axes")
    return TracingRuntime(RunDirectory(Path(orders.run)).traced, config, capture=True)


def now_ns() -> int:
    """A clock that waits for the GPU."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter_ns()


class Meter:
    """Adds up the time between each `start` and `stop`, less what our checks of first calls take in it."""

    def __init__(self, routing: ApplyRuntime | None, *, by_operation: bool) -> None:
        self._routes = routing.router.routes if routing else []
        self._stopwatch = Stopwatch() if by_operation else None
        self.reset()

    def reset(self) -> None:
        self._total_ns, self._calls = 0, [0] * len(self._routes)
        if self._stopwatch:
            self._stopwatch.reset()

    def start(self) -> None:
        if self._stopwatch:
            STATE.stopwatch = self._stopwatch
            capture.refresh()
        self._calls_before = [route.calls for route in self._routes]
        self._start_ns = now_ns() - STATE.learning_ns

    def stop(self) -> None:
        self._total_ns += now_ns() - STATE.learning_ns - self._start_ns
        for index, route in enumerate(self._routes):
            self._calls[index] += route.calls - self._calls_before[index]
        if self._stopwatch:
            STATE.stopwatch = None
            capture.refresh()

    def report(self) -> Report:
        routed = [
            RoutedCalls(definition=route.choice.winner.definition, workload=route.choice.winner.workload, calls=calls)
            for route, calls in zip(self._routes, self._calls, strict=True)
            if calls
        ]
        operations = self._stopwatch.read() if self._stopwatch else {}
        return Report(program_ns=self._total_ns, operations_ns=operations, routed=routed)
