"""Starting a run or a sweep: every job is checked first, and then Hydra runs them."""

import os
import secrets
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from kprof_pipeline.cli.compose import REPLAY, compose_job, for_hydra, jobs_of, plain_errors, store_replay, validated
from kprof_pipeline.cli.experiments import CONF
from kprof_pipeline.cli.overrides import parts_of, quote
from kprof_pipeline.cli.single import start_run
from kprof_pipeline.report.text import printable
from kprof_pipeline.schema.errors import GateError, InputError, StageError
from kprof_pipeline.stages.plan import Plan, absolute, check_destination, make_plan
from kprof_pipeline.store.replay import literal
from kprof_pipeline.store.run import RunDirectory


@dataclass
class Launch:
    command: str
    overrides: list[str]
    sweeping: bool = False
    config_path: Path = CONF
    config_name: str = "config"
    config_dir: Path | None = None
    original: RunDirectory | None = None
    script_args: list[str] | None = None
    """What follows `--`."""
    hydra_flags: list[str] = field(default_factory=list)
    """Flags such as --cfg, with which Hydra shows something and runs nothing."""

    @property
    def typed(self) -> set[str]:
        """The top-level keys that are overridden."""
        return {parts_of(override)[0].partition(".")[0] for override in self.overrides}


@dataclass
class _SweepJob:
    """What Hydra calls for each job of a sweep, perhaps in another process."""

    launch: Launch
    base: Path

    def __call__(self, composed: DictConfig) -> None:
        folder = Path(HydraConfig.get().runtime.output_dir)
        try:
            plan = make_plan(validated(composed), self.base, self.launch.original, self.launch.typed)
            check_destination(plan, folder, "hydra.sweep.subdir")
            start_run(plan, folder, self.launch.command)
        except (InputError, StageError, GateError, OSError) as error:
            # An exception would end the whole sweep. The job's manifest shows that it did not finish.
            print(printable(f"error: {folder}: {error}"), file=sys.stderr)


def _call_hydra(launch: Launch, task: Callable[[DictConfig], None], arguments: Sequence[str]) -> None:
    def job(composed: DictConfig) -> None:
        task(composed)

    # hydra.main takes its arguments from sys.argv alone, and would print an error of ours with a traceback.
    typed, sys.argv = sys.argv, ["kprof", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(launch.config_path), launch.config_name, version_base="1.3")(job)()
    finally:
        sys.argv = typed


def _finished(folder: Path) -> int:
    """How many runs under a folder have no stage left to do."""
    manifests = (RunDirectory(path.parent).manifest.read() for path in folder.rglob("manifest.json"))
    return sum(all(stage.state in ("done", "left out") for stage in manifest.stages.values()) for manifest in manifests)


def _prepare(launch: Launch) -> list[str]:
    # Two runs that start in the same second get different directories.
    token = secrets.token_hex(3)
    OmegaConf.register_new_resolver("unique", lambda: token, replace=True)
    overrides = for_hydra(launch.overrides, launch.config_dir, sweeping=launch.sweeping)
    if launch.original:
        launch.config_name = REPLAY
        overrides = store_replay(launch.original, overrides)
    if launch.script_args is not None:
        overrides.append(f"++trace.args=[{','.join(quote(literal(each)) for each in launch.script_args)}]")
    if launch.config_dir:
        overrides.append(f"hydra.searchpath=[{quote(literal(f'file://{launch.config_dir}'))}]")
    return overrides


def _check(launch: Launch, overrides: list[str], base: Path) -> tuple[Plan, int, str, Path]:
    """Check every job. Gives the last one's plan, their number, and the key and value of the output directory."""
    jobs = jobs_of(overrides, sweeping=launch.sweeping)
    first = compose_job(launch.config_path, launch.config_name, jobs[0])
    launch.sweeping |= first.hydra.mode == RunMode.MULTIRUN
    if launch.sweeping and (params := first.hydra.sweeper.get("params")):
        given = {override.partition("=")[0].lstrip("+") for override in overrides}
        swept = [f"{key}={value}" for key, value in params.items() if key.lstrip("+") not in given]
        jobs = jobs_of(for_hydra(swept, launch.config_dir, sweeping=True) + overrides, sweeping=True)
    key = "hydra.sweep.dir" if launch.sweeping else "hydra.run.dir"
    HydraConfig.instance().set_config(first)
    folder = Path(absolute(str(OmegaConf.select(first, key)), base))
    subdir = Path(str(dict(first.hydra.sweep.items_ex(resolve=False))["subdir"]))
    if launch.sweeping and (subdir.is_absolute() or ".." in subdir.parts):
        raise InputError(f"hydra.sweep.subdir: {subdir} leads out of the sweep's folder. Set hydra.sweep.dir instead.")
    for job in jobs:
        composed = compose_job(launch.config_path, launch.config_name, job) if launch.sweeping else first
        try:
            plan = make_plan(validated(composed), base, launch.original, launch.typed)
            check_destination(plan, folder, key)
        except OSError as error:
            raise InputError(f"{str(error.filename)[:200]} cannot be used: {error.strerror}") from None
    return plan, len(jobs), key, folder


def start(launch: Launch) -> None:
    """Raises InputError before anything is created, or StageError if a job did not finish."""
    base = Path.cwd()
    with plain_errors():
        overrides = _prepare(launch)
        if launch.hydra_flags:
            _call_hydra(launch, lambda _: None, [*overrides, *launch.hydra_flags])
            return
        plan, jobs, key, folder = _check(launch, overrides, base)
        overrides.append(f"{key}={quote(literal(str(folder)))}")
        if not launch.sweeping:
            _call_hydra(launch, lambda _: start_run(plan, folder, launch.command), overrides)
            return
        _call_hydra(launch, _SweepJob(launch, base), ["--multirun", *overrides])
    if (finished := _finished(folder)) < jobs:
        raise StageError(f"{jobs - finished} of the {jobs} jobs in {folder} did not finish")
    print(printable(f"Sweep: {folder}"))
