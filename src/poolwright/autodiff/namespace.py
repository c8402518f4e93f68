"""The arithmetic that derivative rules need of a framework, beyond operators and indexing."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from poolwright.functional.hooks import NAMESPACES

# A framework's. Besides operators, rules use `shape`, `ndim`, `dtype`, `reshape`, `sum`, `clip`.
Array: TypeAlias = Any


class Namespace(Protocol):
    """New arrays lie on the device of `like`. A `dtype` is the framework's, or a name."""

    def dtype_of(self, dtype: Any) -> Any: ...

    def cast(self, x: Array, dtype: Any) -> Array: ...

    def detach(self, x: Array) -> Array: ...

    def asarray(self, values: Any, like: Array) -> Array: ...

    def full(self, shape: Sequence[int], value: float, dtype: Any, like: Array) -> Array: ...

    def ones_like(self, x: Array) -> Array:
        """Only to be read, so it need take no memory."""

    def arange(self, start: int, stop: int, like: Array) -> Array: ...

    def where(self, condition: Array, x: Any, y: Any) -> Array: ...

    def sign(self, x: Array) -> Array: ...

    def sqrt(self, x: Array) -> Array: ...

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array: ...

    def take(self, x: Array, indices: Array, axis: int) -> Array: ...

    def argsort(self, x: Array) -> Array:
        """Stable, and along the last axis."""

    def take_along_rows(self, x: Array, indices: Array) -> Array: ...

    def added_at(self, values: Array, indices: Array, length: int) -> Array:
        """Sums along a last axis of this `length`. The indices broadcast to the values."""

    def spaced(self, x: Array, steps: Sequence[int]) -> Array:
        """With its cells so far apart along each axis, and zeros between them."""

    def order(self, x: Array) -> tuple[int, ...]:
        """Its axes in memory, outermost first."""

    def wants_derivatives(self, x: Array) -> bool: ...

    def may_differentiate(self) -> bool:
        """Whether the derivative that is being worked out may be differentiated in turn."""

    def is_symbol(self, size: Any) -> bool: ...

    def holds(self, condition: Any) -> bool:
        """Of sizes. Where they are symbols, a graph then relies on the answer."""

    def always_holds(self, condition: Any) -> bool: ...


def namespace_of(x: Array) -> Namespace:
    found: Namespace = NAMESPACES.find(x)
    return found


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def is_floating(dtype: Any) -> bool:
    return "float" in dtype_name(dtype)


def is_quantised(dtype: Any) -> bool:
    return dtype_name(dtype).startswith("q")


def widened(x: Array) -> Array:
    """A float of 16 bits as float32."""
    return x if x.dtype.itemsize > 2 else namespace_of(x).cast(x, "float32")
