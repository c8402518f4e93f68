"""Flooding a mask. A result depends on cells at any distance, so this is no `Operator`."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.core.spec import TensorSpec
from poolwright.devices import Executable, find_device
from poolwright.kernels import flood as kernel


def flooded(seeds: NDArray[Any], free: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
    """Which `free` cells can be reached from the `seeds`, by any number of these rows of steps."""
    margins = abs(steps).max(0)
    cells = np.zeros(2 * margins + seeds.shape, np.uint8)
    inner = cells[tuple(slice(m, m + n) for m, n in zip(margins, seeds.shape, strict=True))]
    np.maximum(free.view(np.uint8), seeds.view(np.uint8) * kernel.SEED, out=inner)
    stack = np.empty(cells.size, np.int64)  # of which few pages are ever touched
    _executable(cells.size, tuple((steps @ cells.strides).tolist())).run(cells.ravel(), stack)
    return np.equal(inner, kernel.FLOODED)


@functools.lru_cache(maxsize=64)
def _executable(cells: int, steps: tuple[int, ...]) -> Executable:
    device, specs = find_device("cpu"), [TensorSpec((cells,), type) for type in ("uint8", "int64")]
    return device.load(kernel.plan(cells, steps, device.target), [], specs)
