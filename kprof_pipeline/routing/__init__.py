"""Putting measured kernels in the place of a program's own code."""

import os

from kprof_pipeline import capture
from kprof_pipeline.routing.choices import read_choices
from kprof_pipeline.routing.router import Router
from kprof_pipeline.store.trace_set import TraceSet
from kprof_pipeline.tracing.apply import set_router

__all__ = ["ApplyRuntime", "disable_apply", "enable_apply"]

_started: list["ApplyRuntime"] = []


def _refresh() -> None:
    router = _started[-1].router if _started else None
    set_router(router)
    capture.set_router(router)


class ApplyRuntime:
    """Routes calls while it is started. As a context manager, it starts on entry and stops on exit."""

    def __init__(self, source: str | os.PathLike[str] | TraceSet) -> None:
        self.router = Router(read_choices(source.root if isinstance(source, TraceSet) else source))

    @property
    def calls(self) -> dict[str, dict[str, int]]:
        """For each definition, how many calls went to each solution, and how many to `original`."""
        return self.router.calls()

    @property
    def warnings(self) -> list[str]:
        """Why kernels are not used."""
        return list(self.router.notices.given.values())

    def start(self) -> None:
        if self not in _started:
            _started.append(self)
            _refresh()

    def stop(self) -> None:
        """Hands over to the runtime that was started before it, if there is one."""
        if self in _started:
            _started.remove(self)
            _refresh()

    def __enter__(self) -> "ApplyRuntime":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def enable_apply(source: str | os.PathLike[str] | TraceSet) -> ApplyRuntime:
    """Route calls to the best solutions in a run directory or a trace set. Use the result in a `with` block.

    This builds and loads those solutions. Raises ValueError if the path is neither.
    """
    runtime = ApplyRuntime(source)
    runtime.start()
    return runtime


def disable_apply() -> None:
    """Stop all routing, and put PyTorch's functions back."""
    _started.clear()
    _refresh()
