import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kprof_pipeline.evaluate.compare import RTOL, compare
from kprof_pipeline.schema.config import Tolerance
from kprof_pipeline.schema.definition import DType

SPECIALS = [0.0, 1.0, math.inf, -math.inf, math.nan]


def mismatch(expected, found, **tolerance):
    return compare(expected, found, DType(str(expected.dtype).removeprefix("torch.")), Tolerance(**tolerance)).mismatch


def test_a_mismatch_says_where_what_and_how_many():
    expected = torch.ones(300, 1000)
    found = expected.clone()
    found[3, 4], found[299, 7] = 1.5, -2
    assert mismatch(expected, found).startswith(
        "2 of 300,000 elements are off; the worst is at [299, 7]: expected 1, found -2"
    )


@given(st.integers(0, 1000), st.sampled_from([1e-12, 1e-3, 1.0, 1e9]), st.floats(0, 4))
def test_agrees_with_isclose_at_any_scale(seed, scale, noise):
    generator = torch.Generator().manual_seed(seed)
    expected = torch.randn(50, generator=generator, dtype=torch.float64) * scale
    rtol = RTOL[DType.FLOAT64]
    found = expected + noise * rtol * scale * torch.randn(50, generator=generator, dtype=torch.float64)
    close = torch.allclose(found, expected, rtol, rtol * float(expected.square().mean().sqrt()))
    assert (mismatch(expected, found) is None) == close


@pytest.mark.parametrize("expected", SPECIALS)
@pytest.mark.parametrize("found", SPECIALS)
def test_nan_and_infinities_must_be_in_the_same_places(expected, found):
    outcome = mismatch(torch.tensor([expected, 2.0]), torch.tensor([found, 2.00001]))
    assert (outcome is None) == (repr(expected) == repr(found))


def test_a_matched_ratio_never_excuses_a_nan():
    assert mismatch(torch.ones(100), torch.tensor([math.nan] + [1.0] * 99), matched_ratio=0.5)


@pytest.mark.parametrize("fill", [-1e30, torch.finfo(torch.float32).min])
def test_a_huge_mask_value_does_not_widen_the_tolerance(fill):
    assert mismatch(torch.tensor([fill, 1.0, 2.0]), torch.tensor([fill, 0.0, 0.0]))


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1), st.booleans())
def test_integers_are_exact(first, second, neighbours):
    second = first ^ 1 if neighbours else second
    assert (mismatch(torch.tensor([first]), torch.tensor([second])) is None) == (first == second)


@pytest.mark.parametrize(("wrong", "passes"), [(4, True), (6, False)])
def test_low_bit_types_may_miss_a_few(wrong, passes):
    expected, found = (torch.tensor([9.0] * n + [1.0] * (100 - n)).to(torch.float8_e4m3fn) for n in (0, wrong))
    assert (mismatch(expected, found) is None) == passes
    assert mismatch(expected, found, matched_ratio=1.0)


def test_packed_float4_is_compared_by_value():
    zeros, minus_zeros, sixes = (torch.full([8], byte, dtype=torch.uint8) for byte in (0x00, 0x88, 0x70))
    assert compare(zeros, minus_zeros, DType.FLOAT4_E2M1, Tolerance()).mismatch is None
    assert compare(zeros, sixes, DType.FLOAT4_E2M1, Tolerance()).max_absolute_error == 6
