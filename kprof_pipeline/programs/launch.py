"""Running a model or a script, from the pipeline's side."""

import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kprof_pipeline.profiler import ScopedTrace
from kprof_pipeline.programs.orders import VARIABLE, Orders, Report, RoutedCalls
from kprof_pipeline.schema.errors import InputError, StageError, tail
from kprof_pipeline.schema.trace_config import ScriptTrace
from kprof_pipeline.system.processes import child_environment, describe_exit, python_command
from kprof_pipeline.system.supervision import supervise, within

_STARTUP = Path(__file__).parent / "startup"


@dataclass(frozen=True)
class Outcome:
    reports: list[Report]
    """One from each process that imported PyTorch and came to its end."""
    output: str
    wall_ns: int

    @property
    def main(self) -> Report:
        """A launcher that never imports PyTorch leaves no report, and is timed from outside."""
        return next((report for report in self.reports if report.is_main), Report(program_ns=self.wall_ns))

    @property
    def operations_ns(self) -> dict[str, int]:
        """The largest first."""
        return dict(sum((Counter(report.operations_ns) for report in self.reports), Counter[str]()).most_common())

    @property
    def busy_ns(self) -> int:
        """The time of the processes that ran any operation. Threads that run side by side can take more than that."""
        times = [max(each.program_ns, sum(each.operations_ns.values())) for each in self.reports if each.operations_ns]
        return sum(times) or self.main.program_ns

    @property
    def routed(self) -> list[RoutedCalls]:
        return [each for report in self.reports for each in report.routed]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for report in self.reports for note in report.notes))


def launch(orders: Orders, threads: int | None) -> Outcome:
    """Raises StageError if the program fails or runs out of time, and InputError for a mistake in its settings."""
    trace = orders.trace
    environment = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"] if threads else [], str(threads))
    command, folder = python_command("kprof_pipeline.programs.model"), None
    if isinstance(trace, ScriptTrace):
        command, folder = [sys.executable, str(trace.script), *trace.args], Path(trace.cwd or ".")
        # Python imports a sitecustomize from here as it starts, and so does every child that inherits the variable.
        paths = [str(_STARTUP), child_environment().get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with tempfile.TemporaryDirectory(prefix="kprof-") as exchange:
        (path := Path(exchange, "orders.json")).write_text(orders.model_dump_json(), encoding="utf-8")
        start = time.perf_counter_ns()
        with ScopedTrace(f"the {trace.source}", "program"):
            ended = supervise(command, within(trace.timeout), environment | {VARIABLE: str(path)}, folder)
        wall_ns = time.perf_counter_ns() - start
        reports = [Report.model_validate_json(each.read_bytes()) for each in sorted(path.parent.glob("report-*.json"))]
    if refusal := next((report.refusal for report in reports if report.refusal), None):
        raise InputError(refusal)
    if ended.code is None:
        raise StageError(f"the {trace.source} did not end within {trace.timeout:g} s. Raise trace.timeout.")
    if ended.code:
        raise StageError(f"the {trace.source} {describe_exit(ended.code)}:\n{tail(ended.output, 2000)}")
    return Outcome(reports, ended.output, wall_ns)
