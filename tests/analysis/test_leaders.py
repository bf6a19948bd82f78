from hypothesis import given
from hypothesis import strategies as st
from support import unary, workload_line

from kprof_pipeline.analysis.leaders import heaviest_and_smallest, leading
from kprof_pipeline.analysis.ranking import rank
from kprof_pipeline.schema import Trace
from kprof_pipeline.schema.findings import SanitizerResult
from kprof_pipeline.schema.summary import Result, WorkloadRow

WORKLOADS = [WorkloadRow(definition="op", uuid=uuid, axes={}, calls=1) for uuid in "ab"]


def leaders(latencies, count, unsafe=()):
    results = [
        Result(definition="op", solution=name, workload=uuid, status="PASSED" if ms else "TIMEOUT", latency_ms=ms)
        for name, row in latencies.items()
        for uuid, ms in zip("ab", row, strict=True)
    ]
    checks = [SanitizerResult(definition="op", solution=name, type="memcheck", status="findings") for name in unsafe]
    return leading(rank(WORKLOADS, results, checks), results, count)


def test_the_fastest_on_one_workload_leads_too_unless_it_failed_on_another():
    latencies = {"best": (5, 5), "second": (6, 6), "narrow": (2, 50), "broken": (1, None)}
    assert leaders(latencies, 1) == ["best", "narrow"]
    assert leaders(latencies, 2) == ["best", "second", "narrow"]
    assert leaders(latencies, 1, unsafe=["best", "narrow"]) == ["second"]


@given(st.dictionaries(st.integers(0, 50), st.integers(1, 100), min_size=1), st.integers(1, 10))
def test_the_heaviest_workload_is_always_checked_and_the_smallest_if_there_is_room(calls, count):
    traces = [Trace.model_validate(workload_line(rows, "op", calls=number)) for rows, number in calls.items()]
    chosen = [workload.axes["rows"] for workload in heaviest_and_smallest(unary(), traces, count)]
    assert len(set(chosen)) == len(chosen) == min(count, len(calls))
    assert chosen[0] * calls[chosen[0]] == max(rows * number for rows, number in calls.items())
    assert count == 1 or min(calls) in chosen
