"""Derivatives of medians and quantiles."""

import math

import pytest
import torch

import poolwright as pw


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": 2, "q": 0.5},
        {"kernel": 3, "q": 0.3, "stride": 1, "padding": 1},
        {"kernel": 3, "q": 0.8, "method": "higher", "padding": 1, "pad_mode": "constant"},
        {"kernel": 2, "q": 0.6, "method": "midpoint", "padding": 2, "empty": 1},
    ],
)
def test_gradients_match_differences(options):
    x = torch.randn(2, 5, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(
        lambda x: pw.quantile_pool(x, layout="CHW", **options), x.requires_grad_()
    )


def test_equal_cells_share_one_gradient_and_absent_ones_get_none():
    x = torch.tensor([2.0, 2, 2, 5, math.nan, 1, *[math.nan] * 3], requires_grad=True)
    y = pw.median_pool(x, 3, nodata=math.nan)
    y.backward(torch.ones(3))
    assert y.tolist()[:2] == [2, 3]
    assert x.grad.tolist() == [0, 1, 0, 0.5, 0, 0.5, 0, 0, 0]
