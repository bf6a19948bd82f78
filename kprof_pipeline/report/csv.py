"""results.csv: one row for each solution on each workload."""

import csv
import io
import json
import re

from kprof_pipeline.report.text import printable
from kprof_pipeline.schema.summary import Summary

COLUMNS = (
    "definition",
    "solution",
    "workload",
    "axes",
    "calls",
    "status",
    "latency_ms",
    "baseline_latency_ms",
    "speedup",
    "speedup_low",
    "speedup_high",
    "verdict",
    "bandwidth_gb_per_s",
    "timer",
    "reason",
)


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    return ("'" if re.match(r"\s*[=+\-@]|[\t\n]", value) else "") + printable(value)


def render(summary: Summary) -> str:
    workloads = {(workload.definition, workload.uuid): workload for workload in summary.workloads}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for result in summary.results:
        workload = workloads[result.definition, result.workload]
        low, high = result.speedup_ci or (None, None)
        extra = {"axes": json.dumps(workload.axes), "calls": workload.calls, "speedup_low": low, "speedup_high": high}
        values = dict(result) | extra
        writer.writerow(_cell(values[column]) for column in COLUMNS)
    return text.getvalue()
