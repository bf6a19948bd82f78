"""What the pipeline asks of a model or a script, and what each of its processes reports."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kprof_pipeline.schema.trace_config import ModelTrace, ScriptTrace
from kprof_pipeline.store.files import write_model

VARIABLE = "KPROF_ORDERS"
"""Names the file of the orders. Reports go beside it."""


class Orders(BaseModel):
    task: Literal["trace", "original", "rehearsal", "kernels", "compare"]
    """A script is run once for each of the three in the middle. A model does all its rounds in one `compare`."""
    trace: ModelTrace | ScriptTrace
    run: str
    device: str
    seed: int
    rounds: int = 0
    by_operation: bool = True
    """Whether to time each operation, which slows the program a little."""

    @property
    def sides(self) -> list[str]:
        """What each round runs."""
        return ["original", "rehearsal", "kernels"] if self.device == "cpu" else ["original", "kernels"]

    def round(self, number: int) -> Sequence[str]:
        return self.sides[:: -1 if number % 2 else 1]


class RoutedCalls(BaseModel):
    definition: str
    workload: str
    calls: int
    original_ns: int = 0
    """In a rehearsal, what the program's own code took for them."""


class Report(BaseModel):
    is_main: bool = True
    program_ns: int = 0
    operations_ns: dict[str, int] = {}
    routed: list[RoutedCalls] = []
    notes: list[str] = []
    refusal: str | None = None
    """The user's mistake, if that is why it stopped."""
    timed: str | None = None
    rounds_ns: dict[str, list[int]] = {}
    """For each side."""
    rehearsed: list[RoutedCalls] = []
    """Those of all the rehearsals."""
    logits_error: float | None = None
    logits_tokens: int = 0

    def add_round(self, side: str, time_ns: int, routed: Iterable[RoutedCalls], repeats: int = 1) -> None:
        self.rounds_ns.setdefault(side, []).append(time_ns // repeats)
        if side == "rehearsal":
            self.rehearsed += [each.model_copy(update={"original_ns": each.original_ns // repeats}) for each in routed]


def read_orders() -> Orders:
    return Orders.model_validate_json(Path(os.environ[VARIABLE]).read_bytes())


def send(report: Report, folder: Path) -> None:
    write_model(folder / f"report-{os.getpid()}.json", report)
