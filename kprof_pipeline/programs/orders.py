"""What the pipeline asks of a model or a script, and what each of its processes reports."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kprof_pipeline.schema.trace_config import ModelTrace, ScriptTrace
from kprof_pipeline.store.files import write_model

VARIABLE = "KPROF_ORDERS"
"""Names the file of the orders. Reports go beside it."""


class Orders(BaseModel):
    task: Literal["trace", "original", "kernels", "compare"]
    """A script is run once for each of `original` and `kernels`. A model does all its rounds in one `compare`."""
    trace: ModelTrace | ScriptTrace
    run: str
    device: str
    seed: int
    rounds: int = 0
    by_operation: bool = True
    """Whether to time each operation, which slows the program a little."""


class RoutedCalls(BaseModel):
    definition: str
    workload: str
    calls: int


class Report(BaseModel):
    is_main: bool = True
    program_ns: int = 0
    operations_ns: dict[str, int] = {}
    routed: list[RoutedCalls] = []
    notes: list[str] = []
    refusal: str | None = None
    """The user's mistake, if that is why it stopped."""
    timed: str | None = None
    original_ns: list[int] = []
    kernels_ns: list[int] = []
    logits_error: float | None = None
    logits_tokens: int = 0


def read_orders() -> Orders:
    return Orders.model_validate_json(Path(os.environ[VARIABLE]).read_bytes())


def send(report: Report, folder: Path) -> None:
    write_model(folder / f"report-{os.getpid()}.json", report)
