"""A run's report: which parts it has, and in what order."""

from kprof_pipeline.report.document import Document, Line, Part, Remarks
from kprof_pipeline.report.parts import answer, environment, findings, payoff, ranking, results, roofline, traffic
from kprof_pipeline.report.subjects import Subjects, subjects_of
from kprof_pipeline.report.text import clipped
from kprof_pipeline.schema.summary import Summary

_BRIEF_LINES = 6
_BRIEF_LENGTH = 400


def warnings_of(summary: Summary, subjects: Subjects) -> list[Line]:
    return [*environment.notices(summary), *roofline.flags(summary.roofline, subjects)]


def view_of(summary: Summary) -> Document:
    """The whole report, for HTML and Markdown."""
    subjects = subjects_of(summary)
    # Warnings follow the answer, where there is one.
    warnings = warnings_of(summary, subjects)
    before, after = ([], warnings) if summary.results else (warnings, [])
    parts = [
        Part("End to end", payoff.blocks(summary.end_to_end)),
        Part("What to use", [*answer.blocks(subjects), Remarks(after)]),
        Part("The gain", payoff.details(summary.end_to_end)),
        Part("Rankings", ranking.blocks(subjects)),
        Part("Calls and time", traffic.blocks(summary, subjects)),
        Part("Roofline", roofline.blocks(summary.roofline, subjects)),
        Part("Nsight Compute", findings.ncu_blocks(summary.ncu, subjects)),
        Part("Sanitizers", findings.sanitizer_blocks(summary.sanitizer, subjects)),
        Part("Failures", [Remarks(results.failures(subjects))]),
        Part("Skipped", [Remarks(results.skips(subjects))]),
        Part("Warnings", [Remarks(results.notes(subjects) + [Line(str(each), "warn") for each in summary.problems])]),
        Part("All results", [results.table(subjects)]),
        Part("Environment", environment.blocks(summary)),
    ]
    named = {*subjects, *(each.definition for each in (summary.coverage.operations if summary.coverage else []))}
    needless = "Definition" if len(named) == 1 and summary.results else ""
    return Document(
        "Kernel report", environment.subtitle(summary), environment.gates(summary) + before, parts, needless
    )


def few(lines: list[Line]) -> list[Line]:
    rest = [Line(f"and {len(lines) - _BRIEF_LINES:,} more in the report", "soft")] * (len(lines) > _BRIEF_LINES)
    return [Line(clipped(line.text, _BRIEF_LENGTH), line.tone) for line in lines[:_BRIEF_LINES]] + rest


def _brief_answers(subjects: Subjects) -> list[Part]:
    measured = [subject for subject in subjects.values() if subject.results]
    if len(measured) > answer.FEW:
        title = f"What to use, against {measured[0].the_baseline}"
        return [Part(title, [answer.table(subjects)])]
    return [
        Part(f"{each.name}: {ranking.weighting(each)}", [ranking.table(each), *answer.sentences(each)])
        for each in measured
    ]


def brief_of(summary: Summary) -> Document:
    """What fits a terminal. The command itself says which gates tripped."""
    subjects, coverage = subjects_of(summary), summary.coverage
    program = payoff.sentences(summary.end_to_end) + ([traffic.covered(coverage)] if coverage else [])
    asides = [Line(note, "soft") for note in [*summary.end_to_end.notes, *(coverage.notes if coverage else [])]]
    remarks = [
        results.failures(subjects),
        findings.faults(summary.sanitizer),
        findings.ncu_headlines(summary.ncu) + findings.ncu_gaps(summary.ncu),
        [findings.tally(summary.sanitizer)] if summary.sanitizer else [],
        results.notes(subjects),
        results.skips(subjects),
    ]
    parts = [
        Part("End to end", [*program, Remarks(few(asides))]),
        *_brief_answers(subjects),
        Part("", [Remarks([line for lines in remarks for line in few(lines)])]),
    ]
    return Document("", "", warnings_of(summary, subjects), parts)
