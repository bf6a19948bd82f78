"""Figures and words as the cells of a table."""

from dataclasses import replace

from kprof_pipeline.report.document import Cell, Table, Tone
from kprof_pipeline.report.text import duration, figure, percent, span

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("PASSED", "faster", "clean", "done", "agree"), "good"),
    **dict.fromkeys(("SKIPPED", "skipped", "same", "unsure"), "soft"),
    **dict.fromkeys(("error", "unfinished", "not started"), "warn"),
}


def judged(word: str | None) -> Cell:
    """A status or a verdict, in its colour."""
    return Cell(str(word), tone=_TONES.get(word, "bad")) if word else Cell()


def count(value: int | None) -> Cell:
    return Cell() if value is None else Cell(f"{value:,}", value)


def number(value: float | None, unit: str = "") -> Cell:
    return Cell(figure(value, unit), value)


def time(milliseconds: float | None) -> Cell:
    return Cell(duration(milliseconds), milliseconds)


def interval(ends: tuple[float, float] | None) -> Cell:
    return Cell(span(ends), ends[0], "soft") if ends else Cell()


def share(value: float | None) -> Cell:
    return Cell() if value is None else Cell(percent(value), value, bar=min(max(value, 0), 1))


def prose(text: str | None, tone: Tone = "") -> Cell:
    return Cell(text or "", tone=tone, prose=True)


def stacked(keys: list[str], tables: list[tuple[list[str], Table]]) -> Table:
    """Tables of one kind as one, with a column in front for each key that tells them apart."""
    if not tables:
        return Table([])
    rows = [[*map(Cell, values), *row] for values, table in tables for row in table.rows]
    return replace(tables[0][1], columns=[*keys, *tables[0][1].columns], rows=rows)
