"""What Nsight Compute and the sanitizers found."""

from typing import Literal

from pydantic import BaseModel, Field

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
    """The one that was running when the fault showed."""
    workloads: list[str] = []
    """Those that ran to their end under the tool."""
    type: SanitizerType
    status: Literal["clean", "findings", "skipped", "error"]
    tool: str | None = None
    reason: str | None = None
    """Why it was skipped, or what went wrong."""
    findings: list[Finding] = []
    log: str = ""
    """What the tool printed."""


class RuleFinding(BaseModel):
    rule: str
    message: str
    estimated_gain_percent: float | None = None
    scope: Literal["global", "local"] | None = None
    """Whether the gain is of the kernel's duration, or only of the efficiency of one part of the hardware."""


class KernelMetrics(BaseModel):
    name: str
    duration_us: float | None = None
    compute_percent: float | None = None
    memory_percent: float | None = None
    occupancy_percent: float | None = None
    registers: int | None = None
    rules: list[RuleFinding] = []
    """The largest estimated gain first. Local gains, which may not change the duration, follow the others."""


class NcuResult(BaseModel):
    definition: str
    solution: str
    workload: str
    status: Literal["profiled", "skipped", "error"]
    reason: str | None = None
    report: str | None = None
    """The .ncu-rep file, relative to the run directory."""
    kernels: list[KernelMetrics] = []
    page: str | None = None
    """The file that holds `text`, relative to the run directory."""
    text: str = Field(default="", exclude=True)
    """The page that was asked for, as ncu prints it, or after an error what ncu printed. Too long to be stored here."""
