"""Taking a call's inputs out of a CPU's caches."""

import contextlib
from collections.abc import Callable

import torch

from kprof_pipeline.evaluate.limits.native import build_probes
from kprof_pipeline.kernels.interface import UnavailableError
from kprof_pipeline.timing.bench import flush, flush_buffer

_LINE = 64


def chiller(cache: str) -> Callable[[torch.Tensor], None] | None:
    """What the judge does to the block of inputs once it has written them, for a value of `bench.cache`.

    A model finds its weights in memory, but the code that the layer before has just run in the caches. Flushing that
    would charge PyTorch's operators, which run far more code than a bare kernel does, for misses that they never have.
    """
    if cache == "warm":
        return None
    if cache == "weights":
        with contextlib.suppress(UnavailableError, OSError):
            if (evict := build_probes().evict)(None, 0):
                return lambda block: evict(block.data_ptr(), -(-block.nbytes // _LINE))
    everything = flush_buffer(torch.device("cpu"))
    return lambda _: flush(everything)
