"""The steps of a run, recorded once and written as a Chrome trace and as instrumentation."""

import contextlib
import json
import os
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil
import yaml

from kprof_pipeline.store.files import write_text


def _cpu_s() -> float:
    """The CPU time of this process and all its descendants, living or ended."""
    me = psutil.Process()
    total = 0.0
    for process in (me, *me.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


@dataclass
class Span:
    name: str
    start_s: float
    wall_s: float = 0.0
    cpu_s: float = 0.0
    inner: list["Span"] = field(default_factory=list)


class Spans:
    def __init__(self) -> None:
        self._began = datetime.now()
        self._root = Span("run", time.monotonic())
        self._open = [self._root]

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[None]:
        span, cpu_s = Span(name, time.monotonic()), _cpu_s()
        self._open[-1].inner.append(span)
        self._open.append(span)
        try:
            yield
        finally:
            self._open.pop()
            span.wall_s, span.cpu_s = time.monotonic() - span.start_s, max(0.0, _cpu_s() - cpu_s)

    @contextlib.contextmanager
    def recording(self, folder: Path, *, detailed: bool) -> Iterator[None]:
        """Write the run's timeline.json and instrumentation.yaml at the end, whatever happens."""
        try:
            yield
        finally:
            write_text(folder / "timeline.json", self.chrome_trace())
            write_text(folder / "instrumentation.yaml", self.instrumentation(folder.name, detailed=detailed))

    def chrome_trace(self) -> str:
        def events(span: Span) -> Iterator[dict[str, Any]]:
            for each in span.inner:
                start_us = (each.start_s - self._root.start_s) * 1e6
                yield {
                    "name": each.name,
                    "ph": "X",
                    "ts": start_us,
                    "dur": each.wall_s * 1e6,
                    "pid": os.getpid(),
                    "tid": 0,
                }
                yield from events(each)

        return json.dumps({"traceEvents": list(events(self._root)), "displayTimeUnit": "ms"})

    def instrumentation(self, name: str, *, detailed: bool) -> str:
        def results(span: Span) -> list[dict[str, Any]]:
            return [
                {
                    each.name: {"walltime": round(each.wall_s * 1e3, 3), "cputime": round(each.cpu_s * 1e3, 3)}
                    | ({"finegrained": results(each)} if detailed and each.inner else {})
                }
                for each in span.inner
            ]

        system = {"os": platform.platform(), "arch": platform.machine(), "python": platform.python_version()}
        session = {"name": name, "system": system, "results": results(self._root)}
        return yaml.safe_dump({str(self._began): session}, sort_keys=False, allow_unicode=True)
