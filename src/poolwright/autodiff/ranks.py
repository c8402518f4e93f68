"""A quantile in differentiable steps. Pooling the cells' ranks shows which of them make it."""

import math
from collections.abc import Sequence
from typing import Any

from poolwright.autodiff.namespace import (
    Array,
    namespace_of,
)
from poolwright.autodiff.step import Runner
from poolwright.kernels.statistics.quantile import Point

_ABSENT = -(2**52)


def by_ranks(
    options: dict[str, Any], layout: str | None, order: Sequence[int], run: Runner, x: Array
) -> Array:
    """Of equal cells, the earlier has the lower rank."""
    xp, flat = namespace_of(x), x.reshape(-1)
    places = xp.argsort(xp.detach(flat))
    ordered, ranks = flat[places], xp.cast(xp.argsort(places), "int64").reshape(x.shape)
    if (nodata := options.get("nodata")) is not None:
        ranks = xp.where(x != x if math.isnan(nodata) else x == nodata, _ABSENT, ranks)
    options = options | {"op": "quantile", "empty": _ABSENT, "dtype": "float64"}
    options["nodata"] = None if nodata is None else _ABSENT

    def pooled(method: str) -> Array:
        return run(("pool", tuple((options | {"method": method}).items()), layout, order), ranks)[0]

    def cells(rank: Array) -> Array:
        return xp.where(rank == _ABSENT, 0, ordered[xp.cast(rank, "int64").clip(min=0)])

    place = pooled(options["method"])
    if not Point(options["q"], options["method"]).blends:
        return cells(place)
    low, high = pooled("lower"), pooled("higher")
    share = xp.cast((place - low) / (high - low).clip(min=1), x.dtype)
    return cells(low) * (1 - share) + cells(high) * share
