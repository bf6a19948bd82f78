"""Spans, counters and device events on one clock: as a Chrome trace, as a summary, or as instrumentation."""

from kprof_pipeline.profiler.events import TraceEvent
from kprof_pipeline.profiler.marks import (
    record_collective_comm,
    record_counter,
    record_instant,
    record_memory_transfer,
    record_stream_kernel,
)
from kprof_pipeline.profiler.recorder import Profiler, ScopedTrace, StepMarker
from kprof_pipeline.profiler.sessions import instrumentation
from kprof_pipeline.profiler.shared import (
    TraceSession,
    analyze_trace,
    export_chrome_trace,
    is_enabled,
    reset,
    start,
    stop,
    trace,
)
from kprof_pipeline.profiler.summary import BottleneckReport, ProfileSummary, TopOp

__all__ = [
    "BottleneckReport",
    "ProfileSummary",
    "Profiler",
    "ScopedTrace",
    "StepMarker",
    "TopOp",
    "TraceEvent",
    "TraceSession",
    "analyze_trace",
    "export_chrome_trace",
    "instrumentation",
    "is_enabled",
    "record_collective_comm",
    "record_counter",
    "record_instant",
    "record_memory_transfer",
    "record_stream_kernel",
    "reset",
    "start",
    "stop",
    "trace",
]
