"""What Nsight Compute and the sanitizers found."""

from typing import Literal

from pydantic import BaseModel

SanitizerType = Literal["memcheck", "racecheck", "initcheck", "synccheck"]


class Finding(BaseModel):
    kind: str
    message: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None


class SanitizerResult(BaseModel):
    definition: str
    solution: str
    workload: str | None = None
    type: SanitizerType
    status: Literal["clean", "findings", "skipped", "error"]
    tool: str | None = None
    reason: str | None = None
    """Why it was skipped, or what went wrong."""
    findings: list[Finding] = []
    log: str = ""


class RuleFinding(BaseModel):
    rule: str
    message: str
    estimated_gain_percent: float | None = None


class KernelMetrics(BaseModel):
    name: str
    duration_us: float | None = None
    compute_percent: float | None = None
    memory_percent: float | None = None
    occupancy_percent: float | None = None
    registers: int | None = None
    rules: list[RuleFinding] = []
    """The largest estimated gain first."""


class NcuResult(BaseModel):
    definition: str
    solution: str
    workload: str
    status: Literal["profiled", "skipped", "error"]
    reason: str | None = None
    report: str | None = None
    """The .ncu-rep file, relative to the run directory."""
    kernels: list[KernelMetrics] = []
