"""Stopping real runs at known points."""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
from support import NORM, wait_for

from kprof_pipeline.cli.main import main

ONE_THREAD = ("bench=quick", "device=cpu", "bench.threads=1")


def waiting_kernel(folder):
    """While the file `hold` exists, it stops at the workload of 8 rows, and says so in the file `held`."""
    return NORM.replace(
        "    y =",
        f"""    import os, time
    while len(x) == 8 and os.path.exists({str(folder / "hold")!r}):
        open({str(folder / "held")!r}, "w").close()
        time.sleep(0.05)
    y =""",
    )


@contextlib.contextmanager
def held_command(folder, *arguments):
    """A command that runs `waiting_kernel`, once it has got there. It leads a process group, as in a terminal."""
    (folder / "hold").touch()
    (folder / "held").unlink(missing_ok=True)
    with subprocess.Popen(
        [sys.executable, "-m", "kprof_pipeline", *arguments],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_for(lambda: (folder / "held").exists() or process.poll() is not None, 240)
            assert process.poll() is None, process.stderr.read()
            process.family = psutil.Process(process.pid).children(recursive=True)
            yield process
        finally:
            process.kill()
            (folder / "hold").unlink(missing_ok=True)


def alive(processes):
    def lives(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if lives(process)]


def forked(prepare, *arguments):
    """The exit code and the messages of a command in a process of its own, which calls `prepare` first."""
    ours, theirs = os.pipe()

    def command():
        sys.stdout, sys.stderr = Path(os.devnull).open("w"), os.fdopen(theirs, "w", buffering=1)  # noqa: SIM115
        signal.signal(signal.SIGINT, signal.default_int_handler)
        prepare()
        sys.exit(main([str(argument) for argument in arguments]))

    process = multiprocessing.get_context("fork").Process(target=command)
    process.start()
    os.close(theirs)
    with os.fdopen(ours) as messages:
        text = messages.read()
    process.join()
    return process.exitcode, text


def measured(run):
    path = run / "bench" / "measurements.jsonl"
    return path.read_text() if path.exists() else ""


def results(run):
    return sorted(
        (each["solution"], each["workload"], each["status"]) for each in map(json.loads, measured(run).splitlines())
    )
