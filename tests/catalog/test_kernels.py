import ctypes
import mmap
import platform

import pytest
import torch
import tvm_ffi
from kernel_checks import CHECKS, DTYPES, all_in_one

from kprof_pipeline.kernels import native
from kprof_pipeline.system.cpu import cpu_identity

# The flags of each code path, and what the CPU must have to run it.
PATHS = {
    "plain": (["-march=x86-64"] if platform.machine() == "x86_64" else [], ""),
    "avx2": (["-march=haswell"], "avx2"),
    "avx512": (["-march=skylake-avx512"], "avx512vl"),
    "avx512_bf16": (["-march=skylake-avx512", "-mavx512bf16"], "avx512_bf16"),
}


def fenced(tensor, at_end):
    """A copy that touches a page which cannot be read or written, so that a step outside it ends the process."""
    page, size = mmap.PAGESIZE, tensor.nbytes
    inner = -(-size // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, inner + 2 * page), dtype=torch.uint8)
    for fence in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + fence), ctypes.c_size_t(page), 0) == 0
    start = page + (inner - size) * at_end
    return memory[start : start + size].view(tensor.dtype).view(tensor.shape).copy_(tensor)


def build(cpu, flags):
    return tvm_ffi.load_module(str(native.build_tvm_ffi(all_in_one("cpp_simd.cpp", language="cpp", flags=flags), cpu)))


# One test for each path, so that parallel workers do not each build it.
@pytest.mark.parametrize("path", PATHS)
def test_cpp_kernels_are_right_and_stay_inside_their_tensors(cpu, path):
    flags, feature = PATHS[path]
    if feature not in cpu_identity():
        pytest.skip(f"needs a CPU with {feature}")
    library = build(cpu, flags)
    for name, check in CHECKS.items():
        for dtype in DTYPES:
            for at_end in (False, True):
                check(library.get_function(name), dtype, lambda tensor, at_end=at_end: fenced(tensor, at_end))


def test_cpp_kernels_refuse_tensors_that_do_not_fit(cpu):
    library = build(cpu, PATHS["plain"][0])
    heads, table = (2, 3, 4, 8), (2, 4, 8)
    for name, shapes in {
        "linear": [(2, 8), (4, 8), (2, 4)],
        "linear_bias": [(2, 8), (4, 8), (4,), (2, 4)],
        "rope": [heads, heads, table, table, heads, heads],
        "gated_0": [(2, 8)] * 3,
    }.items():
        run, good = library.get_function(name), [torch.zeros(shape) for shape in shapes]
        run(*good)
        with pytest.raises(RuntimeError, match="must be bfloat16, float16 or float32"):
            run(*(each.double() for each in good))
        for index, tensor in enumerate(good):
            for message, wrong in [
                ("dtypes do not agree", tensor.half()),
                ("must be contiguous", torch.zeros(*tensor.shape, 2)[..., 0]),
                ("shapes do not agree", tensor[..., :-1].clone()),
                ("shapes do not agree", torch.cat([tensor, tensor])),
                ("shapes do not agree", torch.zeros(())),
            ]:
                with pytest.raises(RuntimeError, match=message):
                    run(*good[:index], wrong, *good[index + 1 :])
