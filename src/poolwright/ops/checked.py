"""Kernels that can find, as they run, that the call must be refused."""

from typing import Any

import numpy as np

from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.devices import Executable

FLAG = TensorSpec((1,), "int32")


class Checked:
    """Runs an `executable` whose last output is a flag, and raises if that gets set."""

    def __init__(self, executable: Executable, refusals: dict[int, str]) -> None:
        self.executable, self._refusals = executable, refusals
        self.workspace_bytes = executable.workspace_bytes

    @property
    def units(self) -> int:
        return self.executable.units

    def run(self, *arrays: Any, **how: Any) -> None:
        flag = np.zeros(FLAG.shape, FLAG.dtype)
        self.executable.run(*arrays, flag, **how)
        self.require_clear(flag[0])

    def launch_raw(self, threads: int, *addresses: int) -> None:
        """As that of a CPU's executable."""
        flag = np.zeros(FLAG.shape, FLAG.dtype)
        self.executable.launch_raw(threads, *addresses, flag)  # type: ignore[attr-defined]
        self.require_clear(flag[0])

    def require_clear(self, flag: float) -> None:
        if flag:
            raise ValidationError(self._refusals[int(flag)])
