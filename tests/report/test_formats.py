import csv
import io
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report.made_up import MACHINE, model_summary

from kprof_pipeline.analysis.ranking import rank
from kprof_pipeline.report import csv as csv_report
from kprof_pipeline.report import html, markdown, terminal
from kprof_pipeline.report.text import duration
from kprof_pipeline.report.view import brief_of, view_of
from kprof_pipeline.schema.config import BenchConfig
from kprof_pipeline.schema.results import BenchRecord, Problem
from kprof_pipeline.schema.summary import Result, Summary, WorkloadRow

MARKUP = st.text("<>&\"'`*_[]()|#!~=+-@\\:/.1 \nab", min_size=1, max_size=30).map(lambda text: text + "z")


def summary_with(text, speedup=2.0, verdict="faster"):
    workloads = [WorkloadRow(definition=text, uuid=text, axes={text: 1}, calls=3)]
    common = {"definition": text, "workload": text}
    times = {"latency_ms": 1, "baseline_latency_ms": speedup, "speedup": speedup, "verdict": verdict}
    results = [
        Result(**common, solution=text, status="PASSED", notes=[text], **times),
        Result(**common, solution=f"{text}2", status="COMPILE_ERROR", reason=text, log=text),
    ]
    return Summary(
        command=text,
        machine=MACHINE,
        bench=BenchRecord(machine=MACHINE, config=BenchConfig()),
        problems=[Problem(file=text, message=text)],
        workloads=workloads,
        results=results,
        ranking=rank(workloads, results),
    )


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes))

    def handle_data(self, data):
        self.text += data


RENDERERS = {
    "html": html.render,
    "markdown": lambda view: MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render(view)),
}


@pytest.mark.parametrize("kind", RENDERERS)
@settings(max_examples=25)
@given(text=MARKUP)
@example(text="1. a")
@example(text="<script>alert(1)</script> [a](b) | ![i](j) &amp;")
def test_users_text_stays_text_in_pages(kind, text):
    plain, page = (Page(RENDERERS[kind](view_of(summary_with(each)))) for each in ("plain", text))
    assert page.tags == plain.tags
    assert " ".join(text.split()) in " ".join(page.text.split())


@given(text=MARKUP)
@settings(max_examples=5)
def test_users_text_stays_text_in_every_part_of_the_markdown(text):
    plain, page = (Page(RENDERERS["markdown"](view_of(model_summary(each, 4)))) for each in ("plain", text))
    assert page.tags == plain.tags


def test_markdown_fits_a_comment_and_says_what_it_left_out():
    page = markdown.render(view_of(model_summary("<é>" * 150, definitions=120)))
    assert len(page.encode()) < 65_536 and "report.html has them all" in page
    assert "## What to use" in page and page.endswith("    kprof rerun runs/a\n")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1"])
def test_no_csv_cell_is_a_formula(text):
    first, second = csv.DictReader(io.StringIO(csv_report.render(summary_with(text))))
    assert first["solution"] == first["definition"] == second["reason"] == f"'{text}"
    assert (first["calls"], first["speedup"], second["speedup"]) == ("3", "2.0", "")


def test_the_terminal_shows_escapes_and_markup_as_text(capsys):
    terminal.show(brief_of(summary_with("\x1b[2J[bold]x")), Path("report.html"))
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and "\\x1b[2J[bold]x" in shown


@pytest.mark.parametrize(
    ("ms", "shown"),
    [(0.002346, "2.35 µs"), (0.09996, "100 µs"), (0.9996, "1.00 ms"), (61_000, "61.0 s"), (-2.5, "-2.50 ms")],
)
def test_durations_have_three_digits(ms, shown):
    assert duration(ms) == shown
