"""What can be shown without a GPU. tests/gpu has the rest."""

import itertools
import subprocess
import sys

import pytest
import torch

from kprof_pipeline import timing
from kprof_pipeline.system import throttling
from kprof_pipeline.timing import bench, cupti
from kprof_pipeline.timing.wall import WallTimer


@pytest.fixture
def work(monkeypatch):
    """A function that takes 1, 2 and 6 ms in turn on a fake clock, where each flush takes 100 ms."""
    now, steps = [0], itertools.cycle([1, 2, 6])

    def advance(milliseconds):
        now[0] += milliseconds * 10**6

    monkeypatch.setitem(bench.TIMERS, "wall", lambda device: WallTimer(device, lambda: now[0]))
    monkeypatch.setattr(bench, "perf_counter", lambda: now[0] / 1e9)
    monkeypatch.setattr(bench, "flush", lambda _: advance(100))
    return lambda: advance(next(steps))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, pytest.approx(3, abs=0.1)),
        ({"return_mode": "min"}, 1),
        ({"return_mode": "max"}, 6),
        ({"return_mode": "median", "cache": "warm"}, 2),
        ({"quantiles": [0.5], "return_mode": "max"}, 2),
        ({"quantiles": [1, 0]}, [6, 1]),
    ],
)
def test_do_bench_gives_milliseconds_without_the_flush(work, options, expected):
    assert timing.do_bench(work, rep=10_000, device=torch.device("cpu"), **options) == expected


@pytest.mark.usefixtures("work")
def test_a_reading_of_zero_is_an_error():
    with pytest.raises(timing.TimerError, match="zero"):
        timing.do_bench(lambda: None, device=torch.device("cpu"))


@pytest.mark.parametrize(
    "options", [{"backend": "evnt"}, {"return_mode": "avg"}, {"quantiles": [50]}, {"cache": "hot"}]
)
def test_a_mistyped_option_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        timing.do_bench(lambda: None, **options)


@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph"])
def test_a_gpu_timer_never_falls_back_to_the_clock(backend):
    with pytest.raises(timing.TimerError, match=f"the {backend} timer needs"):
        timing.do_bench(lambda: None, backend=backend, device=torch.device("cpu"))


def made_up_trace(*kernels):
    """Two calls, at 100 and 200, and kernels as (launch, start, duration). Not recorded from a GPU."""
    events = [{"cat": "user_annotation", "name": cupti.CALL, "ts": start, "dur": 50} for start in (100, 200)]
    for number, (launch, start, duration) in enumerate(kernels):
        events.append({"cat": "cuda_runtime", "ts": launch, "dur": 1, "args": {"correlation": number}})
        events.append({"cat": "kernel", "ts": start, "dur": duration, "args": {"correlation": number}})
    return events


def test_cupti_counts_overlapping_streams_once_and_leaves_out_the_flush():
    events = made_up_trace((90, 101, 4), (101, 110, 10), (102, 115, 10), (103, 130, 2), (201, 205, 3))
    assert cupti.busy_times_ns(events) == [17_000, 3_000]
    with pytest.raises(timing.TimerError, match="saw no GPU work"):
        cupti.busy_times_ns(made_up_trace((101, 110, 10)))


def test_throttling_is_read_from_active_reasons_only():
    assert throttling.parse("Not Active, [N/A], Active\n") == ["the GPU was throttled by its temperature"]


def test_suppression_covers_c_output_and_ends_with_an_exception():
    program = """import ctypes, os
from kprof_pipeline.timing import suppress_stdout_stderr
print("before")
try:
    with suppress_stdout_stderr():
        print("python"); os.write(2, b"descriptor"); ctypes.CDLL(None).printf(b"buffered C")
        raise KeyError
except KeyError:
    print("after")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("before\nafter\n", "")
