"""sweep.json: the jobs of a sweep."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from kprof_pipeline.schema.names import RelativePath
from kprof_pipeline.schema.results import RUN_FORMAT

LauncherName = Literal["basic", "joblib", "submitit_slurm", "submitit_local"]


class Launcher(BaseModel):
    name: LauncherName = "basic"
    settings: dict[str, Any] = {}
    """The keys under `hydra.launcher`."""

    @property
    def is_local(self) -> bool:
        """Whether its jobs see the devices that this process does."""
        return self.name in ("basic", "joblib")


class SweepJob(BaseModel):
    folder: RelativePath
    """Its run directory, relative to the sweep's."""
    swept: dict[str, str]
    """This job's value for each swept key."""
    error: str | None = None
    """Why it failed. Its own manifest cannot always say."""
    environment: dict[str, str] = {}
    """From `hydra.job.env_set`."""
    slurm_id: str | None = None
    """While Slurm may still have the job."""

    def describe(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.swept.items())

    @property
    def title(self) -> str:
        return f"job {self.folder} ({self.describe()})" if self.swept else f"job {self.folder}"


class SweepRecord(BaseModel):
    format: int = RUN_FORMAT
    created: str
    command: str
    jobs: list[SweepJob] = Field(min_length=1)
    launcher: Launcher = Launcher()
