import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kprof_pipeline.analysis.audit import hidden_ns, unexplained_ns
from kprof_pipeline.analysis.statistics import latency_ns, speedup

PAIRS = st.lists(st.tuples(*[st.lists(st.integers(1, 10**9), min_size=1, max_size=5)] * 2), min_size=2, max_size=8)


def processes(*medians):
    return [[median] for median in medians]


def test_latency_is_the_median_of_the_processes_medians():
    assert latency_ns([[1, 2, 900], [5], [7, 7, 7, 7, 7]]) == 5


def test_interval_is_students_over_the_log_ratios():
    # The logs are ln 2 times 0, 1 and 2: mean and deviation ln 2, and t is 4.3027 for two degrees of freedom.
    found = speedup(processes(100, 100, 100), processes(100, 200, 400), 0.03)
    assert found.value == 2
    assert found.interval == pytest.approx((2 ** (1 - 4.3027 / 3**0.5), 2 ** (1 + 4.3027 / 3**0.5)), rel=1e-4)


@pytest.mark.parametrize(
    ("baseline", "verdict"),
    [
        ((1100, 1101, 1102), "faster"),
        ((900, 901, 902), "slower"),
        ((1020, 1021, 1022), "same"),
        ((700, 1500, 2000), "unsure"),
        ((5000,), "unsure"),
    ],
)
def test_verdict_needs_the_whole_interval_beyond_the_margin(baseline, verdict):
    assert speedup(processes(*[1000] * len(baseline)), processes(*baseline), 0.03).verdict == verdict


@given(PAIRS)
def test_swapping_the_sides_mirrors_the_result(pairs):
    first, second = zip(*pairs, strict=True)
    there, back = speedup(first, second, 0.03), speedup(second, first, 0.03)
    assert there.interval[0] <= there.value <= there.interval[1]
    assert there.interval[0] == pytest.approx(1 / back.interval[1])
    assert back.verdict == {"faster": "slower", "slower": "faster"}.get(there.verdict, there.verdict)


def verdicts(slowdown):
    """400 seeded trials under the stopping rule, where each process has a steady bias of its own."""
    chance, found = random.Random(0), Counter()
    for _ in range(400):
        sides = [
            processes(*(1e4 * factor * chance.lognormvariate(0, 0.04) for _ in range(20))) for factor in (slowdown, 1)
        ]
        results = [speedup(sides[0][:n], sides[1][:n], 0.03) for n in range(5, 21)]
        found[next((result for result in results if result.is_settled), results[-1]).verdict] += 1
    return found


def test_stopping_early_neither_invents_nor_misses_a_difference():
    same = verdicts(1.0)
    assert same["faster"] + same["slower"] <= 8
    assert verdicts(1.1)["slower"] >= 380


@pytest.mark.parametrize(
    ("unexplained", "hidden"),
    [([20_000] * 3, None), ([24_000] * 3, None), ([20_000, 20_000, 900_000], None), ([70_000] * 3, 50_000)],
)
def test_audit_catches_a_twofold_under_report_and_forgives_one_disturbed_process(unexplained, hidden):
    assert hidden_ns(processes(50_000, 50_000, 50_000), unexplained, [20_000] * 3) == hidden


@given(st.permutations(range(100)))
def test_late_replies_are_not_hidden_time_and_honest_calls_hide_none(order):
    late = [1020 + 5000 * (position >= 20) for position in order]
    assert unexplained_ns(late, [1000] * 100) == 20
    told = [500 if position <= 50 else 1000 for position in order]
    assert unexplained_ns([1020] * 100, told) == 520
