"""The agents' tools on a card."""

import re

import pytest
from support import write_set

from kprof_pipeline.agents import FFI_PROMPT, run_benchmark, run_ncu, run_sanitizer

pytestmark = pytest.mark.gpu
SOURCE = re.search(r"// rmsnorm\.cu:.*?(?=```)", FFI_PROMPT, re.DOTALL)[0]


@pytest.fixture
def call(tmp_path):
    return {"solution": "k.cu", "workload": "w3", "device": "cuda:0", "trace_set_path": write_set(tmp_path / "set")}


def test_the_guides_kernel_passes_and_is_clean(call):
    told = run_benchmark(**call, source=SOURCE, quick=True)
    assert told.startswith("PASSED: ") and "% of the limit" in told, told
    told = run_sanitizer(**call, source=SOURCE)
    assert told.startswith("CLEAN under memcheck, racecheck, initcheck, synccheck: "), told


def test_an_overrun_gets_its_line(call):
    overrun = SOURCE.replace("out[i] =", "out[i + 1] =")
    line = overrun[: overrun.index("out[i + 1]")].count("\n") + 1
    told = run_sanitizer(**call, source=overrun, sanitizer_types=["memcheck"])
    assert told.startswith("FINDINGS: ") and f" at k.cu:{line} " in told, told


def test_ncu_sees_the_kernel_alone(call):
    told = run_ncu(**call, source=SOURCE, timeout=300)
    assert told.startswith("PROFILED: ") and told.splitlines()[0].endswith("1 kernel") and "NormalizeRows" in told, told
