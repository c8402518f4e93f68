"""Image pyramids."""

from collections.abc import Callable
from functools import partial
from typing import Any

from poolwright.arrays import adapter_for
from poolwright.core.arguments import choice, integer, refusal
from poolwright.functional.pooling import Sizes, avg_pool, max_pool, min_pool, mode_pool, sum_pool

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "avg": partial(avg_pool, rounding="half_even"),
    "max": max_pool,
    "min": min_pool,
    "sum": sum_pool,
    "mode": mode_pool,
}


def pyramid(
    x: Any,
    factor: Sizes = 2,
    *,
    levels: int | None = None,
    op: str = "avg",
    layout: str | None = None,
    nodata: float | None = None,
    device: str | None = None,
) -> list[Any]:
    """Ever smaller levels, each pooled from the one before. `x` itself is not among them.

    >>> pyramid([1, 2, 3, 4, 9])
    [array([2, 4, 9]), array([3, 9]), array([6])]

    It stops after `levels`, or when nothing shrinks any more. Partial blocks at the edges are
    kept, and integer means round half to even, so that brightness does not drift.
    """
    pool = partial(
        _FUNCTIONS[choice("op", op, _FUNCTIONS)],
        ceil_mode=True,
        layout=layout,
        nodata=nodata,
        device=device,
    )
    if levels is not None:
        levels = integer("levels", levels, 0, 2**31 - 1)
    if isinstance(factor, str):
        raise refusal("factor", factor, "it must be an integer, or one for each pooled axis")
    if not hasattr(x, "shape") and not hasattr(x, "sizes"):
        x = adapter_for(x).view(x, "x")
    result: list[Any] = []
    while len(result) != levels:
        level = pool(x, factor)
        if _shape(level) == _shape(x):
            break
        result.append(level)
        x = level
    return result


def _shape(array: Any) -> Any:
    return tuple(array.shape) if hasattr(array, "shape") else dict(array.sizes)  # or a Dataset
