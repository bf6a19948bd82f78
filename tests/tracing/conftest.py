import pytest

from kprof_pipeline.tracing import stack


@pytest.fixture(autouse=True)
def no_runtime_left():
    yield
    left = list(stack.runtimes)
    for runtime in left:
        runtime.stop()
    assert not left
