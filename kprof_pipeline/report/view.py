"""The summary as sentences and tables of plain text, which the terminal, Markdown and HTML all show."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kprof_pipeline.report.text import counted, duration, figure
from kprof_pipeline.schema.results import OperatorProfile
from kprof_pipeline.schema.summary import Result, Standing, Summary, WorkloadRow
from kprof_pipeline.schema.trace import Status, describe_axes

_TOP_OPERATORS = 4


@dataclass
class Table:
    columns: list[str]
    numeric: set[int]
    rows: list[list[str]] = field(default_factory=list)


@dataclass
class Remark:
    """A failure, a skip or a warning."""

    text: str
    log: str = ""


@dataclass
class Profile:
    solution: str
    workload: str
    operators: str
    trace: str | None


@dataclass
class Section:
    definition: str
    answer: str
    weighting: str
    ranking: Table
    results: Table
    remarks: list[Remark]
    profiles: list[Profile]


@dataclass
class View:
    sections: list[Section]
    workloads: Table
    notices: list[str]
    problems: list[str]
    environment: list[tuple[str, str]]
    command: str


def _leads(first: Standing, second: Standing, results: Sequence[Result]) -> bool:
    """Whether the first's interval lies wholly above the second's on any workload."""
    highs = {r.workload: r.speedup_ci[1] for r in results if r.solution == second.solution and r.speedup_ci}
    own = (result for result in results if result.solution == first.solution and result.workload in highs)
    return any(result.speedup_ci and result.speedup_ci[0] > highs[result.workload] for result in own)


def _answer(standings: Sequence[Standing], results: Sequence[Result], baseline: str) -> str:
    best = standings[0]
    if best.rank is None:
        judged = any(result.status.judges_solution for result in results)
        return "No solution passed on every workload." if judged else "Nothing could be measured."
    if best.speedup is None or best.solution == baseline:
        return f"{best.solution} ranks first."
    verdicts = Counter(result.verdict for result in results if result.solution == best.solution and result.verdict)
    tally = ", ".join(f"{verdict} on {count:,}" for verdict, count in verdicts.most_common())
    speed = f"{figure(best.speedup)} times the speed of {'the ' if baseline == 'reference' else ''}{baseline}"
    if verdicts["faster"] and best.speedup > 1:
        if len(standings) > 1 and standings[1].rank and not _leads(best, standings[1], results):
            close = f"{standings[1].solution} is too close to tell apart"
            return f"{best.solution} ranks first: {speed} (by workload: {tally}). {close}."
        return f"{best.solution} is the fastest: {speed} (by workload: {tally})."
    return f"No solution is shown to be faster overall. The best, {best.solution}, has {speed} (by workload: {tally})."


def _ranking(standings: Sequence[Standing]) -> Table:
    table = Table(["Rank", "Solution", "Status", "Passed", "Mean time", "Speed-up", "Geomean"], {0, 3, 4, 5, 6})
    for each in standings:
        speedups = [figure(each.speedup, "x"), figure(each.geomean_speedup, "x")]
        passed = f"{each.passed}/{each.workloads}"
        table.rows.append(
            [str(each.rank or ""), each.solution, each.status, passed, duration(each.mean_latency_ms), *speedups]
        )
    return table


def _results(results: Sequence[Result], workloads: dict[str, WorkloadRow]) -> Table:
    columns = [
        "Workload",
        "Calls",
        "Solution",
        "Status",
        "Time",
        "Baseline",
        "Speed-up",
        "95% interval",
        "Verdict",
        "GB/s",
    ]
    table = Table(columns, {1, 4, 5, 6, 7, 9})
    for each in results:
        if each.status is not Status.SKIPPED:
            workload = workloads[each.workload]
            table.rows.append(
                [
                    *(describe_axes(workload.axes), _calls(workload), each.solution, each.status),
                    *(duration(each.latency_ms), duration(each.baseline_latency_ms), figure(each.speedup, "x")),
                    " to ".join(map(figure, each.speedup_ci or ())),
                    *(each.verdict or "", figure(each.bandwidth_gb_per_s)),
                ]
            )
    return table


def _calls(workload: WorkloadRow) -> str:
    return "" if workload.calls is None else f"{workload.calls:,}"


def _remarks(results: Sequence[Result], workloads: dict[str, WorkloadRow]) -> list[Remark]:
    """One for each solution and status or note, with the first case as the example."""
    groups: dict[tuple[bool, str, str, str], list[Result]] = defaultdict(list)
    for result in results:
        minor = not result.status.judges_solution or result.status is Status.PASSED
        # The causes of a skip differ from their first words on.
        cause = (result.reason or "")[:12] if minor else ""
        for kind in result.notes if result.status is Status.PASSED else [result.status]:
            groups[minor, result.solution, kind, cause].append(result)
    remarks = []
    for (_, solution, kind, _), group in sorted(groups.items(), key=lambda item: item[0][0]):
        first, where = group[0], counted(len(group), "workload")
        if first.status is Status.PASSED:
            remarks.append(Remark(f"{solution}, on {where}: {kind}"))
            continue
        if len(group) < len(workloads) or len({result.reason for result in group}) > 1:
            where += f", such as {describe_axes(workloads[first.workload].axes)}"
        remarks.append(Remark(f"{solution}: {kind} on {where}: {first.reason}", first.log))
    return remarks


def _profile(profile: OperatorProfile, workloads: dict[str, WorkloadRow]) -> Profile:
    total_us = sum(operator.self_us for operator in profile.operators) or 1
    shares = [f"{operator.name} {operator.self_us / total_us:.0%}" for operator in profile.operators[:_TOP_OPERATORS]]
    operators = f"not profiled: {profile.error}" if profile.error else ", ".join(shares)
    return Profile(profile.solution, describe_axes(workloads[profile.workload].axes), operators, profile.trace)


def _section(summary: Summary, name: str, results: list[Result], workloads: dict[str, WorkloadRow]) -> Section:
    assert summary.bench
    standings = [standing for standing in summary.ranking if standing.definition == name]
    counts = [workload.calls for workload in workloads.values() if workload.calls is not None]
    weighting = f"weighted by their {counted(sum(counts), 'call')}" if any(counts) else "each counted as one call"
    return Section(
        definition=name,
        answer=_answer(standings, results, summary.bench.config.baseline),
        weighting=f"{counted(len(workloads), 'workload')}, {weighting}",
        ranking=_ranking(standings),
        results=_results(results, workloads),
        remarks=_remarks(results, workloads),
        profiles=[_profile(profile, workloads) for profile in summary.profiles if profile.definition == name],
    )


def _notices(summary: Summary) -> list[str]:
    notices = []
    if not summary.results:
        why = "there is no workload with a solution" if summary.bench else "the bench stage did not run"
        notices.append(f"Nothing was measured: {why}. The run holds {counted(len(summary.workloads), 'workload')}.")
    if summary.bench and (names := summary.bench.unmeasured):
        listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
        notices.append(f"{counted(len(names), 'definition')} had no solution to measure: {listed}")
    if summary.problems:
        notices.append(f"Left out of the trace set, or renamed: {counted(len(summary.problems), 'record')}.")
    return notices + [f"Not as in the first run: {difference}" for difference in summary.differences]


def _environment(summary: Summary) -> list[tuple[str, str]]:
    machine = summary.machine
    facts = [("Device", f"{machine.device}: {machine.hardware}, {counted(machine.cores, 'CPU core')}")]
    if summary.dedup:
        facts.append(
            ("Dedup", f"{summary.dedup.policy} kept {summary.dedup.kept:,} of {summary.dedup.traced:,} workloads")
        )
    if summary.bench:
        terms = summary.bench.config
        facts.append(("Timing", f"{terms.backend} timer, {terms.cache} cache, {counted(terms.threads or 0, 'thread')}"))
        facts.append(("Baseline", f"{terms.baseline}, with a margin of {terms.margin * 100:g}%"))
    return [*facts, ("Versions", ", ".join(f"{name} {version}" for name, version in machine.versions.items()))]


def view_of(summary: Summary) -> View:
    workloads: dict[str, dict[str, WorkloadRow]] = defaultdict(dict)
    for workload in summary.workloads:
        workloads[workload.definition][workload.uuid] = workload
    results: dict[str, list[Result]] = defaultdict(list)
    for result in summary.results:
        results[result.definition].append(result)
    rows = [[workload.definition, describe_axes(workload.axes), _calls(workload)] for workload in summary.workloads]
    return View(
        sections=[_section(summary, name, own, workloads[name]) for name, own in results.items()],
        workloads=Table(["Definition", "Workload", "Calls"], {2}, rows),
        notices=_notices(summary),
        problems=[str(problem) for problem in summary.problems],
        environment=_environment(summary),
        command=summary.command,
    )
