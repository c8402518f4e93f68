"""The gradient of a sum or mean in two passes: along the innermost pooled axis, then the others.

The first pass, which needs shuffles or narrow vectors, then has only the result's rows to do, and
the second moves whole rows.
"""

import math
from dataclasses import replace

import numpy as np

from poolwright.codegen.types import is_half
from poolwright.core.strides import dense_strides
from poolwright.core.window import AxisWindow
from poolwright.kernels.axes import Arranged, arrange
from poolwright.kernels.gradients.shares import sum_type
from poolwright.kernels.problem import PoolProblem

_MOST_BETWEEN = 16 << 20  # cells


def misfit(problem: Arranged, lanes: int) -> str | None:
    if problem.reduction.statistic.name not in ("sum", "avg"):
        return "only sums and means separate"
    outer = [axis.window for axis in problem.axes if not axis.carried][:-1]
    if not outer:
        return "one axis is pooled"
    if problem.cells * math.prod(w.count / w.size for w in outer) > _MOST_BETWEEN:
        return "the first pass would leave too much in memory"
    last = problem.axes[-1]
    is_costly = last.window.size < 8 * lanes if last.carried else is_half(problem.reduction.source)
    if is_costly or any(w.adaptive or w.span > w.stride for w in outer):
        return None
    return "each row is as quick to work out as to copy"


def passes(problem: Arranged) -> tuple[Arranged, Arranged]:
    """The first writes a dense array of full precision, which the second reads."""
    axes, reduction = problem.axes, problem.reduction
    row = max(number for number, axis in enumerate(axes) if not axis.carried)
    before = [a.window if n == row else _carried(a.window.count) for n, a in enumerate(axes)]
    after = [_carried(a.window.size) if n == row else a.window for n, a in enumerate(axes)]
    between = dense_strides([window.size for window in before])
    wide = np.dtype(f"float{sum_type(reduction).bits}")
    sources, results = tuple(a.source for a in axes), tuple(a.result for a in axes)
    # A divisor that is given is applied once. Any other has a factor for each axis.
    second = replace(reduction, result=wide, divisor=reduction.divisor and 1)
    return (
        arrange(PoolProblem(tuple(before), between, results, replace(reduction, source=wide))),
        arrange(PoolProblem(tuple(after), sources, between, second)),
    )


def _carried(size: int) -> AxisWindow:
    return AxisWindow(size, size)
