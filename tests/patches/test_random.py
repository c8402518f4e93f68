"""Seeded random calls against the reference, with their arrays against unreadable pages."""

import numpy as np
import pytest

from tests.patches.draw import CALLS
from tests.support.compare import check
from tests.support.memory import SIDES
from tests.support.probes import launches_repeated


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(50))
@pytest.mark.parametrize("name", ["im2col", "col2im"])
def test_patches(name, seed, device):
    x, arguments, options = CALLS[name](np.random.default_rng(seed))
    with launches_repeated(SIDES[seed % 2]):
        check(name, x, *arguments, device=device, **options)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(40))
def test_conv(seed):
    x, arguments, options = CALLS["conv"](np.random.default_rng(seed))
    with launches_repeated(SIDES[seed % 2]):
        check("conv", x, *arguments, **options)
