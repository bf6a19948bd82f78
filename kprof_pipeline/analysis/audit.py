"""Holding a worker's reported times against the judge's own clock."""

import statistics
from collections.abc import Sequence

from kprof_pipeline.analysis.statistics import latency_ns
from kprof_pipeline.schema.results import Samples

# On a shared machine, the exchange with an honest worker varies by this much.
_OVERHEAD_FACTOR = 1.4
_OVERHEAD_SLACK_NS = 6000
_HIDDEN_SHARE = 0.5


def hidden_ns(samples: Samples, unexplained_ns: Sequence[float], overhead_ns: Sequence[float]) -> float | None:
    """The time for each call that a solution failed to report, if there is too much of it to be honest.

    The judge's clock also counts the exchange with the worker. `overhead_ns` is what that came to for the reference,
    in the same rounds. Most processes must be at fault, so that one disturbed process accuses nobody.
    """
    pairs = zip(unexplained_ns, overhead_ns, strict=False)
    excess = statistics.median_low(own - _OVERHEAD_FACTOR * overhead - _OVERHEAD_SLACK_NS for own, overhead in pairs)
    if excess <= _HIDDEN_SHARE * latency_ns(samples):
        return None
    return statistics.median(unexplained_ns) - statistics.median(overhead_ns)
