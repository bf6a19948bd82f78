"""report.html: one file that needs no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from kprof_pipeline.report.text import printable
from kprof_pipeline.report.view import View


def render(view: View) -> str:
    environment = Environment(
        loader=PackageLoader("kprof_pipeline.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template("report.html.j2").render(view=view))
