import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import norm_definition

from kprof_pipeline.analysis.traffic import work
from kprof_pipeline.schema import Definition, Trace, Workload
from kprof_pipeline.schema.config import DedupConfig, Policy
from kprof_pipeline.tracing.policies import POLICIES, deduplicate

NORM = Definition.model_validate(norm_definition())
SHAPES = st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 1000)), min_size=1, max_size=30)


def traces(shapes):
    return [
        Trace(definition="norm", workload=Workload(uuid=str(n), axes={"rows": rows}, inputs={}), calls=calls)
        for n, (rows, calls) in enumerate(shapes)
    ]


def kept(shapes, **config):
    return [
        (each.workload.axes["rows"], each.calls) for each in deduplicate(NORM, traces(shapes), DedupConfig(**config))
    ]


def test_every_policy_in_the_config_exists():
    assert set(typing.get_args(Policy)) == {"auto", *POLICIES}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"policy": "keep_all"}, [(1, 5), (1000, 2), (1, 3), (40, 1)]),
        ({"policy": "keep_none"}, []),
        ({"policy": "keep_first"}, [(1, 11)]),
        # 40 rows are 40 times 1, and only 25 times from 1,000.
        ({"policy": "keep_first_k", "k": 2}, [(1, 8), (1000, 3)]),
        ({"policy": "keep_first_k_by_axes"}, [(1, 8), (1000, 2), (40, 1)]),
        ({"policy": "top_traffic", "share": 0.99}, [(1000, 2), (40, 9)]),
    ],
)
def test_dropped_calls_go_to_the_nearest_kept_workload(config, expected):
    assert kept([(1, 5), (1000, 2), (1, 3), (40, 1)], **config) == expected


@given(SHAPES, st.sampled_from(sorted(set(POLICIES) - {"keep_none"})), st.integers(1, 4))
def test_the_total_of_calls_is_unchanged(shapes, policy, k):
    assert sum(calls for _, calls in kept(shapes, policy=policy, k=k)) == sum(calls for _, calls in shapes)


def test_a_set_without_counts_gets_none():
    assert kept([(1, None), (9, None)], policy="keep_first") == [(1, None)]


@given(SHAPES, st.integers(1, 100))
def test_top_traffic_keeps_the_fewest_that_cover_the_share(shapes, percent):
    works = [work(NORM, trace) for trace in traces(shapes)]
    chosen = list(POLICIES["top_traffic"](NORM, traces(shapes), DedupConfig(share=percent / 100)))
    assert 100 * sum(works[n] for n in chosen) >= percent * sum(works)
    assert len(chosen) == 1 or 100 * sum(sorted(works, reverse=True)[: len(chosen) - 1]) < percent * sum(works)


@pytest.mark.parametrize("tokens", ["num_kv_indices", "total_kv"])
def test_attention_keeps_one_for_each_mean_length(tokens):
    names = ["len_indptr", "total_q", tokens, "num_pages"]
    definition = NORM.model_copy(update={"axes": dict.fromkeys(names, NORM.axes["rows"])})
    sizes = [(11, 100, 1000, 7), (11, 101, 1002, 9), (11, 100, 2000, 7), (11, 300, 1000, 7)]
    workloads = [
        Workload(uuid=str(n), axes=dict(zip(names, size, strict=True)), inputs={}) for n, size in enumerate(sizes)
    ]
    found = deduplicate(
        definition, [Trace(definition="d", workload=w) for w in workloads], DedupConfig(policy="attention")
    )
    assert [trace.workload.uuid for trace in found] == ["0", "2", "3"]


def test_the_limit_keeps_the_heaviest_of_those_chosen():
    shapes = [(1, 5000), (1000, 2), (2, 1), (40, 1), (9000, 9)]
    assert kept(shapes, policy="keep_first_k", k=4, limit=2) == [(1, 5001), (1000, 12)]


@pytest.mark.parametrize(("axis", "lengths"), [("total_kv", (100, 200, 100)), ("kv_len", (50, 50, 25))])
def test_attention_goes_by_means_whatever_the_batch(axis, lengths):
    definition = NORM.model_copy(update={"axes": dict.fromkeys(["batch_size", "q_len", axis], NORM.axes["rows"])})
    sizes = [{"batch_size": batch, "q_len": 1, axis: n} for batch, n in zip((2, 4, 4), lengths, strict=True)]
    found = [Trace(definition="d", workload=Workload(uuid="u", axes=axes, inputs={})) for axes in sizes]
    assert POLICIES["attention"](definition, found, DedupConfig()) == [0, 2]
