"""The solution to use for each workload, where one has earned it."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kprof_pipeline.analysis import statistics
from kprof_pipeline.schema.results import Measurement
from kprof_pipeline.schema.solution import ORIGINAL
from kprof_pipeline.schema.trace import Status


@dataclass(frozen=True)
class Winner:
    definition: str
    workload: str
    solution: str
    saved_ns: float
    """On each call, against what it was compared with."""
    beats_original: bool
    """Whether that was a traced program's own code, and not a baseline that stands in for it."""
    own_ns: float

    @property
    def saved_share(self) -> float:
        return self.saved_ns / (self.saved_ns + self.own_ns)


def _saving(own: Measurement, original: Measurement | None, baseline: str, margin: float) -> float | None:
    latency = statistics.latency_ns(own.samples_ns)
    if original and baseline != ORIGINAL:
        # They may have been measured in different panels, so their rounds do not pair up.
        theirs = statistics.latency_ns(original.samples_ns)
        return theirs - latency if theirs > (1 + margin) * latency else None
    against = own.reference_samples_ns if own.baseline_samples_ns is None else own.baseline_samples_ns
    if not against or statistics.speedup(own.samples_ns, against, margin).verdict != "faster":
        return None
    return statistics.latency_ns(against) - latency


def winners(
    measurements: Iterable[Measurement], unsafe: Collection[tuple[str, str]], baseline: str, margin: float
) -> list[Winner]:
    """`unsafe` has the definition and solution of each sanitizer finding. One failure rules a solution out too."""
    barred, passed = set(unsafe), defaultdict[tuple[str, str], list[Measurement]](list)
    for each in measurements:
        if each.status is Status.PASSED:
            passed[each.definition, each.workload].append(each)
        elif each.status.judges_solution:
            barred.add((each.definition, each.solution))
    found = []
    for (definition, workload), rivals in passed.items():
        original = next((each for each in rivals if each.solution == ORIGINAL), None)
        for each in sorted(rivals, key=lambda each: statistics.latency_ns(each.samples_ns)):
            allowed = each is not original and (definition, each.solution) not in barred
            if allowed and (saved := _saving(each, original, baseline, margin)):
                own = statistics.latency_ns(each.samples_ns)
                found.append(Winner(definition, workload, each.solution, saved, original is not None, own))
                break
    return found
