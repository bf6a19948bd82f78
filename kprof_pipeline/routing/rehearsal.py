"""Routing as it would be with the winners, but with the program's own code in the place of each.

It shows, without running a kernel, what routing costs and how long the code to be replaced takes inside the program.
Its clock is the CPU's, which says nothing of a GPU's work.
"""

import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter_ns
from types import SimpleNamespace
from typing import Any

import torch

from kprof_pipeline.kernels.loading import Kernel, load_kernel
from kprof_pipeline.routing import ApplyRuntime
from kprof_pipeline.routing.choices import Choice, choices_of_run
from kprof_pipeline.routing.route import Route
from kprof_pipeline.routing.router import Router
from kprof_pipeline.schema.solution import ORIGINAL
from kprof_pipeline.store.run import RunDirectory
from kprof_pipeline.system.devices import find_machine


class RehearsedRoute(Route):
    """It adds as little as it can: more code would push the program's out of the caches, and be charged to routing."""

    original_ns = 0

    def stand_in(self, original: Callable[..., Any]) -> None:
        self._original, self._only_output = original, None
        self._allocators = self._allocators if self._kernel.writes_outputs else []

    def _run(self, inputs: Sequence[Any]) -> Any:
        unused = [*map(operator.call, self._allocators)]
        start = perf_counter_ns()
        del unused  # the program frees one set of outputs, not two
        result = self._original(*inputs)
        self.original_ns += perf_counter_ns() - start
        return result


def _unwrapped_torch() -> SimpleNamespace:
    """PyTorch as it is now, before any of its functions is wrapped."""
    nn = SimpleNamespace(**vars(torch.nn) | {"functional": SimpleNamespace(**vars(torch.nn.functional))})
    return SimpleNamespace(**vars(torch) | {"nn": nn})


class Rehearsal(ApplyRuntime):
    def __init__(self, path: Path) -> None:
        run, machine = RunDirectory(path), find_machine("cpu")
        unwrapped = _unwrapped_torch()
        originals = {each.solution.definition: each.solution for each in run.entrants.lines() if each.label == ORIGINAL}

        def route(choice: Choice, kernel: Kernel, device: torch.device, on_error: Callable[[Exception], None]) -> Route:
            made = RehearsedRoute(choice, kernel, device, on_error)
            original = load_kernel(originals[choice.definition.name], choice.definition, machine).function
            original.__globals__["torch"] = unwrapped
            made.stand_in(original)
            return made

        self.router = Router([each for each in choices_of_run(run) if each.winner.beats_original], route)
