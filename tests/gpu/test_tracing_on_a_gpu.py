import pytest
import torch
from tracing_support import NAME, blobs, norm, recorded

from kprof_pipeline import apply, enable_tracing
from kprof_pipeline.tracing import TracingConfig

pytestmark = pytest.mark.gpu


def test_a_repeated_shape_does_not_synchronise(tmp_path):
    args = torch.randn(2, 8, device="cuda"), torch.randn(8, device="cuda")
    config = TracingConfig(input_dump_policy="dump_all", filter_policy="keep_first_k_by_axes")
    with enable_tracing(tmp_path, config) as runtime:
        apply(NAME, args, fallback=norm)
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(3):
                apply(NAME, args, fallback=norm)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert (recorded(tmp_path), len(blobs(tmp_path)), runtime.warnings) == ([(2, 4)], 2, [])


def test_a_graph_is_captured_while_dumps_are_wanted(tmp_path):
    x, weight, graph = torch.randn(2, 8, device="cuda"), torch.randn(8, device="cuda"), torch.cuda.CUDAGraph()
    with enable_tracing(tmp_path, TracingConfig(input_dump_policy="dump_all")) as runtime:
        apply(NAME, (x, weight), fallback=norm)
        with torch.cuda.graph(graph):
            out = apply(NAME, (x, weight), fallback=norm)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(out, norm(x, weight))
    assert (recorded(tmp_path), runtime.warnings) == ([(2, 2)], [])
