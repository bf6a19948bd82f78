"""bench: checks and times each solution on each workload. Raw samples go to `bench/`, evaluations to `dataset/`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from kprof_pipeline.analysis import statistics, traffic
from kprof_pipeline.catalog.operation import Constants
from kprof_pipeline.evaluate.client import Judge
from kprof_pipeline.schema import Definition, Trace
from kprof_pipeline.schema.results import BenchRecord, Machine, Measurement
from kprof_pipeline.schema.solution import Entrant
from kprof_pipeline.schema.trace import Environment, Evaluation, Performance, Status
from kprof_pipeline.stages.context import Context
from kprof_pipeline.stages.lineup import is_selected, line_up
from kprof_pipeline.stages.plan import selected
from kprof_pipeline.store.trace_set import load_trace_set
from kprof_pipeline.store.writer import TraceSetWriter

# Solutions measured together. Each keeps its processes alive, so this bounds the memory.
PANEL_SIZE = 8


def _panels(entrants: Sequence[Entrant], baseline: str) -> Iterator[list[Entrant]]:
    """Groups of solutions, each with the baseline beside it."""
    beside = [entrant for entrant in entrants if entrant.label == baseline]
    others = [entrant for entrant in entrants if entrant.label != baseline]
    for start in range(0, max(len(others), 1), PANEL_SIZE):
        yield beside + others[start : start + PANEL_SIZE]


def _evaluation(measurement: Measurement, machine: Machine) -> Evaluation:
    evaluation = Evaluation(
        status=measurement.status,
        environment=Environment(hardware=machine.hardware, libs=machine.versions),
        timestamp=datetime.now(UTC).isoformat(),
        log="\n".join(filter(None, [measurement.reason, measurement.log])),
    )
    if measurement.status in (Status.PASSED, Status.INCORRECT_NUMERICAL):
        evaluation.correctness = measurement.correctness
    if measurement.status is Status.PASSED:
        own, reference = (
            statistics.latency_ns(s) / 1e6 for s in (measurement.samples_ns, measurement.reference_samples_ns)
        )
        evaluation.performance = Performance(
            latency_ms=own, reference_latency_ms=reference, speedup_factor=reference / own
        )
    return evaluation


def _measure(
    context: Context, judge: Judge, definition: Definition, traces: list[Trace], entrants: list[Entrant]
) -> None:
    writer, baseline = TraceSetWriter(context.run.dataset), judge.terms.config.baseline
    names = {entrant.label: entrant.solution.name for entrant in entrants}
    for entrant in entrants:
        writer.write_solution(definition, entrant.solution)
        context.run.entrants.append(entrant)
    traces = sorted(traces, key=lambda trace: traffic.size_bytes(definition, trace.workload))
    for number, panel in enumerate(_panels(entrants, baseline)):
        context.progress.say(f"bench: {definition.name}: building and starting {', '.join(e.label for e in panel)}")
        judge.convene(definition, panel)
        for position, trace in enumerate(traces, start=1):
            with context.spans.span(f"{definition.name} {trace.workload.describe()}"):
                measurements = [m for m in judge.measure(trace.workload) if number == 0 or m.solution != baseline]
            for measurement in measurements:
                context.run.measurements.append(measurement)
                if measurement.status.judges_solution:
                    evaluation = _evaluation(measurement, context.plan.machine)
                    update = {"solution": names[measurement.solution], "evaluation": evaluation}
                    writer.add_evaluation(definition, trace.model_copy(update=update))
            context.progress.measured(f"[{position}/{len(traces)}] {trace.workload.describe()}", measurements)


def run(context: Context) -> None:
    config = context.plan.config
    dataset = selected(load_trace_set(context.run.dataset), config)
    dataset = replace(dataset, solutions=load_trace_set(context.run.traced).solutions)
    with context.device(), context.judge(config.bench) as judge:

        def identify(definition: Definition, operation: str) -> Constants | None:
            reply = judge.identify(definition, operation)
            if reply.constants is None:
                why = f"its reference failed ({reply.error})" if reply.error else "it computes something else"
                context.progress.warn(f"{definition.name} gets no shipped {operation} kernel: {why}")
            return reply.constants

        entrants: dict[str, list[Entrant]] = {name: [] for name in dataset.definitions}
        for entrant in line_up(config, dataset, context.plan.candidates, identify):
            if is_selected(config, entrant.label):
                entrants[entrant.solution.definition].append(entrant)
        unmeasured = [name for name, own in entrants.items() if not own]
        context.run.bench_record.write(
            BenchRecord(machine=context.plan.machine, config=judge.terms.config, unmeasured=unmeasured)
        )
        for name, definition in dataset.definitions.items():
            if entrants[name] and dataset.workloads.get(name):
                _measure(context, judge, definition, dataset.workloads[name], entrants[name])
