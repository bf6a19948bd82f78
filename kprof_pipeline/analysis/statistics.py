"""From raw samples to a latency, a speed-up and a verdict.

Identical code runs at steadily different speeds in different processes, so the unit of evidence is a pair of processes
and not a call: each pair gives one ratio of medians, and the interval is taken over the logarithms of those.
"""

import math
import statistics
from dataclasses import dataclass

from scipy.special import stdtrit

from kprof_pipeline.schema.names import Verdict
from kprof_pipeline.schema.results import Samples

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Speedup:
    value: float
    interval: tuple[float, float] | None
    verdict: Verdict

    @property
    def half_width(self) -> float:
        """Half the interval's width, as a logarithm: 0.05 is about 5% either way."""
        return math.log(self.interval[1] / self.interval[0]) / 2 if self.interval else math.inf

    @property
    def is_settled(self) -> bool:
        """The rule for when to stop sampling. A large difference needs less precision than a small one."""
        return self.verdict != "unsure" and self.half_width <= min(0.15, max(0.05, abs(math.log(self.value)) / 4))


def latency_ns(samples: Samples) -> float:
    return statistics.median(map(statistics.median, samples))


def _trimmed_interval(values: list[float]) -> tuple[float, float]:
    """The centre and half-width of Tukey and McLaughlin's interval, which is Student's for fewer than ten values.

    A tenth is trimmed from each end, so that one disturbed process does not make a clear result unsure.
    """
    cut = len(values) // 10
    kept = sorted(values)[cut : len(values) - cut]
    winsorized = kept + cut * [kept[0], kept[-1]]
    error = statistics.stdev(winsorized) * math.sqrt(len(values)) / len(kept)
    return statistics.fmean(kept), float(stdtrit(len(kept) - 1, (1 + CONFIDENCE) / 2)) * error


def speedup(solution: Samples, baseline: Samples, margin: float) -> Speedup:
    """How much faster the solution is. It is `faster` or `slower` only if the whole interval is beyond the margin."""
    value = latency_ns(baseline) / latency_ns(solution)
    logs = [math.log(statistics.median(b) / statistics.median(s)) for s, b in zip(solution, baseline, strict=True)]
    if len(logs) < 2:
        return Speedup(value, None, "unsure")
    centre, reach = _trimmed_interval(logs)
    low, high = min(value, math.exp(centre - reach)), max(value, math.exp(centre + reach))
    above, below = 1 + margin, 1 / (1 + margin)
    verdict: Verdict = "unsure"
    if low > above:
        verdict = "faster"
    elif high < below:
        verdict = "slower"
    elif below <= low and high <= above:
        verdict = "same"
    return Speedup(value, (low, high), verdict)
