"""A step of the profile stage: what the winning kernels buy the traced program."""

from kprof_pipeline.stages.context import Context


def run(context: Context) -> None:
    """Not built yet: it records nothing."""
