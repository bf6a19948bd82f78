"""What `kprof compare --json` prints."""

from pydantic import BaseModel

from kprof_pipeline.schema.names import Verdict
from kprof_pipeline.schema.results import RUN_FORMAT
from kprof_pipeline.schema.trace import Status


class Change(BaseModel):
    """One solution on one workload, in both runs. A status is None where that run has no such result."""

    definition: str
    solution: str
    axes: dict[str, int]
    old_status: Status | None = None
    new_status: Status | None = None
    reason: str | None = None
    """For the new status."""
    old_latency_ms: float | None = None
    new_latency_ms: float | None = None
    drift: float | None = None
    """The reference's new time over its old one. None where the reference is no longer the same code."""
    speedup: float | None = None
    """Of the new run over the old, with the drift taken out."""
    speedup_ci: tuple[float, float] | None = None
    verdict: Verdict | None = None
    regression: bool = False


class Difference(BaseModel):
    key: str
    old: object
    new: object


class Comparison(BaseModel):
    format: int = RUN_FORMAT
    old: str
    new: str
    results: list[Change]
    config: list[Difference]
    environment: list[Difference]
    changed_code: list[str]
    """The solutions and references whose sources or build differ."""
    notes: list[str]
    regressions: list[str]
    """A sentence for each thing that trips --fail-on-regression."""
