"""Ranking the solutions of each definition over its workloads."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from kprof_pipeline.analysis.statistics import Interval, verdict_of
from kprof_pipeline.analysis.traffic import weight
from kprof_pipeline.schema.config import BenchConfig
from kprof_pipeline.schema.findings import SanitizerResult
from kprof_pipeline.schema.summary import Result, Standing, WorkloadRow
from kprof_pipeline.schema.trace import Status


def _interval(speedup: float, rows: Sequence[Result], counts: Sequence[int]) -> Interval | None:
    """Each workload's uncertainty, weighted by its share of the time.

    The same processes serve all the workloads, so their errors go together and are not taken to cancel.
    """
    own = [count * (row.latency_ms or 0) for row, count in zip(rows, counts, strict=True)]
    shares = [time * (1 + (row.speedup or 0) / speedup) for row, time in zip(rows, own, strict=True)]
    reaches = [
        [math.log(end / row.speedup) for end in row.speedup_ci] for row in rows if row.speedup and row.speedup_ci
    ]
    if len(reaches) < len(rows):
        return None
    low, high = (speedup * math.exp(statistics.fmean(side, shares)) for side in zip(*reaches, strict=True))
    return low, high


def _standing(rows: Sequence[Result], weights: dict[str, int], measured: set[str], margin: float) -> Standing:
    passed = [row for row in rows if row.status is Status.PASSED]
    failed = [row for row in rows if row.status.judges_solution and row.status is not Status.PASSED]
    gaps = [row for row in rows if row.workload in measured and row.status is not Status.PASSED]
    telling = (failed or gaps or passed or rows)[0]
    standing = Standing(
        definition=telling.definition,
        solution=telling.solution,
        status=telling.status,
        reason=telling.reason,
        passed=len(passed),
        workloads=len(rows),
    )
    if telling.status is not Status.PASSED or {row.workload for row in passed} != measured:
        return standing
    counts = [weights[row.workload] for row in passed]
    counts = counts if any(counts) else [1] * len(counts)
    standing.mean_latency_ms = statistics.fmean([row.latency_ms or 0 for row in passed], counts)
    if all(row.speedup for row in passed):
        baseline_ms = statistics.fmean([row.baseline_latency_ms or 0 for row in passed], counts)
        standing.speedup = baseline_ms / standing.mean_latency_ms
        standing.speedup_ci = _interval(standing.speedup, passed, counts)
        standing.verdict = verdict_of(standing.speedup_ci, margin)
        standing.geomean_speedup = statistics.geometric_mean([row.speedup or 0 for row in passed])
    return standing


def rank(
    workloads: Sequence[WorkloadRow],
    results: Sequence[Result],
    sanitizer: Sequence[SanitizerResult] = (),
    margin: float = BenchConfig().margin,
) -> list[Standing]:
    """Each definition's solutions, best first, by the time that they would take over all the calls.

    A solution has a rank only if it failed nowhere and passed wherever any solution did: totals over different
    workloads cannot be compared. One with sanitizer findings keeps its figures and has no rank.
    """
    weights: dict[str, dict[str, int]] = defaultdict(dict)
    for workload in workloads:
        weights[workload.definition][workload.uuid] = weight(workload.calls)
    grouped: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        grouped[result.definition][result.solution].append(result)
    unsafe = {(check.definition, check.solution) for check in sanitizer if check.status == "findings"}
    ranking = []
    for definition, solutions in grouped.items():
        measured = {row.workload for rows in solutions.values() for row in rows if row.status is Status.PASSED}
        standings = [_standing(rows, weights[definition], measured, margin) for rows in solutions.values()]
        for standing in standings:
            standing.has_findings = (definition, standing.solution) in unsafe
        standings.sort(
            key=lambda s: (
                s.mean_latency_ms is None,
                s.has_findings,
                -(s.speedup or 0),
                s.mean_latency_ms or 0,
                not s.status.judges_solution,
            )
        )
        for place, standing in enumerate(standings, start=1):
            standing.rank = None if standing.mean_latency_ms is None or standing.has_findings else place
        if best := next((s for s in standings if s.rank and s.verdict == "faster"), None):
            best.recommended = True
        ranking += standings
    return ranking
