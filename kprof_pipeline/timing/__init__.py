"""Timers, for the judge's workers and for direct use. Importing this package imports torch."""

from kprof_pipeline.timing.bench import bench_with_cuda_events, bench_with_cudagraph, bench_with_cupti, do_bench
from kprof_pipeline.timing.quiet import suppress_stdout_stderr
from kprof_pipeline.timing.timer import TimerError

__all__ = [
    "TimerError",
    "bench_with_cuda_events",
    "bench_with_cudagraph",
    "bench_with_cupti",
    "do_bench",
    "suppress_stdout_stderr",
]
