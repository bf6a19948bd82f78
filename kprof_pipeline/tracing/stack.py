"""The process's stack of runtimes. Only the top one records."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kprof_pipeline.tracing.runtime import TracingRuntime

runtimes: list["TracingRuntime"] = []
_top: "TracingRuntime | None" = None
_callbacks: list[Callable[[], None]] = []
# Emptied by the first look, so that a program may still set the variable after its imports.
_unread = ["FIB_ENABLE_TRACING"]


def active() -> "TracingRuntime | None":
    if _unread:
        _read_environment()
    return _top


def _read_environment() -> None:
    from kprof_pipeline.tracing.runtime import enable_from_environment

    if _unread and os.environ.get(_unread.pop(), "").strip().lower() in ("1", "true", "yes", "on"):
        enable_from_environment()


def on_change(callback: Callable[[], None]) -> None:
    """Have `callback` called after every push and pop."""
    _callbacks.append(callback)


def _changed() -> None:
    global _top
    _top = runtimes[-1] if runtimes else None
    for callback in _callbacks:
        callback()


def push(runtime: "TracingRuntime") -> None:
    if active() is not runtime:
        runtimes.append(runtime)
        _changed()


def remove(runtime: "TracingRuntime") -> None:
    """Wherever it is in the stack, since threads and generators need not end in the order in which they began."""
    if runtime in runtimes:
        del runtimes[-1 - runtimes[::-1].index(runtime)]
        _changed()
