"""Reading which solution to use for which workload, from a run directory or a trace set."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from kprof_pipeline.analysis.winners import Winner, winners
from kprof_pipeline.schema import Definition, Solution, Workload
from kprof_pipeline.schema.config import BenchConfig
from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.schema.solution import ORIGINAL
from kprof_pipeline.schema.trace import Evaluation, Status
from kprof_pipeline.store.files import user_path
from kprof_pipeline.store.run import RunDirectory
from kprof_pipeline.store.trace_set import load_trace_set


@dataclass(frozen=True)
class Choice:
    winner: Winner
    definition: Definition
    workload: Workload
    solution: Solution
    hardware: str


def choices_of_run(run: RunDirectory) -> list[Choice]:
    if not (bench := run.bench_record.find()):
        raise InputError(f"{run.root} has no measurements. Give a run that had the bench stage.")
    dataset, profile = load_trace_set(run.dataset), run.profile_record.find()
    workloads = {(name, t.workload.uuid): t.workload for name, traces in dataset.workloads.items() for t in traces}
    solutions = {(entrant.solution.definition, entrant.label): entrant.solution for entrant in run.entrants.lines()}
    unsafe = profile.unsafe if profile else set()
    return [
        Choice(
            winner,
            dataset.definitions[winner.definition],
            workloads[winner.definition, winner.workload],
            solutions[winner.definition, winner.solution],
            bench.machine.hardware,
        )
        for winner in winners(run.measurements.lines(), unsafe, bench.config.baseline, bench.config.margin)
    ]


def _best(definition: str, uuid: str, evaluations: dict[str, Evaluation], barred: set[str]) -> Winner | None:
    """A trace set has no samples, so the margin alone decides what is faster."""
    times = {name: each.performance for name, each in evaluations.items() if each.performance and name not in barred}
    original = times.pop(f"{ORIGINAL}__{definition}", None)
    for name, own in sorted(times.items(), key=lambda item: item[1].latency_ms):
        rival_ms = original.latency_ms if original else own.reference_latency_ms
        if own.latency_ms > 0 and rival_ms > (1 + BenchConfig().margin) * own.latency_ms:
            own_ns = own.latency_ms * 1e6
            return Winner(definition, uuid, name, rival_ms * 1e6 - own_ns, original is not None, own_ns)
    return None


def _choices_of_set(root: Path) -> list[Choice]:
    found, choices = load_trace_set(root), []
    for name, traces in found.traces.items():
        solutions = {solution.name: solution for solution in found.solutions.get(name, [])}
        latest: dict[str, dict[str, dict[str, Evaluation]]] = defaultdict(lambda: defaultdict(dict))
        workloads = {trace.workload.uuid: trace.workload for trace in traces}
        for trace in sorted(traces, key=lambda trace: trace.evaluation.timestamp if trace.evaluation else ""):
            if trace.evaluation and trace.solution and trace.solution in solutions:
                latest[trace.evaluation.environment.hardware][trace.workload.uuid][trace.solution] = trace.evaluation
        for hardware, results in latest.items():
            barred = {own for each in results.values() for own in each if each[own].status is not Status.PASSED}
            choices += [
                Choice(winner, found.definitions[name], workloads[uuid], solutions[winner.solution], hardware)
                for uuid, evaluations in results.items()
                if (winner := _best(name, uuid, evaluations, barred))
            ]
    return choices


def read_choices(source: str | os.PathLike[str]) -> list[Choice]:
    root = user_path(source).absolute()
    # Only the run knows its set's samples and sanitizer findings.
    if (holder := RunDirectory(root.resolve().parent)).dataset == root.resolve() and holder.manifest.path.is_file():
        root = holder.root
    if (root / "definitions").is_dir():
        return _choices_of_set(root)
    if root.is_dir() and not [*root.glob("manifest.json"), *root.glob("*/manifest.json")]:
        raise InputError(f"{root} is neither a run directory nor a trace set.")
    return choices_of_run(RunDirectory.open(root))
