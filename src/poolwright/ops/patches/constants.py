"""Arrays that an operator is given once, and its plan uses in every run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.arrays import adapter_for
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import as_dtype
from poolwright.devices import Executable


def host_constant(name: str, array: Any) -> NDArray[Any]:
    view = adapter_for(array).view(array, name)
    if not isinstance(view, np.ndarray):
        raise refusal(f"{name}.device", view.device, "it must be in host memory; copy it there")
    as_dtype(view.dtype, f"{name}.dtype")
    return view


class WithConstants:
    """An executable of one input, made from one that reads the `constants` after that."""

    def __init__(self, executable: Executable, constants: Sequence[NDArray[Any]]) -> None:
        self._executable, self._constants = executable, constants
        self.workspace_bytes, self.units = executable.workspace_bytes, executable.units

    def run(self, *arrays: Any, part: tuple[int, int] | None = None) -> Any:
        return self._executable.run(arrays[0], *self._constants, *arrays[1:], part=part)
