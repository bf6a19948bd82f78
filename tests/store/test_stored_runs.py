"""Runs that earlier releases stored open whole. The folders beside this file are real runs, and are never edited."""

import json
from pathlib import Path

import pytest

from kprof_pipeline import load_trace_set

STORED = sorted(Path(__file__).parent.glob("format_*"))


@pytest.mark.parametrize("run", STORED, ids=lambda run: run.name)
def test_a_stored_run_gives_its_results_again(kprof, run):
    before = json.loads((run / "summary.json").read_text())
    after = kprof(f"from_run={run}", "stages=[report]").read("summary.json")
    for key in ("workloads", "results", "ranking", "profiles"):
        for old, new in zip(before[key], after[key], strict=True):
            for name, value in old.items():
                assert new[name] == (
                    pytest.approx(value) if name == "speedup_ci" or isinstance(value, float) else value
                )
    dataset = load_trace_set(run / "dataset")
    assert (dataset.problems, len(dataset.solutions["norm"]), len(dataset.traces["norm"])) == ([], 2, 2)


@pytest.mark.parametrize("run", STORED, ids=lambda run: run.name)
def test_a_stored_run_can_be_repeated(kprof, run):
    outcome = kprof("rerun", run, "stages=[trace,dedup,bench,report]")
    assert outcome.statuses == {("own", "PASSED"), ("wrong", "INCORRECT_NUMERICAL")}
