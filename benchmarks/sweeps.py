"""How soon Ctrl-C stops a sweep's workers, and what a sweep and a resume cost beside plain runs."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import conclude

KPROF = (sys.executable, "-m", "kprof_pipeline")
QUICK = ("+experiment=rmsnorm", "device=cpu", "bench=quick", "stages=[trace,dedup,bench,report]")
SMALL = (*QUICK, "solutions=[torch_rms_norm]", "dedup.policy=keep_first", "bench.threads=1")
# From the trace stage, through the judge's start, to torch.compile's imports and its compilers.
DELAYS_S = (0.2, 1, 2, 3, 5, 8)


def seconds(folder: Path, *arguments: str) -> float:
    start = time.monotonic()
    subprocess.run([*KPROF, *arguments], cwd=folder, capture_output=True, check=True)
    return time.monotonic() - start


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stopping_s(folder: Path, delay_s: float) -> float:
    """From Ctrl-C, that long after the sweep has begun, until its last worker is gone."""
    command = [*KPROF, "-m", *QUICK, "seed=0,1,2", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would inherit "ignore"
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as sweep:
        sweep.stderr.readline()
        time.sleep(delay_s)
        workers, start = psutil.Process(sweep.pid).children(recursive=True), time.monotonic()
        os.killpg(sweep.pid, signal.SIGINT)
        while any(map(is_alive, workers)):
            time.sleep(0.01)
        taken = time.monotonic() - start
        said = sweep.communicate()[1]
    if sweep.returncode != 130 or "kprof resume" not in said or "Traceback" in said:
        sys.exit(f"the sweep did not stop as it should:\n{said}")
    return taken


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stops = [stopping_s(folder, delay_s) for delay_s in DELAYS_S]
        print("Ctrl-C until the last worker is gone, s:", *(f"{each:.2f}" for each in stops))
        alone = sum(seconds(folder, *SMALL, f"seed={seed}") for seed in range(3))
        swept = seconds(folder, "-m", *SMALL, "seed=0,1,2", "hydra.sweep.dir=sweep")
        resumed = seconds(folder, "resume", "sweep")
        print(f"three runs {alone:.1f} s, as a sweep {swept:.1f} s, resuming that when it is finished {resumed:.1f} s")
    conclude(
        {
            f"Ctrl-C stops all workers within 2 s: at worst {max(stops):.2f} s": max(stops) <= 2,
            f"a sweep takes at most 1.1 times as long as its runs: {swept / alone:.2f}": swept <= 1.1 * alone,
        }
    )


if __name__ == "__main__":
    main()
