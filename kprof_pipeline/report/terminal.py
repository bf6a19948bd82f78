"""The ranked tables in the terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from kprof_pipeline.report.text import printable
from kprof_pipeline.report.view import Table, View


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        drawn.add_column(column, justify="right" if index in table.numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(
            *(Text(printable(cell)) for cell in row), style="bold" if row[0] == "1" else "" if row[0] else "dim"
        )
    return drawn


def show(view: View, report: Path) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 200

    def line(text: str = "", style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    for section in view.sections:
        line()
        line(f"{section.definition}: {section.weighting}", "bold")
        console.print(_table(section.ranking))
        line(section.answer)
        for remark in section.remarks:
            line(f"- {remark.text}", "dim")
    line()
    for notice in view.notices:
        line(notice, "yellow")
    line(f"Report: {report}")
