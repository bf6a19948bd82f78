"""What a tool is pointed at, and what the process under the tool tells of its progress."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kprof_pipeline.schema import Definition, Workload
from kprof_pipeline.schema.results import Machine
from kprof_pipeline.schema.solution import Entrant

JOB_FILE = "job.json"
PROGRESS_FILE = "progress.json"
GUARD_BYTES = 16 << 20
"""On a CPU, how far from a tensor an access is sure to hit no other memory."""


class Target(BaseModel):
    """A solution, and all that it takes to call it."""

    definition: Definition
    entrant: Entrant
    dataset: Path
    """The trace set that holds the blobs."""
    machine: Machine
    seed: int = 0
    threads: int | None = None
    """CPU threads. None is one for each usable core."""
    build_timeout_s: float = 900.0
    tmpdir: Path | None = None
    """Where the scratch folder goes. None is the system's place."""


class Job(BaseModel):
    target: Target
    workloads: list[Workload]
    mode: Literal["plain", "guarded", "profiled"] = "plain"
    """`guarded` fences each tensor in for AddressSanitizer. `profiled` warms up, then turns the CUDA profiler on."""
    runtime_symbol: str | None = None
    """A function of the sanitizer's runtime. A process that lacks it is not being checked."""


class Extent(BaseModel):
    """Where a tensor lies."""

    name: str
    address: int
    size_bytes: int


class Progress(BaseModel):
    started: bool = False
    built: bool = False
    running: str | None = None
    """The workload whose call has begun."""
    extents: list[Extent] = []
    done: list[str] = []
    finished: bool = False
    unavailable: str | None = None
    """What the solution needs and this machine lacks."""
    error: str | None = None
