import gzip
import json
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kprof_pipeline import profiler
from kprof_pipeline.profiler import TraceEvent
from kprof_pipeline.profiler.events import in_order
from kprof_pipeline.profiler.summary import summarize
from kprof_pipeline.schema.errors import InputError


def span(name, ts, dur, cat="general", tid=1):
    return {"name": name, "cat": cat, "ph": "X", "ts": ts, "dur": dur, "pid": 1, "tid": tid}


@pytest.fixture
def analyze(tmp_path):
    def run(content):
        (tmp_path / "t.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return profiler.analyze_trace(tmp_path / "t.json")

    return run


def ops(summary):
    return [(op.name, op.count, op.self_us, op.total_us) for op in summary.top_ops]


def test_nested_and_recursive_spans_count_once(analyze):
    summary = analyze([span("f", 0, 100), span("f", 10, 80), span("g", 20, 60), span("same", 20, 60)])
    assert (summary.total_us, ops(summary)) == (100, [("same", 1, 60, 60), ("f", 2, 40, 100), ("g", 1, 0, 60)])


SPANS = st.tuples(
    st.sampled_from(["compute", "transfer", "host"]), st.integers(-9, 30), st.integers(0, 20), st.integers(0, 2)
)


@given(st.lists(SPANS, min_size=1, max_size=12))
def test_the_summary_agrees_with_counting_each_microsecond(spans):
    events = [TraceEvent(kind, kind, "X", 1000 * ts, 1000 * dur, (1, tid, "", "")) for kind, ts, dur, tid in spans]
    events.sort(key=in_order)
    own, kinds = Counter(), Counter()
    for now in range(events[0].start_ns, max(each.start_ns + each.dur_ns for each in events), 1000):
        innermost = {each.tid: each.name for each in events if each.start_ns <= now < each.start_ns + each.dur_ns}
        own.update(innermost.values())
        kinds.update(set(innermost.values()) - {"host"} or ["host" if innermost else "idle"])
    summary = summarize(events, {})
    assert Counter({op.name: op.self_us for op in summary.top_ops}) == own
    assert Counter(summary.time_us) == kinds


@pytest.mark.parametrize(
    ("kind", "share", "spans"),
    [
        ("compute", 0.9, [span("wait", 0, 100), span("gemm", 10, 90, "kernel", 7)]),
        ("transfer", 0.6, [span("up", 40, 60, "gpu_memcpy", 9), *(span("k", 0, 40, "kernel", s) for s in (1, 2, 3))]),
        ("communication", 0.8, [span("ncclDevKernel_AllReduce", 0, 80, "kernel"), span("k", 80, 20, "kernel")]),
        ("host", 0.9, [span("aten::add", 0, 100, "cpu_op"), span("add", 50, 10, "kernel", 7)]),
        ("compute", 1.0, [span("aten::add", 0, 100, "cpu_op"), span("PyTorch Profiler (0)", -900, 2000, "Trace", "x")]),
        ("idle", 0.8, [span("ProfilerStep#1", 0, 100, "user_annotation"), span("k", 0, 20, "kernel", 7)]),
        ("idle", 0.0, []),
    ],
)
def test_the_limit_is_named_with_its_share(analyze, kind, share, spans):
    report = analyze({"traceEvents": spans}).bottleneck
    assert (report.kind, report.share) == (kind, share)
    assert (f"({share:.0%})" if spans else "no span") in report.evidence


def test_a_stream_runs_one_kernel_at_a_time():
    profiler.start()
    for _ in range(3):
        profiler.record_stream_kernel("gemm", 1, 1e8)
    profiler.record_memory_transfer("up", 1024, True, 2e8)
    summary = profiler.analyze_trace()
    assert ops(summary) == [("gemm", 3, 3e8, 3e8), ("up", 1, 2e8, 2e8)]
    assert (summary.bottleneck.kind, summary.time_us["compute"]) == ("compute", 3e8)


def test_self_times_agree_with_torch_profiler(tmp_path):
    x = torch.ones(64, 64)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as recording:
        for _ in range(3):
            with torch.profiler.record_function("layer"):
                torch.nn.functional.linear(x, x).relu()
    recording.export_chrome_trace(str(tmp_path / "t.json"))
    found = {op.name: (op.count, op.self_us) for op in profiler.analyze_trace(tmp_path / "t.json").top_ops}
    assert found["aten::mm"][0] == 3
    assert found == {e.key: (e.count, pytest.approx(e.self_cpu_time_total, abs=0.1)) for e in recording.key_averages()}


TEXT = json.dumps([span("é", 5, 10)], ensure_ascii=False)
BEGIN, END = {"name": "é", "ph": "B", "ts": 5}, {"ph": "E", "ts": 15}


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode(), mtime=0),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-8-sig"),
        TEXT[:-1].encode() + b",\r\n",
        [span("é", "5", "10", tid="main"), {}],
        [END, BEGIN],
        [BEGIN, {"name": "last", "ph": "i", "ts": 15}],
    ],
    ids=["gzip", "utf-16", "bom", "left open", "words", "pairs", "never ended"],
)
def test_the_format_is_read_in_all_its_forms(analyze, content):
    assert ops(analyze(content)) == [("é", 1, 10, 10)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a Chrome trace"),
        (TEXT[:30].encode(), "cut short"),
        (gzip.compress(TEXT.encode(), mtime=0)[:20], "cut short"),
        ({"results": []}, 'no list "traceEvents"'),
        ([span("a", 0, 1), span("b", None, 1)], "event 2: it needs"),
        ([span("a", float("nan"), 1)], "event 1"),
        ([7], "event 1"),
    ],
)
def test_a_file_that_is_no_trace_is_refused(analyze, content, message):
    with pytest.raises(InputError, match=message):
        analyze(content)
