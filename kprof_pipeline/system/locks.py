"""One lock for each device, shared by all runs on the machine, so that no two measurements overlap."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from kprof_pipeline.schema.results import Machine


@contextlib.contextmanager
def device_lock(machine: Machine, on_wait: Callable[[str], None]) -> Iterator[None]:
    # Not TMPDIR: a scheduler gives each job its own.
    folder = Path(os.environ.get("KPROF_LOCK_DIR", "/tmp/kprof-locks"))
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(PermissionError):
        # Other users measure on the same device. Without the sticky bit, they may open each other's lock files.
        folder.chmod(0o777)
    lock = FileLock(folder / f"{machine.gpu_uuid or 'cpu'}.lock", mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        on_wait(f"waiting for another run to finish with {machine.device}")
        lock.acquire(poll_interval=0.25)
    try:
        yield
    finally:
        lock.release()
