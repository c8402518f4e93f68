"""A quantile in differentiable steps. Pooling the cells' ranks shows which of them make it."""

import itertools
import math
from typing import Any

from poolwright.autodiff.namespace import Array
from poolwright.autodiff.stencils import Taps, leaves_alone
from poolwright.autodiff.step import Runner
from poolwright.kernels.statistics.quantile import Point

_ABSENT = -(2**52)


def by_ranks(
    options: dict[str, Any], layout: str | None, taps: Taps, run: Runner, x: Array
) -> Array:
    """Of equal cells, the earlier has the lower rank. Each image of a batch is ranked apart."""
    xp, apart = taps.xp, len(list(itertools.takewhile(leaves_alone, taps.windows[:-1])))

    def rows(array: Array) -> Array:
        return array.reshape(*array.shape[:apart], math.prod(array.shape[apart:]))

    places = xp.argsort(rows(xp.detach(x)))
    ordered = xp.take_along_rows(rows(x), places)
    ranks = xp.cast(xp.argsort(places), "int64").reshape(x.shape)
    if (nodata := options.get("nodata")) is not None:
        ranks = xp.where(x != x if math.isnan(nodata) else x == nodata, _ABSENT, ranks)
    options = options | {"op": "quantile", "empty": _ABSENT, "dtype": "float64"}
    options["nodata"] = None if nodata is None else _ABSENT

    def pooled(method: str) -> Array:
        return run(
            ("pool", tuple((options | {"method": method}).items()), layout, taps.order), ranks
        )[0]

    def cells(rank: Array) -> Array:
        found = xp.take_along_rows(ordered, rows(xp.cast(rank, "int64").clip(min=0)))
        return xp.where(rank == _ABSENT, 0, found.reshape(rank.shape))

    place = pooled(options["method"])
    if not Point(options["q"], options["method"]).blends:
        return cells(place)
    low, high = pooled("lower"), pooled("higher")
    share = xp.cast((place - low) / (high - low).clip(min=1), x.dtype)
    return cells(low) * (1 - share) + cells(high) * share
