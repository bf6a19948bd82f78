"""sweep.json: the jobs of a sweep."""

from pydantic import BaseModel

from kprof_pipeline.schema.results import RUN_FORMAT


class SweepJob(BaseModel):
    folder: str
    """Its run directory, relative to the sweep's. It may not exist yet."""
    swept: dict[str, str]
    """This job's value for each swept key."""
    error: str | None = None
    """Why it failed, where its own manifest cannot say."""


class SweepRecord(BaseModel):
    format: int = RUN_FORMAT
    created: str
    command: str
    jobs: list[SweepJob]
