"""The guarded runs that judge every kernel can fail."""

import numpy as np
import pytest

from poolwright.codegen.program import Hazard, Program, Stage
from poolwright.codegen.types import F32
from poolwright.runtime.hazards import flags_are_kept
from tests.runtime.programs import code, mark, square
from tests.support.probes import run_guarded


@pytest.fixture(autouse=True)
def _flags():
    if not flags_are_kept():
        pytest.skip("only exact kernels run here")


def nothing(k, unit):
    (k.buffer(0, F32) + unit).load()


def program(fast, exact, units):
    return Program((Stage(code(fast), (), units, 1, 0, Hazard.OVERFLOW, code(exact)),))


def test_an_empty_fast_kernel_fails_though_the_exact_one_is_right():
    x = np.float32([2, 3, 4])
    run_guarded(program(square, square, 3), [x], [x * x], "end")
    with pytest.raises(AssertionError):
        run_guarded(program(nothing, square, 3), [x], [x * x], "end")


def test_only_the_piece_that_raises_a_flag_is_done_again():
    run_guarded(
        program(square, mark, 3), [np.float32([2, 1e30, 4])], [np.float32([4, -1, 16])], "end"
    )
