"""What the wrappers share."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kprof_pipeline.capture.stopwatch import Stopwatch
from kprof_pipeline.catalog.operation import Match
from kprof_pipeline.tracing import TracingRuntime
from kprof_pipeline.tracing.notices import Notices

Route = Callable[[Sequence[Any]], Any]
"""From a definition's inputs to its output. It gives None for a call that the program's own code must run."""


class Router(Protocol):
    def route(self, match: Match, inputs: Sequence[Any]) -> Route | None:
        """For calls with the shapes of these inputs."""

    def count_original(self, definition: str) -> None: ...


@dataclass
class State:
    runtime: TracingRuntime | None = None
    router: Router | None = None
    stopwatch: Stopwatch | None = None
    learning_ns: int = 0
    """The time spent on first calls: recognising, checking and recording them."""
    notices: Notices = field(default_factory=Notices)


STATE = State()
QUIET: dict[int, int] = {}
"""The threads whose calls are our own, each with the number of PyTorch's wrapped functions that it has called."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Calls made inside are neither recorded nor routed."""
    thread = threading.get_ident()
    outermost = thread not in QUIET
    QUIET.setdefault(thread, 0)
    try:
        yield
    finally:
        if outermost:
            del QUIET[thread]


def note(message: str) -> None:
    (STATE.runtime.notices if STATE.runtime else STATE.notices).once(message, message)
