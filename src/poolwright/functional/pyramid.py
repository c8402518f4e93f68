"""Image pyramids."""

import itertools
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from poolwright.arrays import adapter_for, is_instance
from poolwright.core.arguments import choice, integer, refusal
from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.functional.dispatch import masked_out_cells
from poolwright.functional.pooling import Sizes, avg_pool, max_pool, min_pool, mode_pool, sum_pool
from poolwright.ops import binding
from poolwright.ops.pool import Pool

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "avg": avg_pool,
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
    out: Any = None,
    device: str | None = None,
) -> list[Any]:
    """Ever smaller levels, each pooled from the one before. `x` itself is not among them.

    >>> pyramid([1, 2, 3, 4, 9])
    [array([2, 4, 9]), array([3, 9]), array([6])]

    It stops after `levels`, or when nothing shrinks any more. Partial blocks at the edges are
    kept, and integer means round half to even, so that brightness does not drift. `out` is a
    list of arrays, one for each level wanted.
    """
    function = _FUNCTIONS[choice("op", op, _FUNCTIONS)]
    options: dict[str, Any] = {"ceil_mode": True, "nodata": nodata}
    if op == "avg":
        options["rounding"] = "half_even"
    pool = partial(function, kernel=factor, layout=layout, device=device, **options)
    if levels is not None:
        levels = integer("levels", levels, 0, 2**31 - 1)
    if isinstance(factor, str):
        raise refusal("factor", factor, "it must be an integer, or one for each pooled axis")
    if not hasattr(x, "shape") and not hasattr(x, "sizes"):
        x = adapter_for(x).view(x, "x")
    result: list[Any] = []
    try:
        if out is not None:
            _check_out(out, levels, x, Pool(op, factor, **options), layout)
            levels = len(out)
        while len(result) != levels:
            level = pool(x, out=None if out is None else out[len(result)])
            if out is None and _shape(level) == _shape(x):
                break
            result.append(level)
            x = level
    except ValidationError as error:
        raise ValidationError(re.sub("^kernel=", "factor=", str(error))) from None
    return result


def _shape(array: Any) -> Any:
    return tuple(array.shape) if hasattr(array, "shape") else dict(array.sizes)  # or a Dataset


def _check_out(out: Any, levels: int | None, x: Any, operator: Pool, layout: str | None) -> None:
    """Refuses a fault in any level before the first is written."""
    if not isinstance(out, list | tuple) or levels not in (None, len(out)):
        raise refusal("out", out, "it must be a list with one array for each level")
    if is_instance(x, "numpy.ma", "MaskedArray"):
        x, out = x.data, list(map(masked_out_cells, out))
    views = [adapter_for(x).view(x, "x"), *map(binding.out_view, out)]
    binding.require_one_device(views, views[0].device)
    binding.require_apart(views[:1], views[1:])
    specs = [TensorSpec(view.shape, view.dtype, layout, strides=view.strides) for view in views]
    for source, level in itertools.pairwise(specs):
        if not (status := operator.validate(source, level)):
            raise ValidationError(status.reason)
