"""How one type of check is run and read, whichever sanitizer does it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kprof_pipeline.schema.findings import Finding
from kprof_pipeline.tools.launch import Outcome
from kprof_pipeline.tools.target import Job


class SkipError(Exception):
    """The check cannot be made here, or its answer cannot be trusted. The message says why."""


@dataclass(frozen=True)
class Reading:
    findings: list[Finding]
    trouble: str | None = None
    """Why the output does not prove that the tool saw everything."""


@dataclass(frozen=True)
class Check:
    tool: str
    job: Job
    read: Callable[[Outcome], Reading]
    command: list[str] = field(default_factory=list)
    """What goes before the harness on the command line."""
    environment: dict[str, str] = field(default_factory=dict)
