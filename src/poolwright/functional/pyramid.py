"""Image pyramids."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolwright.arrays.dynamo import uncompiled
from poolwright.core.arguments import choice, refusal
from poolwright.core.geometry import resolve_windows
from poolwright.core.keywords import AxisList, Sizes
from poolwright.core.layout import lettered, pooled_axes
from poolwright.core.levels import is_per_level, refusing_factor
from poolwright.functional.dispatch import function_of
from poolwright.functional.hooks import container_for
from poolwright.functional.levels import Pyramid
from poolwright.kernels.statistics import STATISTICS
from poolwright.ops.placing import layout_of
from poolwright.runtime.calls import calls


@uncompiled
def pyramid(
    x: Any,
    factor: Sizes | Sequence[Sizes] = 2,
    *,
    levels: int | None = None,
    op: str = "avg",
    layout: str | None = None,
    axes: AxisList = None,
    cell_weights: Any = None,
    nodata: float | None = None,
    empty: float | None = None,
    out: Any = None,
    device: str | None = None,
) -> list[Any]:
    """Ever smaller levels: level i is `x` pooled by `factor**i`. `x` itself is not among them.

    >>> pyramid([1, 2, 3, 4, 9])
    [array([2, 4, 9]), array([2, 9]), array([4])]

    It stops after `levels`, or when nothing shrinks any more. `factor` may be a list with a tuple
    for each level, which says how much smaller it is than the one before. Partial blocks at the
    edges are kept, and integer means round half to even. `out` is a list of arrays, one for each
    level wanted.
    """
    statistic = STATISTICS[choice("op", op, STATISTICS)]
    call: Any = None
    if type(x) is np.ndarray and out is None and cell_weights is None:
        signature = x.shape, x.strides, x.dtype
        call = signature, Pyramid, type(statistic), factor, levels, layout, axes
        call += nodata, empty, device
        if make := calls.find(*call):
            return make(x)  # type: ignore[no-any-return]
    function = function_of(op)
    options = dict(function.__kwdefaults__ or {}, ceil_mode=True, nodata=nodata, empty=empty)
    options |= {"layout": layout, "device": device}
    if cell_weights is not None:
        if "cell_weights" not in options:
            raise refusal("cell_weights", cell_weights, f"{op!r} has no weights; drop them")
        options["cell_weights"] = cell_weights
    if hasattr(container_for(x), "NAMES_AXES"):
        options["axes"] = axes
    elif axes is not None:
        options["layout"], factor = _in_layout(np.ndim(x), axes, layout, factor)
    if "rounding" in options:
        options["rounding"] = "half_even"
    return Pyramid(function, options).of(x, factor, levels, out, call)


def _in_layout(rank: int, axes: Any, layout: str | None, factor: Any) -> tuple[str | None, Any]:
    """A layout for `axes`, and the factor for the axes that it pools."""
    order = layout_of(axes, layout, rank)[1]
    layout = lettered([axis in order for axis in range(rank)])

    def spread(entry: Any) -> tuple[int, ...]:
        with refusing_factor(entry):
            windows = resolve_windows([1] * rank, "X" * rank, entry, ceil_mode=True, order=order)
        return tuple(windows[axis].kernel for axis in pooled_axes(layout, rank))

    return layout, list(map(spread, factor)) if is_per_level(factor) else spread(factor)
