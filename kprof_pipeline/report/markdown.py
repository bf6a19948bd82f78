"""report.md: the answers and rankings, short enough to paste into a review."""

import re

from kprof_pipeline.report.text import printable
from kprof_pipeline.report.view import Table, View

_MOST_ROWS = 100


def _text(text: str) -> str:
    """Text that stays text: no markup, table cell, link or mention can start in it."""
    flat = " ".join(printable(text).split())
    flat = flat.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "&#64;")
    # An underscore inside a word starts nothing, and names are full of them.
    return re.sub(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])|(?<!&)#|^[-+=]|(?<=\d)[.)](?= )|:(?=//)", r"\\\g<0>", flat)


def _table(table: Table) -> list[str]:
    rule = ["---:" if index in table.numeric else "---" for index in range(len(table.columns))]
    rows = [table.columns, rule, *([_text(cell) for cell in row] for row in table.rows[:_MOST_ROWS])]
    more = ["", f"The first {_MOST_ROWS} of {len(table.rows):,} rows. report.html has them all."]
    return [*(f"| {' | '.join(row)} |" for row in rows), *(more if len(table.rows) > _MOST_ROWS else []), ""]


def render(view: View) -> str:
    lines = ["# Kernel report", ""]
    for notice in view.notices:
        lines += [_text(notice), ""]
    for section in view.sections:
        lines += [f"## {_text(section.definition)}", "", _text(section.answer), "", f"{section.weighting}.", ""]
        lines += _table(section.ranking)
        lines += [*(f"- {_text(remark.text)}" for remark in section.remarks), ""]
        lines += ["<details><summary>By workload</summary>", "", *_table(section.results), "</details>", ""]
    if not view.sections:
        lines += ["## Workloads", "", *_table(view.workloads)]
    lines += ["## Environment", "", *(f"- {name}: {_text(value)}" for name, value in view.environment), ""]
    return "\n".join(
        [*lines, "To repeat this run:", "", *(f"    {line}" for line in printable(view.command).splitlines()), ""]
    )
