"""kprof resume: finish an interrupted run or sweep in place."""

from collections.abc import Sequence

from kprof_pipeline.cli.main import Parser, existing_folder
from kprof_pipeline.cli.single import resume_run
from kprof_pipeline.cli.sweep import resume_sweep
from kprof_pipeline.schema.errors import InputError
from kprof_pipeline.schema.sweep import Launcher
from kprof_pipeline.store.run import RunDirectory
from kprof_pipeline.store.sweep import SweepDirectory


def _overridden(sweep: SweepDirectory, overrides: Sequence[str]) -> Launcher:
    from kprof_pipeline.cli import compose, launchers
    from kprof_pipeline.cli.experiments import CONF

    record = sweep.record.read()
    with compose.plain_errors():
        overrides = compose.for_hydra(overrides, None, sweeping=False)
        compose.store_replay(sweep.run_of(record.jobs[0]), overrides, record.launcher)
        composed = compose.compose_job(
            CONF, compose.REPLAY, [*overrides, compose.setting("hydra.sweep.dir", sweep.root)]
        )
        return launchers.launcher_of(composed, sweep.root)


def main(arguments: Sequence[str]) -> int:
    parser = Parser(prog="kprof resume", description="Finish an interrupted run or sweep in place.")
    parser.add_argument("folder", metavar="RUN_DIR")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="for a sweep: hydra/launcher=NAME or hydra.launcher.KEY=VALUE"
    )
    options = parser.parse_args(arguments)
    folder = existing_folder(options.folder)
    sweep = SweepDirectory.find(folder)
    for override in options.overrides:
        if not sweep or not override.lstrip("+").startswith(("hydra/launcher=", "hydra.launcher.")):
            raise InputError(
                f'"{override}": a resume keeps its config, and only a sweep\'s launcher can change. '
                "For a new run with other settings, use kprof rerun."
            )
    if sweep:
        resume_sweep(sweep, _overridden(sweep, options.overrides) if options.overrides else None)
    else:
        resume_run(RunDirectory.open(folder))
    return 0
