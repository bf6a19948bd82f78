import pytest
from report.made_up import check, measurements, summary_of

from kprof_pipeline.analysis.ranking import rank
from kprof_pipeline.schema.summary import Result, WorkloadRow


def ranked(calls, **solutions):
    """Each solution has a latency or a status for each workload. The baseline takes 10 ms on all."""
    workloads = [WorkloadRow(definition="d", uuid=str(n), axes={}, calls=count) for n, count in enumerate(calls)]
    results = [
        Result(definition="d", solution=name, workload=str(n), status=outcome)
        if isinstance(outcome, str)
        else Result(
            definition="d",
            solution=name,
            workload=str(n),
            status="PASSED",
            latency_ms=outcome,
            baseline_latency_ms=10,
            speedup=10 / outcome,
        )
        for name, outcomes in solutions.items()
        for n, outcome in enumerate(outcomes)
    ]
    return rank(workloads, results)


def test_call_counts_decide_the_winner():
    solutions = {"small": [1, 20], "large": [5, 5]}
    assert [each.solution for each in ranked([None, None], **solutions)] == ["large", "small"]
    best, _ = ranked([99, 1], **solutions)
    assert (best.solution, best.rank) == ("small", 1)
    assert (best.mean_latency_ms, best.speedup, best.geomean_speedup) == pytest.approx((1.19, 10 / 1.19, 5**0.5))


@pytest.mark.parametrize("status", ["INCORRECT_NUMERICAL", "TIMEOUT", "SKIPPED"])
def test_a_solution_that_misses_a_workload_has_no_rank(status):
    found = ranked([1, 1], quick=[1, status], steady=[9, 9])
    assert [(each.solution, each.rank, each.status) for each in found] == [
        ("steady", 1, "PASSED"),
        ("quick", None, status),
    ]


def test_a_workload_that_nobody_could_run_bars_nobody():
    assert [each.rank for each in ranked([1, 1], a=[1, "SKIPPED"], b=[2, "SKIPPED"])] == [1, 2]


def test_counts_of_zero_weigh_the_same():
    assert ranked([0, 0], a=[1, 3])[0].mean_latency_ms == 2


def test_with_one_workload_the_interval_is_that_workloads():
    summary = summary_of(measurements({"k": 0.5}, [1], noise=0.05))
    assert summary.ranking[0].speedup_ci == pytest.approx(summary.results[0].speedup_ci)


def test_the_interval_holds_the_true_weighted_speed_up():
    calls, truth = {1: 100, 8: 10, 64: 1}, (100 + 80 + 64) / (100 * 0.1 + 80 * 0.5 + 64 * 1.5)
    runs = (measurements({"k": [0.1, 0.5, 1.5]}, calls, noise=0.05, seed=seed) for seed in range(200))
    intervals = [summary_of(found, calls).ranking[0].speedup_ci for found in runs]
    assert sum(low <= truth <= high for low, high in intervals) >= 190
    assert sum(high / low for low, high in intervals) / 200 < 1.25


def test_a_solution_with_findings_has_no_rank_and_is_not_recommended():
    ranking = summary_of(measurements({"unsafe": 0.1, "safe": 0.5}), sanitizer=[check("unsafe", "findings")]).ranking
    assert [(each.solution, each.rank, each.recommended) for each in ranking] == [
        ("safe", 1, True),
        ("unsafe", None, False),
    ]


@pytest.mark.parametrize(("share", "noise"), [(1, 0), (2, 0), (0.95, 0.2)])
def test_a_solution_that_is_not_shown_to_be_faster_is_not_recommended(share, noise):
    assert not summary_of(measurements({"k": share}, noise=noise)).ranking[0].recommended
