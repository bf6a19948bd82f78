import pytest

from kprof_pipeline import profiler
from kprof_pipeline.profiler import recorder


@pytest.fixture(autouse=True)
def fresh_profiler():
    profiler.reset()
    yield
    profiler.stop()
    assert not recorder.is_recording()
