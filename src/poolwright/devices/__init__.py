"""Where programs run, and finding such a place by its name.

Each kind of device is a module of this package with `open_device(index) -> Device`, which
raises DeviceError if it is absent, and `device_count() -> int`, which never raises.
"""

import functools
import importlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from poolwright.codegen.program import Program
from poolwright.codegen.target import Target
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import DType
from poolwright.core.spec import TensorSpec

_ACCELERATORS = ("opencl", "cuda")


class DeviceArray(NamedTuple):
    """An array in an accelerator's memory. Strides count bytes."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: str  # such as "cuda:0"
    address: int  # of cell (0, ..., 0), counted from the start of `memory` if there is one
    memory: Any = None  # an OpenCL buffer
    stream: Any = None  # where work on this array is queued


class Executable(Protocol):
    """A loaded program. It checks nothing: arrays are the inputs, then the outputs, as loaded."""

    @property
    def workspace_bytes(self) -> int: ...

    @property
    def units(self) -> int:
        """How many pieces `part=(first, last)` can choose from."""

    def run(self, *arrays: Any, part: tuple[int, int] | None = None, workspace: Any = None) -> Any:
        """Runs on NumPy arrays. An accelerator copies them there and back, or queues the work
        on the first one's stream if they are all `DeviceArray`s."""


class Device(Protocol):
    @property
    def name(self) -> str:
        """The name in full: "cpu", "opencl:0", "cuda:1"."""

    @property
    def target(self) -> Target: ...

    def load(
        self, program: Program, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> Executable: ...

    def assembly(self, program: Program) -> str: ...


def find_device(name: object) -> Device:
    """The device called "cpu", "opencl", "opencl:1", "cuda" or the like."""
    text = str(name) if type(name).__module__ == "torch" else name
    found = re.fullmatch(r"(\w+)(?::([0-9]{1,6}))?", text) if isinstance(text, str) else None
    if found is None or not (found[1] in _ACCELERATORS or text == "cpu"):
        rule = "it must be 'cpu', 'opencl', 'cuda', or one that poolwright.devices() lists"
        raise refusal("device", name, rule)
    return _open(found[1], int(found[2] or 0))


def devices() -> list[str]:
    """The names that `device=` accepts on this machine.

    >>> devices()[0]
    'cpu'
    """
    names = ["cpu"]
    for kind in _ACCELERATORS:
        names += [f"{kind}:{index}" for index in range(_module(kind).device_count())]
    return names


@functools.cache
def _open(kind: str, index: int) -> Device:
    device: Device = _module("host" if kind == "cpu" else kind).open_device(index)
    return device


def _module(kind: str) -> Any:
    return importlib.import_module(f"poolwright.devices.{kind}")
