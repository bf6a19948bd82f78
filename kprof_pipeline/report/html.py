"""report.html: one file that needs no network."""

import base64
import hashlib
import itertools
from html import escape
from importlib import resources
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from kprof_pipeline.report import charts
from kprof_pipeline.report.document import Cell, Document, shown
from kprof_pipeline.report.text import printable

PAGE_ROWS = 20
"""How many rows a table shows at first."""


def _cell(cell: Cell) -> str:
    """Written here, since the template would take seconds over a hundred thousand of them."""
    text = escape(cell.text)
    if cell.link:
        text = f'<a href="./{quote(cell.link, errors="replace")}">{text}</a>'
    if cell.bar is not None:
        text += f'<i style="--bar:{cell.bar:.0%}"></i>'
    classes = " ".join(filter(None, [cell.tone, "prose" * cell.prose, "n" * (cell.value is not None)]))
    value = "" if cell.value is None else f' data-v="{cell.value:.7g}"'
    return f'<td class="{classes}"{value}>{text}</td>' if classes else f"<td>{text}</td>"


def render(document: Document) -> str:
    environment = Environment(
        loader=PackageLoader("kprof_pipeline.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    numbers = itertools.count()
    environment.filters.update(
        kind=lambda block: type(block).__name__,
        shown=shown,
        cells=lambda row: "".join(map(_cell, row)),
        draw=lambda chart: charts.draw(chart, next(numbers)),
    )
    folder = resources.files("kprof_pipeline.report") / "page"
    style, script = ((folder / name).read_text("utf-8") for name in ("report.css", "report.js"))
    # The page's policy lets this one script run and no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = environment.get_template("report.html.j2")
    return printable(template.render(document=document, style=style, script=script, digest=digest, page_rows=PAGE_ROWS))
