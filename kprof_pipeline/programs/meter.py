"""Timing a program from inside one of its processes."""

from collections import Counter
from pathlib import Path
from time import perf_counter_ns

import torch

from kprof_pipeline import capture
from kprof_pipeline.capture.state import STATE
from kprof_pipeline.capture.stopwatch import Stopwatch
from kprof_pipeline.programs.orders import Orders, Report, RoutedCalls
from kprof_pipeline.routing import ApplyRuntime
from kprof_pipeline.routing.rehearsal import Rehearsal, RehearsedRoute
from kprof_pipeline.store.run import RunDirectory
from kprof_pipeline.tracing import TracingConfig, TracingRuntime

_Key = tuple[str, str]


def tracer(orders: Orders) -> TracingRuntime:
    config = TracingConfig(input_dump_policy=orders.trace.dump, filter_policy="keep_first_k_by_axes")
    return TracingRuntime(RunDirectory(Path(orders.run)).traced, config, capture=True)


def routing_for(task: str, orders: Orders) -> ApplyRuntime:
    return Rehearsal(Path(orders.run)) if task == "rehearsal" else ApplyRuntime(orders.run)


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
        self.total_ns, self._calls, self._original_ns = 0, Counter[_Key](), Counter[_Key]()
        if self._stopwatch:
            self._stopwatch.reset()

    def _counts(self) -> tuple[Counter[_Key], Counter[_Key]]:
        calls, original_ns = Counter[_Key](), Counter[_Key]()
        for route in self._routes:
            key = route.choice.winner.definition, route.choice.winner.workload
            calls[key] += route.calls
            original_ns[key] += route.original_ns if isinstance(route, RehearsedRoute) else 0
        return calls, original_ns

    def start(self) -> None:
        if self._stopwatch:
            STATE.stopwatch = self._stopwatch
            capture.refresh()
        self._before = self._counts()
        self._start_ns = now_ns() - STATE.learning_ns

    def stop(self) -> None:
        self.total_ns += now_ns() - STATE.learning_ns - self._start_ns
        for total, now, before in zip((self._calls, self._original_ns), self._counts(), self._before, strict=True):
            total.update(now - before)
        if self._stopwatch:
            STATE.stopwatch = None
            capture.refresh()

    def report(self) -> Report:
        routed = [
            RoutedCalls(definition=key[0], workload=key[1], calls=calls, original_ns=self._original_ns[key])
            for key, calls in self._calls.items()
        ]
        operations = self._stopwatch.read() if self._stopwatch else {}
        return Report(program_ns=self.total_ns, operations_ns=operations, routed=routed)
