"""Arrays that an operator is given once, and its plan uses in every run."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from poolwright.core.dtypes import as_dtype
from poolwright.devices import Executable
from poolwright.ops.placing import host_array


def host_constant(name: str, value: Any) -> NDArray[Any]:
    array = host_array(name, value)
    as_dtype(array.dtype, f"{name}.dtype")
    return array


class WithConstants:
    """An executable of so many `inputs`, made from one that reads the `constants` after those."""

    def __init__(
        self, executable: Executable, constants: Sequence[NDArray[Any]], inputs: int = 1
    ) -> None:
        self._inputs = inputs
        self.executable, self._constants = executable, constants
        self.workspace_bytes = executable.workspace_bytes

    @property
    def units(self) -> int:
        return self.executable.units

    def run(self, *arrays: Any, **how: Any) -> Any:
        return self.executable.run(
            *arrays[: self._inputs], *self._constants, *arrays[self._inputs :], **how
        )
