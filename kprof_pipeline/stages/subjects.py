"""What the profile stage looks at."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kprof_pipeline.analysis.leaders import leading
from kprof_pipeline.analysis.ranking import rank
from kprof_pipeline.kernels.candidates import label_of
from kprof_pipeline.report.summary import result_of
from kprof_pipeline.schema import Definition, Trace
from kprof_pipeline.schema.findings import SanitizerResult
from kprof_pipeline.schema.solution import Entrant
from kprof_pipeline.schema.summary import Result, WorkloadRow
from kprof_pipeline.schema.trace import Status
from kprof_pipeline.stages.context import Context
from kprof_pipeline.stages.lineup import is_selected
from kprof_pipeline.stages.plan import selected
from kprof_pipeline.store.trace_set import load_trace_set


@dataclass(frozen=True)
class Subject:
    """A definition, and how its solutions did."""

    definition: Definition
    traces: list[Trace]
    entrants: dict[str, Entrant]
    """The selected ones, by label."""
    candidates: list[str]
    results: list[Result]
    margin: float

    def leaders(self, count: int, checks: Sequence[SanitizerResult]) -> list[str]:
        """The selected solutions that lead, once those with findings are out."""
        rows = [
            WorkloadRow(definition=self.definition.name, uuid=each.workload.uuid, axes={}, calls=each.calls)
            for each in self.traces
        ]
        results = [row for row in self.results if row.solution in self.entrants]
        return leading(rank(rows, results, checks, self.margin), results, count)

    def where(self, label: str, statuses: Collection[Status]) -> list[Trace]:
        """The workloads on which the solution had one of these statuses."""
        uuids = {row.workload for row in self.results if row.solution == label and row.status in statuses}
        return [trace for trace in self.traces if trace.workload.uuid in uuids]


def subjects_of(context: Context) -> list[Subject]:
    config, run = context.plan.config, context.run
    dataset, bench = selected(load_trace_set(run.dataset), config), run.bench_record.read().config
    results: dict[str, list[Result]] = defaultdict(list)
    for measurement in run.measurements.lines():
        results[measurement.definition].append(result_of(measurement, bench))
    entrants: dict[str, dict[str, Entrant]] = defaultdict(dict)
    for entrant in run.entrants.lines():
        if is_selected(config, entrant.label):
            entrants[entrant.solution.definition][entrant.label] = entrant
    candidates = [label_of(candidate) for candidate in config.candidates]
    return [
        Subject(
            definition,
            dataset.workloads.get(name, []),
            entrants[name],
            [label for label in candidates if label in entrants[name]],
            results[name],
            bench.margin,
        )
        for name, definition in dataset.definitions.items()
    ]
