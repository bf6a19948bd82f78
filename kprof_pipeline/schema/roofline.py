"""How near each result is to the machine's limits."""

from typing import Literal

from pydantic import BaseModel


class RooflinePoint(BaseModel):
    definition: str
    solution: str
    workload: str
    size_bytes: int
    flops: int | None
    latency_us: float
    limit_gb_per_s: float
    """Measured, for this size and cache state."""
    limit_gflops: float | None
    limit_us: float
    """The least time that the limits allow."""
    share: float
    """limit_us over latency_us."""
    bound: Literal["memory", "arithmetic", "overhead"]
    beats_limit: bool = False


class RooflineRecord(BaseModel):
    points: list[RooflinePoint] = []
    notes: list[str] = []
