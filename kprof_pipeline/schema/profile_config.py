"""The config group `profile`."""

from typing import Annotated

from pydantic import Field

from kprof_pipeline.schema.section import PositiveInt, Section


class ProfileConfig(Section):
    workloads: PositiveInt = 1
    """How many of each definition's workloads get a Chrome trace, heaviest first."""
    calls: Annotated[PositiveInt, Field(le=10_000)] = 5
    """Calls in each Chrome trace."""
