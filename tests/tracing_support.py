"""Traced calls, and what a set holds of them."""

import torch

from kprof_pipeline import apply, load_trace_set

NAME = "rmsnorm_d8"


def norm(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5)


def call(rows, fill=1.0, name=NAME):
    return apply(name, (torch.full((rows, 8), fill), torch.ones(8)), fallback=norm)


def recorded(root, name=NAME):
    """Each workload's first axis, with its calls."""
    found = load_trace_set(root, check_blobs=True)
    assert found.problems == [] or not found.definitions
    return [(next(iter(each.workload.axes.values())), each.calls) for each in found.workloads.get(name, [])]


def blobs(root):
    return sorted(root.glob("blob/*/*"))
