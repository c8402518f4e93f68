"""What poolwright needs from a kind of array. The base class serves NumPy and array-likes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from poolwright.core.arguments import refusal
from poolwright.core.errors import ValidationError
from poolwright.core.spec import TensorSpec
from poolwright.devices import DeviceArray
from poolwright.runtime import memory

# An array's memory, not a copy of it. Both kinds have `dtype`, `shape`, `strides` and `device`.
View: TypeAlias = "np.ndarray[Any, Any] | DeviceArray"
# A name for the kind, then plain values, for a key of the call cache.
Signature: TypeAlias = tuple[Any, ...]


class Adapter:
    def tracks(self, array: Any) -> bool:
        """Whether the array's framework must see what is done to it, as for derivatives."""
        return False

    def view(self, array: Any, name: str) -> View:
        """The cells of `array`, to be read. `name` is the argument that it came in."""
        try:
            return np.asarray(array)
        except (TypeError, ValueError, OverflowError, RuntimeError, MemoryError) as error:
            raise refusal(name, array, f"NumPy cannot make an array of it: {error}") from error

    def writeable_view(self, array: Any) -> View:
        """The cells of `out=`, to be written."""
        if not isinstance(array, np.ndarray):
            raise refusal("out", array, "it must be an array that can be written in place")
        return self.view(array, "out")

    def wrote(self, array: Any) -> None:
        """Is told that the cells of `out=` have changed."""

    def empty(self, spec: TensorSpec, like: Any) -> tuple[Any, View]:
        """Memory for a result on the device of `like`: what `finish` takes, and its view."""
        array = host_empty(spec)
        return array, array

    def finish(self, result: Any, like: Any) -> Any:
        """A filled result from `empty`, as the kind of array that `like` is."""
        return result

    def labelled(self, operator: Any, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, which the framework's profiler shows under the operator's `label`."""
        return run

    def signature(self, array: Any) -> Signature | None:
        """All that `shortcut` relies on about an array, or None to take the full path."""
        return None

    def shortcut(
        self, executable: Any, outputs: Sequence[TensorSpec], like: Any
    ) -> Callable[[Any], Any] | None:
        """A quick function from an array with the signature of `like` to its new results."""
        return None


class MaskedAdapter(Adapter):
    def view(self, array: Any, name: str) -> View:
        raise ValidationError(
            f"{name} is a masked array, and its mask would be ignored here; pass {name}.filled(...)"
        )

    def writeable_view(self, array: Any) -> View:
        raise ValidationError("out is a masked array, but the result has no mask; pass out.data")


class ContainerAdapter(Adapter):
    """Dask and xarray, which the pooling functions take whole and never view."""

    def view(self, array: Any, name: str) -> View:
        library = type(array).__module__.partition(".")[0]
        plain = f"{name}.compute(), or go chunk by chunk" if library == "dask" else f"{name}.values"
        raise ValidationError(
            f"{name} is from {library}, whose arrays only the pooling functions and pyramid take; "
            f"pass {plain}"
        )


def host_empty(spec: TensorSpec) -> "np.ndarray[Any, Any]":
    """Uninitialised memory that matches `spec`."""
    try:
        if make := _dense_maker(spec):
            return make()
        low, high = spec.byte_bounds
        block = np.empty(high - low, np.uint8)
        return np.ndarray(spec.shape, spec.dtype, block, -low, spec.strides)
    except MemoryError:
        raise no_room(spec) from None


@functools.lru_cache(maxsize=256)
def _dense_maker(spec: TensorSpec) -> "Callable[[], np.ndarray[Any, Any]] | None":
    is_dense = spec.size and spec.strides == spec.dense().strides
    return memory.maker(spec.shape, spec.dtype, spec.strides) if is_dense else None


def no_room(spec: TensorSpec) -> ValidationError:
    return ValidationError(
        f"a result of shape {spec.shape} needs {spec.nbytes} bytes, which is more than is free; "
        "check the window arguments, or work in pieces"
    )
