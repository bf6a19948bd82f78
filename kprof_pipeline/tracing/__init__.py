"""Recording a program's calls, and choosing among them."""

from kprof_pipeline.tracing.config import TracingConfig, TracingConfigRegistry
from kprof_pipeline.tracing.dumps import register_dump_policy
from kprof_pipeline.tracing.policies import register_filter_policy
from kprof_pipeline.tracing.runtime import TracingRuntime, disable_tracing, enable_tracing

__all__ = [
    "TracingConfig",
    "TracingConfigRegistry",
    "TracingRuntime",
    "disable_tracing",
    "enable_tracing",
    "register_dump_policy",
    "register_filter_policy",
]
