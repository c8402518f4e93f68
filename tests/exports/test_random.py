"""Drawn calls, exported for this machine, give the bits and the refusals that Python gives."""

import contextlib
import os

import numpy as np
import pytest

import poolwright as pw
from tests.exports.loaded import Loaded, launches
from tests.support import draw
from tests.support.probes import forget_plans, kernels_selected

OPERATIONS = {name: share for name, share in draw.OPERATIONS.items() if name != "gradient"}
SEEDS = range(*map(int, os.environ.get("POOLWRIGHT_EXPORT_SEEDS", "0:24").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_exported_call_gives_the_same_bits(seed, tmp_path):
    for case in draw.family(seed, 1, OPERATIONS):
        args, options = case.arguments()
        forget_plans()
        with kernels_selected(), launches() as found, contextlib.suppress(pw.ValidationError):
            getattr(pw, case.name)(*args, **options)
        forget_plans()
        for plan, inputs, outputs, error in found:
            loaded, inputs = Loaded({"f": plan}, tmp_path), list(map(np.asarray, inputs))
            if error is None:
                loaded.assert_gives("f", inputs, outputs, case.side)
            else:
                loaded.assert_refuses("f", inputs, outputs, error)
        if not found:
            pytest.skip("the arguments are refused")
