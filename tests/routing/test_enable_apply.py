"""Which calls go to a kernel, from trace sets whose evaluations the tests make up."""

import json
import re

import pytest
import torch
from models import forward, tiny
from support import NORM, ROOT, norm_definition, solution_record, workload_line, write, write_set
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from kprof_pipeline import apply, disable_apply, enable_apply, enable_tracing, load_trace_set
from kprof_pipeline.system.cpu import cpu_name

X, WEIGHT = torch.randn(3, 64).bfloat16(), torch.rand(64).bfloat16()
WRITES = NORM.replace("def run", "def plain") + "def run(x, weight, out):\n    out.copy_(plain(x, weight))\n"
REUSES = NORM.replace("def run", "def plain") + "KEPT = torch.empty(3, 64).bfloat16()\ndef run(x, weight):\n"


def fallback(x, weight):
    return functional.rms_norm(x, (64,), weight, 1e-5)


def evaluation(solution, ms, rows=3, status="PASSED", hardware=None, definition="norm", workload=None):
    times = {"latency_ms": ms, "reference_latency_ms": 10, "speedup_factor": 10 / ms}
    found = {"status": status, "environment": {"hardware": hardware or cpu_name()}, "timestamp": "2026-01-01"}
    line = workload_line(rows, definition, solution=solution, evaluation=found | {"performance": times})
    return json.dumps(line | ({"workload": workload} if workload else {})) + "\n"


def measured(root, evaluations, definition=None, **sources):
    names = {json.loads(line)["solution"] for line in evaluations}
    solutions = [solution_record(name, source=sources.get(name, NORM)) for name in names]
    write_set(root, [definition or norm_definition()], solutions=solutions)
    write(root / "traces" / "t.jsonl", "".join(evaluations))
    return root


@pytest.fixture(autouse=True)
def nothing_left_on():
    yield
    disable_apply()


def test_each_shape_goes_to_its_own_best_solution(tmp_path):
    times = [evaluation("a", 1), evaluation("b", 2), evaluation("a", 3, rows=8), evaluation("b", 2, rows=8)]
    with enable_apply(measured(tmp_path, times, b=WRITES)) as runtime:
        for rows in (3, 3, 8, 5):
            x = torch.randn(rows, 64).bfloat16()
            torch.testing.assert_close(apply("norm", (x, WEIGHT), fallback=fallback), fallback(x, WEIGHT))
    assert runtime.calls["norm"] == {"a": 2, "b": 1, "original": 1}


@pytest.mark.parametrize(
    ("times", "warning"),
    [
        ([evaluation("a", 9.9)], "no solution"),
        ([evaluation("a", 1), evaluation("a", 1, rows=8, status="INCORRECT_NUMERICAL")], "no solution"),
        ([evaluation("a", 2), evaluation("original__norm", 1)], "no solution"),
        ([evaluation("a", 1, hardware="NVIDIA B200")], "results from NVIDIA B200 are not used"),
    ],
    ids=["within the margin", "wrong elsewhere", "slower than the original", "other hardware"],
)
def test_a_solution_must_earn_its_calls(tmp_path, times, warning):
    with enable_apply(measured(tmp_path, times)) as runtime:
        assert apply("norm", (X, WEIGHT), fallback=lambda *_: "fallback") == "fallback"
    assert runtime.calls == {"norm": {"original": 1}}
    assert warning in runtime.warnings[0]


@pytest.mark.parametrize(
    "x",
    [X.float(), X.clone().requires_grad_(), X.T.contiguous().T, X.to("meta"), X.to_sparse(), X[None], X.tolist()],
    ids=range(7),
)
def test_a_call_unlike_the_measured_one_runs_the_original(tmp_path, x):
    enable_apply(measured(tmp_path, [evaluation("a", 1)]))
    for _ in range(2):
        assert apply("norm", (x, WEIGHT), fallback=lambda *given: given)[0] is x
        assert apply("norm", (X, WEIGHT)).shape == X.shape


@pytest.mark.parametrize("mode", [torch.enable_grad, forward_ad.dual_level, lambda: FlopCounterMode(display=False)])
def test_the_same_tensors_run_the_original_once_something_watches(tmp_path, mode):
    runtime, x = enable_apply(measured(tmp_path, [evaluation("a", 1)])), X.clone().requires_grad_()
    with torch.no_grad():
        apply("norm", (x, WEIGHT))
        with mode():
            assert apply("norm", (x, WEIGHT), fallback=lambda *_: "fallback") == "fallback"
    assert runtime.calls["norm"] == {"a": 1, "original": 1}


@pytest.mark.parametrize("source", [NORM, WRITES])
def test_both_calling_styles_and_keywords_meet_both_kinds_of_kernel(tmp_path, source):
    runtime, out = enable_apply(measured(tmp_path, [evaluation("a", 1)], a=source)), torch.empty_like(X)

    @apply("norm")
    def renamed(hidden, gain):
        raise AssertionError

    assert apply("norm", (X, WEIGHT, out)) is None
    for found in (out, apply("norm", kwargs={"weight": WEIGHT, "x": X}), renamed(X, gain=WEIGHT)):
        torch.testing.assert_close(found, fallback(X, WEIGHT))
    assert runtime.calls["norm"] == {"a": 3}


@pytest.mark.parametrize("returned", ["KEPT", "KEPT[:]", "KEPT.detach()", "KEPT.T.contiguous().T"])
def test_a_reused_or_strided_output_is_not_handed_to_the_program(tmp_path, returned):
    source = REUSES + f"    KEPT.copy_(plain(x, weight))\n    return {returned}\n"
    enable_apply(measured(tmp_path, [evaluation("a", 1)], a=source))
    first, second = apply("norm", (X, WEIGHT)), apply("norm", (-X, WEIGHT))
    assert first.is_contiguous() and torch.equal(first, -second) and first.any()


@pytest.mark.parametrize("source", ["def run(x, weight):\n    return 1 / 0", "raise OSError('gone')\nrun = 1"])
def test_a_kernel_that_fails_hands_back_to_the_original(tmp_path, source):
    runtime = enable_apply(measured(tmp_path, [evaluation("a", 1)], a=source))
    assert [apply("norm", (X, WEIGHT), fallback=lambda *_: 7) for _ in range(2)] == [7, 7]
    assert len(runtime.warnings) == 1 and "a failed" in runtime.warnings[0]


def test_a_path_that_is_no_run_or_set_is_refused_and_wraps_nothing(tmp_path):
    before = functional.linear
    for path, message in [(tmp_path, "neither a run directory nor a trace set"), (tmp_path / "no", "does not exist")]:
        with pytest.raises(ValueError, match=message):
            enable_apply(path)
    assert functional.linear is before


class SlowNorm(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.weight, self.eps = nn.Parameter(WEIGHT), eps

    def forward(self, x):
        y = x.float()
        for _ in range(500):
            y = y + 0
        return (y * (y.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight).to(x.dtype)


def test_a_module_is_routed_to_another_sets_definition_only_if_it_is_the_same_operation(tmp_path):
    runtime = enable_apply(measured(tmp_path, [evaluation("a", 1)]))
    with torch.no_grad():
        torch.testing.assert_close(SlowNorm(1e-5)(X[None]), SlowNorm(1e-6)(X[None]))
    assert runtime.calls == {"norm": {"a": 1}, "rmsnorm_h64_eps1e-06": {"original": 1}}


def test_a_kernel_that_beats_only_the_reference_does_not_replace_faster_code(tmp_path):
    source = NORM.replace("    y =", "    __import__('time').sleep(0.02)\n    y =")
    runtime = enable_apply(measured(tmp_path, [evaluation("a", 1)], a=source))
    fallback(X, WEIGHT)
    assert runtime.calls == {"rmsnorm_h64": {"original": 1}}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A model, and a set in which each of its operations has its reference as a winner."""
    model, root = tiny("llama"), tmp_path_factory.mktemp("llama")
    with enable_tracing(root, capture=True):
        forward(model, tokens=1)
    found, lines = load_trace_set(root), []
    for name, definition in found.definitions.items():
        record = solution_record(f"k_{name}", name, definition.reference, destination_passing_style=False)
        write(root / "solutions" / f"{name}.json", record)
        workload = found.workloads[name][0].workload.model_dump()
        times = {f"k_{name}": 1, f"original__{name}": 2}
        lines += [evaluation(solution, ms, definition=name, workload=workload) for solution, ms in times.items()]
    write(root / "traces" / "t.jsonl", "".join(lines))
    return model, root, {name: traces[0].calls for name, traces in found.workloads.items()}


def test_an_unmodified_model_is_recorded_and_then_routed(llama, tmp_path):
    model, root, counts = llama
    expected, before = forward(model, tokens=1), (functional.linear, nn.Module._call_impl)
    runtime = enable_apply(root)
    with enable_tracing(tmp_path):
        torch.testing.assert_close(forward(model, tokens=1), expected, atol=0.02, rtol=0.02)
    disable_apply()
    assert runtime.calls == {name: {f"k_{name}": count} for name, count in counts.items()}
    assert {name: traces[0].calls for name, traces in load_trace_set(tmp_path).workloads.items()} == counts
    assert (functional.linear, nn.Module._call_impl) == before and type(functional.linear) is type(len)


def test_the_example_in_the_docs_runs(llama, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "models.md").read_text(), re.DOTALL)
    exec(example, {"model": llama[0], "run_dir": llama[1], "tokens": torch.tensor([[3]]), "torch": torch})
    assert "'rope_h4_kv2_d16': {'k_rope_h4_kv2_d16': 2}" in capsys.readouterr().out


def test_gradients_hooks_and_operator_counters_keep_the_original_code(llama):
    model, root, counts = llama
    with enable_apply(root) as runtime:
        model(input_ids=torch.tensor([[3]])).logits.sum().backward()
        assert runtime.calls == {name: {"original": count} for name, count in counts.items()}
        assert all(each.grad is not None for each in model.parameters())
    with (
        enable_apply(root) as runtime,
        model.model.norm.register_forward_hook(lambda *_: torch.zeros(1, 1, 64).bfloat16()),
    ):
        assert not forward(model, tokens=1).any()
        assert runtime.calls["rmsnorm_h64"] == {"k_rmsnorm_h64": 4, "original": 1}
        with FlopCounterMode(display=False):
            forward(model, tokens=1)
        assert runtime.calls["rmsnorm_h64"]["k_rmsnorm_h64"] == 4
