"""What the pipeline asks of the judge, and what it gets back."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kprof_pipeline.profiler.events import TraceEvent
from kprof_pipeline.schema import Definition, Workload
from kprof_pipeline.schema.config import BenchConfig
from kprof_pipeline.schema.results import Machine, Measurement, OperatorProfile
from kprof_pipeline.schema.roofline import RooflinePoint
from kprof_pipeline.schema.solution import Entrant

REFERENCE = "reference"
LARGE_BYTES = 8 << 20
"""A workload with this much input and output gets few calls, and is handled apart."""


class Terms(BaseModel):
    """The same for every solution in a run."""

    machine: Machine
    config: BenchConfig
    seed: int
    dataset: str
    """The trace set that holds the blobs."""


class Identify(BaseModel):
    kind: Literal["identify"] = "identify"
    definition: Definition
    operation: str


class Convene(BaseModel):
    """Start measuring these solutions together. Their processes last until the next one of these."""

    kind: Literal["convene"] = "convene"
    definition: Definition
    entrants: list[Entrant]
    yardsticks: list[str] = []
    """Labels of entrants that are only timed, such as a plain copy: they do not compute the definition."""


class Measure(BaseModel):
    kind: Literal["measure"] = "measure"
    workload: Workload


class Profile(BaseModel):
    kind: Literal["profile"] = "profile"
    definition: Definition
    entrant: Entrant
    workload: Workload
    calls: int
    path: str


class Locate(BaseModel):
    """Place these passed measurements of one workload under the device's limits."""

    kind: Literal["locate"] = "locate"
    definition: Definition
    workload: Workload
    measurements: list[Measurement]


Task = Identify | Convene | Measure | Profile | Locate


class Request(BaseModel):
    task: Annotated[Task, Field(discriminator="kind")]


class Reply(BaseModel):
    constants: dict[str, float] | None = None
    measurements: list[Measurement] = []
    profile: OperatorProfile | None = None
    points: list[RooflinePoint] = []
    events: list[TraceEvent] = []
    """The workers' steps since the last reply."""
    error: str | None = None
