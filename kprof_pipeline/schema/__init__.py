"""The typed records: FlashInfer Trace's, the config and the results."""

from kprof_pipeline.schema.definition import Definition
from kprof_pipeline.schema.solution import BuildSpec, Solution
from kprof_pipeline.schema.trace import Trace, Workload

__all__ = ["BuildSpec", "Definition", "Solution", "Trace", "Workload"]
