"""Calls on their way from the program to the disk."""

import itertools
from collections import deque
from dataclasses import dataclass, field

from kprof_pipeline.schema import Workload
from kprof_pipeline.store.blobs import Blob


@dataclass(eq=False, slots=True)
class Entry:
    workload: Workload
    blobs: dict[str, Blob] = field(default_factory=dict)
    offered: bool = True
    """False if it must not become a workload of its own, since the values that it should have were not taken."""
    home: str | None = None
    """The uuid of the stored workload that takes its calls, once that is settled."""


Outbox = deque[tuple[Entry, int]]


class Tally(itertools.count):  # type: ignore[type-arg]
    """Counts the repeats of one call. `count()` is a single step in C, so it needs no lock."""

    count = itertools.count.__next__
    entry: Entry
    _outbox: Outbox
    _reported: int

    @classmethod
    def start(cls, entry: Entry, outbox: Outbox) -> "Tally":
        tally = cls()
        tally.entry, tally._outbox, tally._reported = entry, outbox, 0
        return tally

    def report(self) -> None:
        """Post the calls since the last report. Reading the counter advances it too."""
        position = next(self)
        calls, self._reported = position - self._reported, position + 1
        if calls:
            self._outbox.append((self.entry, calls))

    # The tracer forgets old tallies, so that its memory is bounded, but a caller may keep one for good.
    __del__ = report
