"""Policies that choose which of a definition's workloads to keep. Each gives their positions."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction

import numpy as np

from kprof_pipeline.analysis.traffic import work
from kprof_pipeline.schema import Definition, Trace
from kprof_pipeline.schema.config import DedupConfig

FilterPolicy = Callable[[Definition, Sequence[Trace], DedupConfig], Iterable[int]]


def _first_of_each(kinds: Iterable[Hashable], k: int) -> Iterable[int]:
    seen: Counter[Hashable] = Counter()
    for position, kind in enumerate(kinds):
        seen[kind] += 1
        if seen[kind] <= k:
            yield position


def _shape(trace: Trace) -> Hashable:
    return tuple(sorted(trace.workload.axes.items()))


def _mean_lengths(definition: Definition, trace: Trace) -> Hashable:
    """The number of sequences with their mean query and KV lengths, or the shape if this is not attention."""
    axes = definition.const_axes | trace.workload.axes
    sequences = axes["len_indptr"] - 1 if "len_indptr" in axes else axes.get("batch_size", 0)
    kv_tokens = axes["num_kv_indices"] * axes.get("page_size", 1) if "num_kv_indices" in axes else axes.get("total_kv")
    if sequences < 1 or kv_tokens is None:
        return _shape(trace)
    return sequences, round(axes.get("total_q", sequences) / sequences), round(kv_tokens / sequences)


def top_traffic(definition: Definition, traces: Sequence[Trace], config: DedupConfig) -> Iterable[int]:
    """The fewest workloads that cover a share of the work, which is calls times bytes. At least one."""
    works = [work(definition, trace) for trace in traces]
    missing = math.ceil(sum(works) * Fraction(str(config.share)))
    for position in sorted(range(len(works)), key=lambda position: -works[position]):
        yield position
        if (missing := missing - works[position]) <= 0:
            return


POLICIES: dict[str, FilterPolicy] = {
    "keep_all": lambda _, traces, __: range(len(traces)),
    "keep_none": lambda *_: (),
    "keep_first": lambda _, traces, __: range(len(traces))[:1],
    "keep_first_k": lambda _, traces, config: range(len(traces))[: config.k],
    "keep_first_k_by_axes": lambda _, traces, config: _first_of_each(map(_shape, traces), config.k),
    "attention": lambda d, traces, config: _first_of_each((_mean_lengths(d, trace) for trace in traces), config.k),
    "top_traffic": top_traffic,
}


def deduplicate(definition: Definition, traces: Sequence[Trace], config: DedupConfig) -> list[Trace]:
    """The workloads that the policy keeps, in order. Each dropped one's calls go to the kept one nearest in size."""
    kept = {
        position: traces[position].model_copy()
        for position in sorted(POLICIES[config.policy](definition, traces, config))
    }
    heirs, axes = list(kept.values()), definition.var_axes

    def point(trace: Trace) -> list[float]:
        # Sizes are compared as ratios: 1 row is further from 8 than 1,000 are from 1,100.
        return [math.log(max(trace.workload.axes[axis], 0.5)) for axis in axes]

    points = np.array([point(heir) for heir in heirs])
    for position, trace in enumerate(traces):
        if heirs and position not in kept and trace.calls is not None:
            heir = heirs[int(np.square(points - point(trace)).sum(axis=1).argmin())]
            heir.calls = (heir.calls or 0) + trace.calls
    return heirs
