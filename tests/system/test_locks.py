import fcntl
import os
from pathlib import Path

import pytest

from kprof_pipeline.system.locks import device_lock, share_cpu, yielding_to_measurements


def others_may():
    """Which of measuring and other work another process could begin on the CPU."""
    allowed = set()
    for name, kind in (("measure", fcntl.LOCK_EX), ("work", fcntl.LOCK_SH)):
        with Path(os.environ["KPROF_LOCK_DIR"], "cpu.lock").open() as file:
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
                allowed.add(name)
            except BlockingIOError:
                pass
    return allowed


def test_a_measurement_overlaps_with_no_work_of_a_sweeps_other_jobs(cpu):
    with yielding_to_measurements(pytest.fail):
        assert others_may() == {"work"}
        with device_lock(cpu, pytest.fail):
            assert others_may() == set()
        assert others_may() == set()
        share_cpu()
        assert others_may() == {"work"}
        with device_lock(cpu.model_copy(update={"device": "cuda:0", "gpu_uuid": "card"}), pytest.fail):
            assert others_may() == {"work"}
    assert others_may() == {"work", "measure"}
