"""kprof resume: finish an interrupted run in place."""

from collections.abc import Sequence

from kprof_pipeline.cli.main import Parser, existing_folder
from kprof_pipeline.cli.single import resume_run
from kprof_pipeline.store.run import RunDirectory


def main(arguments: Sequence[str]) -> int:
    parser = Parser(prog="kprof resume", description="Finish an interrupted run in place.")
    parser.add_argument("folder", metavar="RUN_DIR")
    resume_run(RunDirectory.open(existing_folder(parser.parse_args(arguments).folder)))
    return 0
