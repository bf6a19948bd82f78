"""A step of the profile stage: how near each result is to the limits of the machine."""

from kprof_pipeline.stages.context import Context


def run(context: Context) -> None:
    """Not built yet: it records nothing."""
