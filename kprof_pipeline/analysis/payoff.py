"""From call counts and savings to what a program gains, and what is left to gain."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kprof_pipeline.analysis.winners import Winner
from kprof_pipeline.schema.payoff import Contribution, Opportunity
from kprof_pipeline.schema.roofline import RooflinePoint

Calls = Mapping[tuple[str, str], int]
"""By definition and workload."""


def contributions(winners: Iterable[Winner], calls: Calls) -> list[Contribution]:
    """The largest saving comes first. One against a mere reference says nothing about the program."""
    counts, saved_ms = Counter[tuple[str, str]](), defaultdict[tuple[str, str], float](float)
    for winner in winners:
        if winner.beats_original and (count := calls.get((winner.definition, winner.workload), 0)):
            counts[winner.definition, winner.solution] += count
            saved_ms[winner.definition, winner.solution] += count * winner.saved_ns / 1e6
    total = sum(saved_ms.values())
    return [
        Contribution(definition=key[0], solution=key[1], calls=counts[key], saved_ms=saved, share_of_gain=saved / total)
        for key, saved in sorted(saved_ms.items(), key=lambda item: -item[1])
    ]


def predicted_speedup(original_ms: float, parts: Iterable[Contribution]) -> float | None:
    """None if the savings are more than the program took, which shows that they do not carry over to it."""
    left_ms = original_ms - sum(part.saved_ms for part in parts)
    return original_ms / left_ms if left_ms > 0 else None


def opportunities(shares: Mapping[str, float], points: Sequence[RooflinePoint], calls: Calls) -> list[Opportunity]:
    """`shares` has each definition's part of the time, and `points` are those of the solutions in use."""
    found = []
    for name, share in shares.items():
        own = [(point, calls.get((name, point.workload), 0)) for point in points if point.definition == name]
        each = Opportunity(definition=name, share_of_time=share)
        if spent := sum(point.latency_us * count for point, count in own):
            each.roofline_share = min(1.0, sum(point.limit_us * count for point, count in own) / spent)
            each.possible_speedup = 1 / max(1 - share * (1 - each.roofline_share), 1e-3)
        found.append(each)
    return sorted(found, key=lambda each: (-(each.possible_speedup or 0), -each.share_of_time))
