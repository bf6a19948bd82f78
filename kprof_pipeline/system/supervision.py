"""Running someone else's program against a clock, so that nothing of it is left when the time is up."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kprof_pipeline.system.processes import child_environment, python_command

MAX_OUTPUT_BYTES = 64 << 20
_POLL_S = 0.05


@dataclass(frozen=True)
class Ended:
    code: int | None
    """None if it was stopped."""
    output: str
    """Both streams. Of more than MAX_OUTPUT_BYTES, the end."""


def within(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


def _read_end(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, 2) - MAX_OUTPUT_BYTES))
    return file.read().decode(errors="replace")


def supervise(
    command: Sequence[str], has_time: Callable[[], bool], environment: Mapping[str, str], folder: Path | None = None
) -> Ended:
    """Run the command in `folder`, with `environment` added to ours, until it ends or `has_time` says no."""
    with tempfile.TemporaryFile() as output:
        keeper = subprocess.Popen(
            python_command("kprof_pipeline.system.keeper"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd=folder,
            env=child_environment(),
            text=True,
            start_new_session=True,
        )
        try:
            print(json.dumps([list(command), dict(environment)]), file=keeper.stdin, flush=True)
            while keeper.poll() is None and has_time():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    keeper.wait(_POLL_S)
        finally:
            code = keeper.communicate()[0]
        return Ended(int(code) if code else keeper.returncode or None, _read_end(output))
