"""Making calls on one workload: feeding them, reading their outputs and having them examined."""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import torch

from kprof_pipeline.evaluate import steps
from kprof_pipeline.evaluate.court import Court
from kprof_pipeline.evaluate.failure import Failure
from kprof_pipeline.evaluate.handle import OutOfMemory, Worker, decode, garbled
from kprof_pipeline.evaluate.layout import Layout, Place
from kprof_pipeline.evaluate.messages import LARGE_BYTES
from kprof_pipeline.evaluate.outputs import as_tensor, check_form
from kprof_pipeline.schema import Definition, Workload
from kprof_pipeline.schema.trace import Correctness, Status

MAX_CHECKS_PER_BURST = 3
_EVIDENCE_BYTES = 64 << 20
_PREMADE_BYTES = 128 << 10
_MAX_SPAN_BYTES = 1 << 30

SECRET = random.SystemRandom()


class ReferenceFailedError(Exception):
    """Nothing more can be judged on this workload."""

    def __init__(self, failure: Failure) -> None:
        fits = not isinstance(failure, OutOfMemory)
        self.failure = (
            failure.of_reference()
            if fits
            else Failure(Status.SKIPPED, f"the reference does not fit in memory: {failure.reason}")
        )


@dataclass
class Burst:
    reported_ns: list[int] = field(default_factory=list)
    """By the worker's timer."""
    observed_ns: list[int] = field(default_factory=list)
    """By the judge's clock, from request to reply."""
    kept: list[int] = field(default_factory=list)
    """The draws of the calls that are in the evidence."""
    cycle_s: float = math.inf
    """The least time that a call took, with the making of its inputs."""


def _read_output(worker: Worker, place: Place, address: int, strides: list[int], into: torch.Tensor) -> None:
    size, axes = place.dtype.size_bytes, list(zip(place.shape, strides, strict=True))
    target = into.view(*place.shape, size)
    if all(
        length == 1 or stride * size == packed for (length, stride), packed in zip(axes, target.stride(), strict=False)
    ):
        worker.read_memory(address, into.numpy().data)
        return
    span = size * (1 + sum((length - 1) * stride for length, stride in axes))
    if min(strides) < 0 or span > 4 * place.size_bytes + _MAX_SPAN_BYTES:
        raise Failure(
            Status.RUNTIME_ERROR, f'output "{place.name}" is spread over {span:,} bytes: return a smaller view'
        )
    raw = torch.empty(span, dtype=torch.uint8)
    worker.read_memory(address, raw.numpy().data)
    target.copy_(raw.as_strided(target.shape, [*(stride * size for stride in strides), 1]))


class Trial:
    def __init__(self, court: Court, definition: Definition, workload: Workload, oracle: Worker) -> None:
        self._court, self._oracle = court, oracle
        self.workload, self.timeout_s = workload, court.config.timeout
        self._layout = Layout(definition, workload)
        self.slots = max(1, min(MAX_CHECKS_PER_BURST, _EVIDENCE_BYTES // self._layout.size_bytes))
        self._block = court.lay_out_inputs(self._layout)
        # Whatever runs between two calls pushes the kernel's code out of the caches, which adds microseconds to its
        # time. So a burst's small inputs are made beforehand, in memory that only the judge has.
        self._draft = torch.zeros_like(self._block) if len(self._block) <= _PREMADE_BYTES else self._block
        self.inputs = court.inputs(definition, workload, self._draft)
        self._evidence = court.lay_out_evidence(self._layout, self.slots)
        self.is_large = self._layout.size_bytes >= LARGE_BYTES
        self._cold = court.chill is not None
        # With new inputs, what an earlier call left in an output is wrong already. Without, it has to be wiped.
        self._always_poison = all(place.name in self.inputs.fixed for place in self._layout.inputs)
        self.check_s = 0.0
        """What examining one call costs."""
        with steps.step("load", oracle):
            self.ask_oracle("enter", may_build=True, workload=workload.model_dump(), slots=self.slots)

    def ask_oracle(self, action: str, **arguments: Any) -> Any:
        self._oracle.wake()
        try:
            return self._oracle.ask(action, **arguments)
        except Failure as failure:
            self._oracle.end()
            failure.log = self._oracle.printed
            raise ReferenceFailedError(failure) from None
        finally:
            self._oracle.park()

    def _feeders(self, draws: list[int]) -> list[Callable[[], None]]:
        """For each draw, what writes its inputs where the worker reads them."""
        if self._draft is self._block:
            return [functools.partial(self.inputs.fill, draw) for draw in draws]
        shared, feeders = self._block.numpy().data, list[Callable[[], None]]()
        for draw in draws:
            self.inputs.fill(draw)
            feeders.append(functools.partial(shared.__setitem__, slice(None), self._draft.numpy().tobytes()))
        return feeders

    def burst(self, worker: Worker, draws: list[int], keep: set[int], *, may_build: bool = False) -> Burst:
        """Make one call for each draw, and keep those at the given positions as evidence."""
        # A frozen worker is stopped outside its calls. Writing large inputs, flushing the cache or reading large
        # outputs takes long enough for a background thread to make use of.
        burst, freeze, on_gpu = Burst(), self.is_large or self._cold, not self._court.on_cpu
        feeders, inspected = self._feeders(draws), b""
        worker.wake()
        worker.ask("begin", may_build=may_build)
        for position, feed in enumerate(feeders):
            start = perf_counter()
            poison = position == 0 or self._always_poison
            if poison or self._cold:
                worker.ask("prepare", poison=poison)
            if freeze:
                worker.park()
            feed()
            if self._court.chill:
                self._court.chill(self._block)
            if freeze:
                worker.wake()
            if on_gpu:
                worker.ask("upload")
            reply, observed_ns = worker.call(may_build=may_build)
            burst.observed_ns.append(observed_ns)
            if on_gpu or position in keep or reply != inspected:
                inspected, outputs = reply, decode(reply)
                outputs = worker.ask("download") if on_gpu else outputs
                if freeze:
                    worker.park()
                self._inspect(worker, outputs, self._evidence[len(burst.kept)] if position in keep else None)
                burst.kept += [draws[position]] * (position in keep)
                if freeze:
                    worker.wake()
            burst.cycle_s = min(burst.cycle_s, perf_counter() - start)
        times = burst.reported_ns = worker.ask("end", may_build=may_build)
        worker.park()
        if not isinstance(times, list) or len(times) != len(draws) or not all(type(time) is int for time in times):
            raise garbled()
        if min(times) <= 0:
            raise Failure(Status.RUNTIME_ERROR, "the timer read zero")
        return burst

    def _inspect(self, worker: Worker, outputs: Any, slot: torch.Tensor | None) -> None:
        try:
            for place, output in zip(self._layout.outputs, outputs, strict=True):
                if isinstance(output, int | str) and not place.shape:
                    value = as_tensor(float.fromhex(output) if isinstance(output, str) else output, place)
                    if slot is not None:
                        place.tensor_in(slot).copy_(value)
                    continue
                address, shape, strides, dtype = output
                check_form(place, shape, dtype)
                if slot is not None and place.size_bytes:
                    _read_output(worker, place, address, strides, place.bytes_in(slot))
        except (ValueError, TypeError, AttributeError, RuntimeError, OverflowError):
            raise garbled() from None
        if slot is not None:
            slot[: len(self._block)].copy_(self._block)

    def examine(self, burst: Burst, label: str) -> tuple[Correctness, str | None]:
        """The largest errors in the calls that the last burst kept, and the first mismatch."""
        start = perf_counter()
        with steps.step("check", self._oracle, of=label):
            reply = self.ask_oracle("examine", draws=burst.kept)
        self.check_s = (perf_counter() - start) / len(burst.kept)
        return Correctness.model_validate(reply["errors"]), reply["mismatch"]
