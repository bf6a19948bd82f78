"""Ranking the solutions of each definition over its workloads."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from kprof_pipeline.analysis.traffic import weight
from kprof_pipeline.schema.summary import Result, Standing, WorkloadRow
from kprof_pipeline.schema.trace import Status


def _standing(rows: Sequence[Result], weights: dict[str, int], measured: set[str]) -> Standing:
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
        standing.geomean_speedup = statistics.geometric_mean([row.speedup or 0 for row in passed])
    return standing


def rank(workloads: Sequence[WorkloadRow], results: Sequence[Result]) -> list[Standing]:
    """Each definition's solutions, best first, by the time that they would take over all the calls.

    A solution has a rank only if it failed nowhere and passed wherever any solution did: totals over different
    workloads cannot be compared.
    """
    weights: dict[str, dict[str, int]] = defaultdict(dict)
    for workload in workloads:
        weights[workload.definition][workload.uuid] = weight(workload.calls)
    grouped: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        grouped[result.definition][result.solution].append(result)
    ranking = []
    for definition, solutions in grouped.items():
        measured = {row.workload for rows in solutions.values() for row in rows if row.status is Status.PASSED}
        standings = [_standing(rows, weights[definition], measured) for rows in solutions.values()]
        standings.sort(
            key=lambda s: (
                s.mean_latency_ms is None,
                -(s.speedup or 0),
                s.mean_latency_ms or 0,
                not s.status.judges_solution,
            )
        )
        for place, standing in enumerate(standings, start=1):
            standing.rank = None if standing.mean_latency_ms is None else place
        ranking += standings
    return ranking
