"""Seeded random calls: the quick form of the fuzzer."""

import pytest

from tests.support import draw
from tests.support.probes import kernels_selected


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("seed", range(200))
def test_family_matches_the_reference(device, seed):
    for case in draw.family(seed, members=2):
        try:
            with kernels_selected():
                case.check(device)
        except Exception as error:
            error.add_note(f"python -m tests.fuzz --device {device} --replay '{case}'")
            raise
