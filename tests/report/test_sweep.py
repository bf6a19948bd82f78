import csv

import pytest
from report.made_up import check, measurements, write_run
from support import write

from kprof_pipeline.report.sweep import write_sweep_report
from kprof_pipeline.schema.sweep import SweepJob, SweepRecord


def sweep(folder, *swept, errors=()):
    jobs = [SweepJob(folder=str(at), swept=each, error=dict(errors).get(at)) for at, each in enumerate(swept)]
    write(folder / "sweep.json", SweepRecord(created="now", command="kprof -m", jobs=jobs).model_dump_json())
    tripped = write_sweep_report(folder)
    with (folder / "results.csv").open() as file:
        return tripped, list(csv.DictReader(file)), (folder / "report.md").read_text()


def shards(folder, *parts, count=None, **config):
    for at, part in enumerate(parts):
        write_run(folder / str(at), part, shard={"index": at, "count": count or len(parts)}, **config)
    return sweep(folder, *({"shard.index": str(at)} for at in range(count or len(parts))))


def test_each_swept_value_has_its_own_answer_and_column(tmp_path, capsys):
    write_run(tmp_path / "0", measurements({"a": 0.5, "b": 0.25, "gpu": "SKIPPED"}, noise=0))
    write_run(tmp_path / "1", measurements({"a": 0.2, "b": "TIMEOUT", "gpu": "SKIPPED"}, noise=0))
    tripped, rows, page = sweep(tmp_path, {"bench.cache": "cold"}, {"bench.cache": "=warm"})
    assert [(row["job"], row["bench.cache"]) for row in rows] == [("0", "cold")] * 6 + [("1", "'=warm")] * 6
    assert "| cold | norm | b | 112 µs | 4.00x |" in page and "| \\=warm | norm | a | 90.0 µs | 5.00x |" in page
    assert "bench.cache==warm: b: TIMEOUT" in page and page.count("gpu: SKIPPED") == 1
    assert "5.00x" in capsys.readouterr().out and "5.00x" in (tmp_path / "report.html").read_text() and not tripped


def test_shards_are_ranked_as_one(tmp_path):
    # Each wins in one shard, and the second's calls take a hundred times as long.
    first, second = measurements({"a": 0.1, "b": 0.5}, [1], noise=0), measurements({"a": 0.8, "b": 0.5}, [100], noise=0)
    _, rows, page = shards(tmp_path, first, second)
    assert [row["shard.index"] for row in rows] == ["0", "0", "1", "1"]
    assert "| 1 | b | PASSED | 2/2 |" in page and "But a wins at rows=1 (by 5.00x)" in page
    assert f"kprof rerun {tmp_path}\n" in page


def test_a_failure_or_finding_in_one_shard_bars_the_solution_from_the_whole(tmp_path):
    first, second = (
        measurements({"a": 0.1, "b": 0.2, "c": 0.5}, [1]),
        measurements({"a": "TIMEOUT", "b": 0.2, "c": 0.5}, [2]),
    )
    tripped, _, page = shards(tmp_path, first, second, fail_on=["incorrect"], sanitizer=[check("b", "findings")])
    assert "| 1 | c |" in page and tripped == ["fail_on=incorrect: a has TIMEOUT on norm at rows=2."]


def test_an_empty_shard_trips_no_gate_and_a_missing_one_is_said(tmp_path):
    tripped, _, page = shards(tmp_path, measurements({"a": 0.5}), [], count=3, fail_on=["incorrect", "slower"])
    assert not tripped and "1 of the 3 shards did not finish" in page and "kprof resume" in page


def test_a_shard_of_other_workloads_is_not_joined(tmp_path):
    for at in range(2):
        run = write_run(tmp_path / str(at), measurements({"a": 0.5}), shard={"index": at, "count": 2})
        run.dedup_record.write(run.dedup_record.read().model_copy(update={"shards_hash": str(at)}))
    page = sweep(tmp_path, {"shard.index": "0"}, {"shard.index": "1"}, errors={1: "other workloads"})[2]
    assert "| a | PASSED | 2/2 |" in page and "1 of the 2 shards" in page


def test_a_value_that_is_swept_twice_is_not_taken_for_a_shard(tmp_path):
    for at in "01":
        write_run(tmp_path / at, measurements({"a": 0.5}))
    assert sweep(tmp_path, {"seed": "1"}, {"seed": "1"})[2].count("| 1 | 1 | a | PASSED | 2/2 |") == 2


@pytest.mark.parametrize("damaged", ["manifest.json", "replay.yaml", "bench/bench.json", "bench/measurements.jsonl"])
def test_jobs_that_failed_hide_no_results(tmp_path, damaged):
    write_run(tmp_path / "0", measurements({"a": 0.5}))
    torn = write_run(tmp_path / "1", measurements({"a": 0.5}), states={"bench": "running"}).measurements.path
    torn.write_bytes(torn.read_bytes()[:-20])
    write_run(tmp_path / "2", [], states={"trace": "failed"})
    write(write_run(tmp_path / "3", measurements({"a": 0.5})).root / damaged, "{\n")
    _, rows, page = sweep(tmp_path, *({"seed": str(at)} for at in range(6)), errors={4: "its node went down"})
    assert [row["seed"] for row in rows] == ["0", "0", "1"]
    states = ["done", "unfinished", "failed", "failed", "failed", "not started"]
    assert all(f"| {at} | {at} | {state} |" in page for at, state in enumerate(states))
    assert all(
        text in page for text in ("5 of 6 jobs did not finish", "its node went down", damaged, "the trace stage")
    )


def test_a_sweep_in_which_nothing_ran_has_a_report(tmp_path):
    tripped, rows, page = sweep(tmp_path, {"shard.index": "0"}, {"shard.index": "1"})
    assert (tripped, rows) == ([], []) and page.count("not started") == 2
