"""What tracing costs the host, and how fast a large set loads, beside flashinfer-bench 0.1.2.

Times are the process's CPU time, so the thread that writes is counted too.
"""

import json
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import flashinfer_bench as peer
import torch
from flashinfer_bench.tracing import TracingConfig as PeerConfig
from harness import conclude

import kprof_pipeline as ours
from kprof_pipeline.catalog import rmsnorm
from kprof_pipeline.schema.definition import DType
from kprof_pipeline.store.writer import TraceSetWriter
from kprof_pipeline.tracing import TracingConfig

NORM = rmsnorm.definition(4096, DType.BFLOAT16, 1e-5)
ROUNDS = 15
DUMPS = ("dump_none", "dump_int", "dump_all")
LOADERS = {
    "ours": "from kprof_pipeline import load_trace_set as load",
    "peer": "from flashinfer_bench import TraceSet; load = TraceSet.from_path",
}
LOAD = """
import gc, psutil, sys, time
{loader}
gc.collect()
before, start = psutil.Process().memory_info().rss, time.process_time()
found = load(sys.argv[1])
gc.collect(1)  # what the loader has put off
seconds = time.process_time() - start
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024
print(seconds, peak - before, sum(map(len, found.workloads.values())), flush=True)
import os; os._exit(0)
"""


def first(hidden_states, weight):
    return hidden_states


def styles(apply, rows):
    """Each way to call `apply`, as a function of no arguments."""
    x, weight = torch.ones(rows, 4096, dtype=torch.bfloat16), torch.ones(4096, dtype=torch.bfloat16)
    name, args, kwargs = NORM.name, (x, weight), {"hidden_states": x, "weight": weight}
    decorated = apply(name)(first)
    return {
        "args": lambda: apply(name, args=args, fallback=first),
        "kwargs": lambda: apply(name, kwargs=kwargs, fallback=first),
        "decorator": lambda: decorated(x, weight),
    }


def side_by_side(own_call, peer_call, calls):
    """The best of interleaved rounds, in microseconds for a call."""
    best = [float("inf")] * 2
    for _ in range(ROUNDS):
        for side, call in enumerate((own_call, peer_call)):
            call()
            start = time.process_time()
            for _ in range(calls):
                call()
            best[side] = min(best[side], (time.process_time() - start) / calls * 1e6)
    return best


def new_set(parent):
    root = Path(tempfile.mkdtemp(dir=parent))
    TraceSetWriter(root).write_definition(NORM)
    return root


def compare_calls(label, rows, calls):
    ratios = []
    # The peer gets one row, its best case: with dump_all it copies the tensors in every call.
    for (style, own_call), peer_call in zip(
        styles(ours.apply, rows).items(), styles(peer.apply, 1).values(), strict=True
    ):
        own, theirs = side_by_side(own_call, peer_call, calls)
        ratios.append(own / theirs)
        print(f"{label:34} {style:10} {own:6.2f} us   peer {theirs:6.2f} us   ratio {own / theirs:.2f}")
    return max(ratios)


def repeated_shape(folder):
    ratios = []
    for dump in DUMPS:
        for rows in (1, 4096):
            options = {"input_dump_policy": dump, "filter_policy": "keep_first_k_by_axes"}
            with (
                ours.enable_tracing(root := new_set(folder), TracingConfig(**options)),
                peer.enable_tracing(str(new_set(folder)), PeerConfig(**options)),
            ):
                ratios.append(compare_calls(f"repeated, {dump}, {rows} rows", rows, 2000))
            (trace,) = ours.load_trace_set(root).workloads[NORM.name]
            assert trace.calls == 3 * ROUNDS * 2001, trace.calls
    return max(ratios)


def large_set(folder, count):
    root = new_set(folder)
    (root / "workloads").mkdir()
    inputs = {name: {"type": "random"} for name in NORM.inputs}
    with (root / "workloads" / "all.jsonl").open("w") as file:
        for number in range(count):
            workload = {"uuid": str(uuid.UUID(int=number)), "axes": {"batch_size": number + 1}, "inputs": inputs}
            print(
                json.dumps({"definition": NORM.name, "solution": None, "workload": workload, "evaluation": None}),
                file=file,
            )
    return root


def load(side, root, count, rounds):
    """The least seconds and bytes of a load in a fresh process."""
    command = [sys.executable, "-P", "-c", LOAD.format(loader=LOADERS[side]), str(root)]
    runs = [subprocess.run(command, capture_output=True, check=True).stdout.split()[-3:] for _ in range(rounds)]
    assert all(int(run[2]) == count for run in runs)
    seconds, size_bytes = min(float(run[0]) for run in runs), min(int(run[1]) for run in runs)
    print(f"load {count:9,} workloads, {side}: {seconds:6.2f} s, {size_bytes / 1e6:5.0f} MB")
    return seconds, size_bytes


def main():
    with tempfile.TemporaryDirectory() as folder:
        off = compare_calls("tracing off", 1, 20_000)
        repeated = repeated_shape(folder)
        root = large_set(folder, 100_000)
        (own_s, own_bytes), (peer_s, peer_bytes) = (load(side, root, 100_000, 3) for side in LOADERS)
        million_s, _ = load("ours", large_set(folder, 1_000_000), 1_000_000, 2)
    conclude(
        {
            f"apply with tracing off costs no more than the peer's: {off:.2f} times at worst": off <= 1,
            f"a repeated shape costs at most 0.4 times the peer's: {repeated:.2f} at worst": repeated <= 0.4,
            f"100,000 workloads load in at most half the peer's time: {own_s / peer_s:.2f}": own_s <= peer_s / 2,
            f"and in no more memory: {own_bytes / peer_bytes:.2f} times": own_bytes <= peer_bytes,
            f"a million take at most thirteen times as long: {million_s / own_s:.1f}": million_s <= 13 * own_s,
        }
    )


if __name__ == "__main__":
    main()
