"""From the tallies of windows to the results of a statistic that votes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from poolwright.arrays import is_instance
from poolwright.core.dtypes import native
from poolwright.ops.tally import Tally

_ABOUT_CELLS = ("nodata", "empty", "quant", "out_quant", "activation")


def elected(tally: Tally, function: Callable[..., Any], options: dict[str, Any], like: Any) -> Any:
    """What `function` gives with these `options`, for cells of the kind and type of `like`.

    It is run on two cells for each window: its winner if it has any votes, and again if it has
    enough. So absent windows and quantisation follow the function's own rules.
    """
    winners, votes = tally.winners()
    absent = np.stack([votes < 1, votes < options["min_count"]]).reshape(2, -1)
    cells = np.stack([winners.ravel()] * 2).astype(native(like.dtype))
    if is_instance(like, "numpy.ma", "MaskedArray"):
        cells = np.ma.MaskedArray(cells, absent, fill_value=like._fill_value)
    elif options["nodata"] is not None:
        cells[absent] = options["nodata"]
    keywords = {name: options[name] for name in _ABOUT_CELLS}
    result = function(cells, (2, 1), min_count=min(2, options["min_count"]), **keywords)
    return result.reshape(tally.shape)
