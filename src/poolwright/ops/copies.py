"""The copy through which an array goes if a kernel cannot follow its strides."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.core.spec import TensorSpec
from poolwright.core.window import AxisWindow
from poolwright.devices import Executable, find_device

_TRANSPOSED_CELLS = 1 << 16  # NumPy moves fewer in less time than a kernel takes to find


def copy(source: NDArray[Any], destination: NDArray[Any]) -> None:
    """NumPy changes the order of the axes cell by cell, where im2col transposes tiles."""
    if source.size >= _TRANSPOSED_CELLS and source.dtype == destination.dtype:
        specs = (TensorSpec(a.shape, a.dtype, strides=a.strides) for a in (source, destination))
        if executable := _transposition(*specs):
            executable.run(source, destination)
            return
    np.copyto(destination, source)


@functools.lru_cache(maxsize=64)
def _transposition(source: TensorSpec, destination: TensorSpec) -> Executable | None:
    from poolwright.kernels import registry
    from poolwright.kernels.expand.problem import ExpandProblem
    from poolwright.kernels.windows.axis import axes_of

    is_usable = source.has_element_strides and destination.has_element_strides
    if not (is_usable and source.dtype.isnative) or source.order[-1] == destination.order[-1]:
        return None
    windows, device = [AxisWindow(size, size) for size in source.shape], find_device("cpu")
    axes = axes_of(windows, source=source.element_strides, result=destination.element_strides)
    program = registry.select(ExpandProblem.of(axes, source.dtype), device.target)
    return device.load(program, [source], [destination])
