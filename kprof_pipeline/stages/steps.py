"""What each stage does, in order."""

from collections.abc import Callable

from kprof_pipeline.schema.config import Stage
from kprof_pipeline.stages import bench, dedup, payoff, profile, report, roofline, trace
from kprof_pipeline.stages.context import Context

STEPS: dict[Stage, list[Callable[[Context], None]]] = {
    Stage.TRACE: [trace.run],
    Stage.DEDUP: [dedup.run],
    Stage.BENCH: [bench.run],
    Stage.PROFILE: [profile.run, roofline.run, payoff.run],
    Stage.REPORT: [report.run],
}
