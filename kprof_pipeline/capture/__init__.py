"""Seeing the catalog's operations in a program that was not written for it.

Four of PyTorch's functions and the call of a module are wrapped while anything records or routes, and put back after.
A `TorchFunctionMode` would see more, but it slows decoding by a tenth even when it does nothing.
"""

from kprof_pipeline.capture import patches
from kprof_pipeline.capture.state import STATE, Router
from kprof_pipeline.tracing import stack


def refresh() -> None:
    """Bring the wrappers in line with the runtime that records and the router."""
    runtime = stack.active()
    STATE.runtime = runtime if runtime and (runtime.capture or STATE.router) else None
    patches.forget_calls()
    if STATE.runtime or STATE.router:
        patches.install()
    else:
        patches.remove()


def set_router(router: Router | None) -> None:
    STATE.router = router
    refresh()


stack.on_change(refresh)
