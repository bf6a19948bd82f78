"""A document in the terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from kprof_pipeline.report.document import Document, Line, Remarks, Table, Tone
from kprof_pipeline.report.text import printable

_STYLES: dict[Tone, str] = {"": "", "good": "green", "bad": "red", "warn": "yellow", "soft": "dim"}
_PIPE_WIDTH = 200


def _table(console: Console, table: Table) -> None:
    """Prose follows the table as a list, so that the figures stay on one line for each row."""
    kept = [at for at in range(len(table.columns)) if not any(row[at].prose for row in table.rows)]
    drawn, numeric = (
        RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True),
        table.numeric,
    )
    for at in kept:
        drawn.add_column(
            Text(printable(table.columns[at])), justify="right" if numeric[at] else "left", overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*(Text(printable(row[at].text), _STYLES[row[at].tone]) for at in kept))
    console.print(drawn)
    for row in table.rows:
        for cell in (cell for cell in row if cell.prose and cell.text):
            _line(console, f"- {row[0].text}: {cell.text}", _STYLES[cell.tone])


def _line(console: Console, text: str = "", style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def show(document: Document, report: Path | None = None) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    for part in document.parts:
        _line(console)
        if part.title:
            _line(console, part.title, "bold")
        for block in part.blocks:
            match block:
                case Table():
                    _table(console, block)
                case Line():
                    _line(console, block.text, _STYLES[block.tone])
                case Remarks():
                    for line in block.lines:
                        _line(console, f"- {line.text}", _STYLES[line.tone])
    _line(console)
    for notice in document.notices:
        _line(console, notice.text, _STYLES[notice.tone])
    if report:
        _line(console, f"Report: {report}")
