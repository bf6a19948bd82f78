"""Where the calls and the time go."""

from kprof_pipeline.report import cells
from kprof_pipeline.report.document import Block, Card, Cell, Line, Remarks, Table
from kprof_pipeline.report.subjects import Subjects, shape_of
from kprof_pipeline.report.text import duration, percent
from kprof_pipeline.schema.payoff import Coverage
from kprof_pipeline.schema.results import OperatorProfile
from kprof_pipeline.schema.summary import Summary

_TOP_OPERATORS = 4


def covered(coverage: Coverage) -> Line:
    return Line(
        f"The traced operations take {percent(coverage.share)} of the program's {duration(coverage.program_ms)}."
    )


def _coverage(coverage: Coverage) -> list[Block]:
    table = Table(["Definition", "Calls", "Time", "Share of the program"])
    for each in sorted(coverage.operations, key=lambda each: -each.share):
        table.add(each.definition, cells.count(each.calls), cells.time(each.time_ms), cells.share(each.share))
    return [covered(coverage), table, Remarks([Line(note, "soft") for note in coverage.notes])]


def _workloads(subjects: Subjects) -> Table:
    columns = ["Definition", "Workload", "Calls", "Share of the calls", "Baseline's time", "Share of the time"]
    table = Table(columns, fold="By workload")
    found = [(subject.total_ms(uuid), subject, uuid) for subject in subjects.values() for uuid in subject.workloads]
    all_ms = sum(total_ms for total_ms, _, _ in found)
    all_calls = sum(subject.workloads[uuid].calls or 0 for _, subject, uuid in found)
    for total_ms, subject, uuid in sorted(found, key=lambda each: -each[0]):
        calls = subject.workloads[uuid].calls
        table.add(
            subject.name,
            subject.shape(uuid),
            cells.count(calls),
            cells.share(calls / all_calls if calls else None),
            cells.time(total_ms or None),
            cells.share(total_ms / all_ms if total_ms else None),
        )
    return table


def _operators(profiles: list[OperatorProfile], subjects: Subjects) -> Table:
    table = Table(["Definition", "Solution", "Workload", "Operators, by their own time", "Timeline"], fold="Operators")
    for each in profiles:
        total_us = sum(operator.self_us for operator in each.operators) or 1
        shares = [f"{operator.name} {operator.self_us / total_us:.0%}" for operator in each.operators[:_TOP_OPERATORS]]
        table.add(
            *(each.definition, each.solution, shape_of(subjects, each.definition, each.workload)),
            cells.prose(f"not profiled: {each.error}", "warn") if each.error else cells.prose(", ".join(shares)),
            Cell("Chrome trace", link=each.trace) if each.trace else "",
        )
    return table


def blocks(summary: Summary, subjects: Subjects) -> list[Block]:
    found = _coverage(summary.coverage) if summary.coverage else []
    if summary.workloads:
        found.append(Card("By workload", [_workloads(subjects)]) if found else _workloads(subjects))
    if summary.profiles:
        found.append(Card("Inside the solutions", [_operators(summary.profiles, subjects)]))
    return found
