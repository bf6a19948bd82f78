import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from support import norm_definition, shared, solution_record, workload_line, write, write_set

from kprof_pipeline import load_trace_set
from kprof_pipeline.store import records
from kprof_pipeline.store.files import file_name
from kprof_pipeline.store.writer import TraceSetWriter


def contents(root):
    found = load_trace_set(root)
    return found.definitions, found.workloads, found.solutions, found.problems


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "utf16 without a bom": lambda text: text.encode("utf-16-be"),
    "utf32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "letter case": lambda text: text.replace('"bfloat16"', '"BFloat16"').replace('"python"', '"Python"').encode(),
    "extra keys": lambda text: text.replace('"random"', '"random", "note": [1]').encode(),
    "null for a list": lambda text: text.replace('"op_type"', '"tags": null, "op_type"').encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_read_like_clean_ones(small_set, form):
    clean = contents(small_set)
    for path in small_set.rglob("*.json*"):
        path.write_bytes(SAVED_AS[form](path.read_text()))
    assert contents(small_set) == clean
    assert [trace.workload.axes for trace in clean[1]["norm"]] == [{"rows": 3}, {"rows": 8}]


def test_files_are_found_at_any_depth_under_any_name(small_set):
    clean = contents(small_set)
    for path in list(small_set.rglob("*.json*")):
        deep = path.parent / "é a" / "[b]" / path.name.upper()
        deep.parent.mkdir(parents=True)
        path.rename(deep)
        (deep.parent / "loop").symlink_to(path.parent)
        (deep.parent / f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert contents(small_set) == clean


def test_torn_last_line_keeps_earlier_workloads(small_set):
    path = small_set / "workloads" / "w.jsonl"
    path.write_text(path.read_text()[:-30])
    found = load_trace_set(small_set)
    assert [trace.workload.uuid for trace in found.workloads["norm"]] == ["w3"]
    assert str(*found.problems).startswith("workloads/w.jsonl, line 2: not valid JSON")


def changed(**workload):
    line = workload_line(5)
    return json.dumps(line | {"workload": line["workload"] | workload})


BAD_LINES = {
    'axis "row" is not in norm. Did you mean "rows"?': changed(axes={"row": 1}),
    'axis "rows" of norm has no value': changed(axes={}),
    "fixes it at 64": changed(axes={"rows": 1, "width": 2}),
    "greater than or equal to 0": changed(axes={"rows": -1}),
    'input "y" is not in norm': changed(inputs={"y": {"type": "random"}}),
    "it is a tensor": changed(inputs={"x": {"type": "scalar", "value": 1}}),
    "outside its folder": changed(inputs={"x": {"type": "safetensors", "path": "../x", "tensor_key": "x"}}),
    'already has the uuid "w3"': changed(uuid="w3"),
    'definition "nrom" is not in the set': json.dumps(workload_line(5, "nrom")),
    "limit of 64 levels": "[" * 100_000,
    "limit of 16,777,216 characters": '"' + '\\"' * records.MAX_RECORD_CHARS,
    "not a valid trace": "[1, 2]",
    "save the file as UTF-8": '{"definition": "caf\udce9"}',
}


@pytest.mark.parametrize("message", BAD_LINES)
def test_one_bad_record_costs_only_itself(small_set, message):
    lines = [json.dumps(workload_line(3)), BAD_LINES[message], json.dumps(workload_line(8))]
    (small_set / "workloads" / "w.jsonl").write_text("\n".join(lines), errors="surrogateescape")
    found = load_trace_set(small_set)
    (problem,) = found.problems
    assert (problem.file, problem.line) == ("workloads/w.jsonl", 2)
    assert message in problem.message
    assert [trace.workload.uuid for trace in found.workloads["norm"]] == ["w3", "w8"]


@pytest.mark.parametrize("escape", ["../x", "/etc/x", "a/../../x", "..\\x", "C:\\x", ".."])
def test_names_and_paths_that_lead_outside_are_refused(tmp_path, escape):
    definitions = [norm_definition(), norm_definition(escape), norm_definition("b") | {"op_type": escape}]
    solutions = [
        solution_record(escape),
        solution_record(files={escape: "x"}),
        solution_record(entry_point=f"{escape}::f"),
    ]
    found = load_trace_set(write_set(tmp_path, definitions, solutions=solutions))
    assert (list(found.definitions), found.solutions) == (["norm"], {})
    assert ["outside its folder" in problem.message for problem in found.problems] == [True] * 5


def test_stray_files_and_repeated_names_are_problems_and_the_rest_loads(tmp_path):
    solutions = [{"accuracy": 1}, solution_record(), solution_record(), solution_record(definition="other")]
    root = write_set(tmp_path, [norm_definition(), norm_definition("other")], solutions=solutions)
    write(root / "workloads" / "notes.json", "{}")
    found = load_trace_set(root)
    assert [each.name for own in found.solutions.values() for each in own] == ["own", "own__other"]
    files = ["workloads/notes.json", "solutions/s0.json", "solutions/s2.json", "solutions/s3.json"]
    assert [problem.file for problem in found.problems] == files


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is missing"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ("rubbish", "cannot be read"),
        ({"y": np.zeros(1)}, "cannot be read"),
        ({"x": np.zeros((3, 64), np.float32)}, "holds F32 [3, 64], where the workload needs BF16 [3, 64]"),
    ],
)
def test_unusable_blob_is_named_with_its_cause(tmp_path, content, message):
    line = workload_line(3)
    line["workload"]["inputs"]["x"] = {"type": "safetensors", "path": "./x.safetensors", "tensor_key": "x"}
    root = write_set(tmp_path, workloads=[line])
    if isinstance(content, dict):
        save_file(content, root / "x.safetensors")
    elif content:
        write(root / "x.safetensors", content)
    found = load_trace_set(root, check_blobs=True)
    assert message in str(*found.problems)
    assert len(found.workloads["norm"]) == 1


def test_evaluations_with_infinite_errors_load(small_set):
    errors = {"max_relative_error": "Infinity", "max_absolute_error": "NaN"}
    evaluation = {
        "status": "INCORRECT_NUMERICAL",
        "environment": {"hardware": "x"},
        "timestamp": "t",
        "correctness": errors,
    }
    write(small_set / "traces" / "t.jsonl", json.dumps(workload_line(3, solution="own", evaluation=evaluation)))
    (trace,) = load_trace_set(small_set).traces["norm"]
    assert trace.evaluation.correctness.max_relative_error == float("inf")


def test_a_written_set_reads_back_the_same(tmp_path):
    line = workload_line(3, calls=7, unknown=1)
    line["workload"]["inputs"]["limit"] = {"type": "scalar", "value": float("-inf")}
    definition = norm_definition() | {"unknown": [1]}
    definition["inputs"]["limit"] = {"shape": None, "dtype": "float32"}
    found = load_trace_set(write_set(tmp_path / "in", [definition], [line]))
    writer, definition = TraceSetWriter(tmp_path / "out"), found.definitions["norm"]
    writer.write_definition(definition)
    writer.write_workloads(definition, found.workloads["norm"])
    writer.write_solution(definition, *found.solutions["norm"])
    assert contents(tmp_path / "out") == contents(tmp_path / "in")
    assert found.problems == [] and found.workloads["norm"][0].unknown == 1
    assert "destination_passing_style" not in next((tmp_path / "out" / "solutions").rglob("*.json")).read_text()


def test_the_published_set_loads_whole():
    found = load_trace_set(shared("flashinfer-trace"))
    assert (len(found.definitions), sum(map(len, found.workloads.values())), found.problems) == (19, 452, [])


@given(st.text(min_size=1), st.text(min_size=1))
def test_file_names_are_safe_and_distinct(first, second):
    name = file_name(first)
    assert "/" not in name and not name.startswith(".") and len(name.encode()) < 230
    assert (name == file_name(second)) == (first == second)


@given(st.integers(1, 130), st.text('[]{}"\\a', max_size=200))
def test_nesting_is_counted_outside_strings_only(depth, text):
    assert records._too_deep("[" * depth + json.dumps(text) + "]" * depth) == (depth > records.MAX_NESTING)
