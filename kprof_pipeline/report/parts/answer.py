"""For each definition: the kernel to use, by how much it wins, and where another does."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from kprof_pipeline.report import cells
from kprof_pipeline.report.document import Block, Card, Cell, Line, Table, Tile, Tiles, Tone
from kprof_pipeline.report.subjects import Subject, Subjects
from kprof_pipeline.report.text import duration, figure, percent, some, span
from kprof_pipeline.schema.summary import Result, Standing
from kprof_pipeline.schema.trace import Status

FEW = 3
"""Up to this many definitions get their answers in sentences, and more in a table."""


@dataclass(frozen=True)
class Answer:
    choice: str
    sentence: str
    winner: Standing | None = None
    caveat: str = ""
    """What the sentence says beyond the choice and its figures, in short."""
    tone: Tone = "soft"


def _leads(first: Standing, second: Standing, results: list[Result]) -> bool:
    """Whether the first's interval lies wholly above the second's on any workload."""
    highs = {r.workload: r.speedup_ci[1] for r in results if r.solution == second.solution and r.speedup_ci}
    own = (result for result in results if result.solution == first.solution and result.workload in highs)
    return any(result.speedup_ci and result.speedup_ci[0] > highs[result.workload] for result in own)


def _speed(standing: Standing, subject: Subject) -> str:
    verdicts = Counter(r.verdict for r in subject.results if r.solution == standing.solution and r.verdict)
    tally = ", ".join(f"{verdict} on {count:,}" for verdict, count in verdicts.most_common())
    reach = f"95% interval {span(standing.speedup_ci)}; " if standing.speedup_ci else ""
    return f"{figure(standing.speedup)} times the speed of {subject.the_baseline} ({reach}by workload: {tally})"


def _winner(winner: Standing, subject: Subject) -> Answer:
    rivals = (
        each for each in subject.standings if each.rank and each.solution not in (winner.solution, subject.baseline)
    )
    rival, speed = next(rivals, None), _speed(winner, subject)
    if rival and not _leads(winner, rival, subject.results):
        close = f"{rival.solution} is too close to tell apart"
        return Answer(winner.solution, f"Use {winner.solution}: {speed}. {close}.", winner, close, "good")
    # One that is unsafe, or too noisy for a verdict, may have the better figure.
    is_fastest = all((each.speedup or 0) <= (winner.speedup or 0) for each in subject.standings)
    claim = f"{winner.solution} is the fastest" if is_fastest else f"Use {winner.solution}"
    return Answer(winner.solution, f"{claim}: {speed}.", winner, tone="good")


def _choose(subject: Subject) -> Answer:
    if winner := next((each for each in subject.standings if each.recommended), None):
        return _winner(winner, subject)
    if not any(result.status.judges_solution for result in subject.results):
        return Answer("none", "Nothing could be measured.", caveat="nothing could be measured")
    ranked = [each for each in subject.standings if each.rank]
    best = next((each for each in ranked if each.solution != subject.baseline), None)
    if best and best.speedup is None:
        why = f"{subject.baseline} was not timed on every workload"
        return Answer("none", f"{best.solution} ranks first, but has no speed-up: {why}.", caveat=why, tone="warn")
    can_keep = subject.baseline == "reference" or any(each.solution == subject.baseline for each in ranked)
    choice, advice = (f"keep {subject.the_baseline}", f" Keep {subject.the_baseline}.") if can_keep else ("none", "")
    if best:
        sentence = f"No solution is shown to be faster overall. The best, {best.solution}, has {_speed(best, subject)}."
        return Answer(choice, sentence + advice, caveat=f"{best.solution}: {figure(best.speedup, 'x')}, {best.verdict}")
    others = [each for each in subject.standings if each.solution != subject.baseline]
    if can_keep and not any(each.status.judges_solution for each in others):
        return Answer(choice, f"No other solution ran.{advice}", caveat="no other solution ran")
    clean = " and came clean from the sanitizers" if any(each.has_findings for each in subject.standings) else ""
    caveat = "" if clean else "no solution passed on every workload"
    return Answer(choice, f"No solution passed on every workload{clean}.{advice}", caveat=caveat, tone="bad")


def answer_of(subject: Subject) -> Answer:
    answer = _choose(subject)
    if not (unsafe := some([each.solution for each in subject.standings if each.has_findings])):
        return answer
    barred = f"Sanitizer findings rule out {unsafe}"
    caveat = "; ".join(filter(None, [answer.caveat, barred]))
    return Answer(answer.choice, f"{answer.sentence} {barred}.", answer.winner, caveat, answer.tone)


def exceptions(subject: Subject, winner: Standing | None) -> list[str]:
    """Where another solution, or the baseline, is clearly faster than the choice. None of them failed anywhere."""
    sound = {
        each.solution
        for each in subject.standings
        if not each.has_findings and (each.status is Status.PASSED or not each.status.judges_solution)
    }
    by_workload: dict[str, list[Result]] = defaultdict(list)
    for result in subject.results:
        if result.solution in sound and result.speedup_ci:
            by_workload[result.workload].append(result)
    wins: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for uuid, results in by_workload.items():
        own = next((result for result in results if winner and result.solution == winner.solution), None)
        speed, reach = (own.speedup or 1, own.speedup_ci[1]) if own and own.speedup_ci else (1, 1)
        ahead = [r for r in results if r.verdict == "faster" and r.speedup_ci and r.speedup_ci[0] > reach]
        if best := max(ahead, key=lambda result: result.speedup or 0, default=None):
            wins[best.solution].append(((best.speedup or 1) / speed, uuid))
        elif own and own.verdict == "slower":
            wins[subject.the_baseline].append((1 / speed, uuid))
    return [
        f"{name} wins at "
        + some([f"{subject.shape(uuid)} (by {figure(lead, 'x')})" for lead, uuid in sorted(won, reverse=True)], 2)
        for name, won in wins.items()
    ]


def table(subjects: Subjects) -> Table:
    answers = Table(
        [
            "Definition",
            "Use",
            "Mean time",
            "Speed-up",
            "95% interval",
            "Of the gain",
            "Of the limit",
            "Bound by",
            "Note",
        ]
    )
    answers.spare = ["Mean time", "Note", "Bound by", "Of the limit", "Of the gain"]
    for subject in subjects.values():
        if subject.results:
            answer, point = answer_of(subject), subject.leading_point()
            winner, notes = answer.winner, [answer.caveat, *exceptions(subject, answer.winner)]
            answers.add(
                subject.name,
                Cell(answer.choice, tone=answer.tone),
                cells.time(winner.mean_latency_ms if winner else None),
                cells.number(winner.speedup if winner else None, "x"),
                cells.interval(winner.speedup_ci if winner else None),
                cells.share(subject.share_of_gain),
                *((cells.share(point.share), point.bound) if point else ("", "")),
                cells.prose("; ".join(filter(None, notes)), "soft"),
            )
    return answers


def sentences(subject: Subject) -> list[Block]:
    answer = answer_of(subject)
    texts = [answer.sentence, *(f"But {text}." for text in exceptions(subject, answer.winner))]
    if subject.share_of_gain is not None:
        texts.append(f"This operation gives {percent(subject.share_of_gain)} of the program's predicted gain.")
    if point := subject.leading_point():
        where = f"At {subject.shape(point.workload)}, which takes most time,"
        texts.append(f"{where} {point.solution} reaches {percent(point.share)} of the limit, bound by {point.bound}.")
    return [*map(Line, texts)]


def _card(subject: Subject) -> Card:
    answer = answer_of(subject)
    tiles = [Tile("Use", answer.choice, tone=answer.tone)]
    if winner := answer.winner:
        baseline_ms = (winner.mean_latency_ms or 0) * (winner.speedup or 0)
        tiles += [
            Tile("Speed-up over all calls", figure(winner.speedup, "x"), f"95% interval {span(winner.speedup_ci)}"),
            Tile(
                "Mean time", duration(winner.mean_latency_ms), f"{subject.the_baseline} takes {duration(baseline_ms)}"
            ),
        ]
    if point := subject.leading_point():
        tiles.append(Tile("Of the machine's limit", percent(point.share), f"bound by {point.bound}"))
    return Card(subject.name, [Tiles(tiles), *sentences(subject)])


def blocks(subjects: Subjects) -> list[Block]:
    measured = [subject for subject in subjects.values() if subject.results]
    if len(measured) <= FEW:
        return [_card(subject) for subject in measured]
    key = f"Each speed-up is over {measured[0].the_baseline}, weighted by calls."
    if any(subject.roofline for subject in measured):
        key += " The limit is the machine's roofline, for the workload that takes most of the time."
    return [Line(key, "soft"), table(subjects)]
