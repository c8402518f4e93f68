"""A quantile in differentiable steps. Pooling the cells' ranks shows which of them make it."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from poolwright.kernels.statistics.quantile import Point
from poolwright.torch.step import Runner

_ABSENT = -(2**52)


def by_ranks(
    options: dict[str, Any], layout: str | None, order: Sequence[int], run: Runner, x: Tensor
) -> Tensor:
    """Of equal cells, the earlier has the lower rank."""
    ordered, places = x.flatten().sort(stable=True)
    ranks = places.argsort().view(x.shape)
    if (nodata := options.get("nodata")) is not None:
        ranks = ranks.masked_fill(x.isnan() if math.isnan(nodata) else x == nodata, _ABSENT)
    options = options | {"op": "quantile", "empty": _ABSENT, "dtype": "float64"}
    options["nodata"] = None if nodata is None else _ABSENT

    def pooled(method: str) -> Tensor:
        return run(("pool", tuple((options | {"method": method}).items()), layout, order), ranks)[0]

    def cells(rank: Tensor) -> Tensor:
        return ordered[rank.long().clamp(min=0)].masked_fill(rank == _ABSENT, 0)

    place = pooled(options["method"])
    if not Point(options["q"], options["method"]).blends:
        return cells(place)
    low, high = pooled("lower"), pooled("higher")
    share = ((place - low) / (high - low).clamp(min=1)).to(x.dtype)
    return cells(low) * (1 - share) + cells(high) * share
