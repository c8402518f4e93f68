"""One kernel call as a framework sees it: the forms of its results, and its derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from poolwright.autodiff.namespace import (
    Array,
)
from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.ops.operator import Operator

# A name from `steps.BUILDERS` and its arguments: numbers, strings, None, and sequences of them.
Request: TypeAlias = Sequence[Any]
# The arguments of an operator, as pairs of a name and a value.
Options: TypeAlias = Sequence[tuple[str, Any]]
Arrays: TypeAlias = tuple[Array, ...]
Runner: TypeAlias = Callable[..., Arrays]


class Form(NamedTuple):
    """A dense array whose axes lie in `order`, outermost first. Its sizes may be symbolic."""

    shape: tuple[int, ...]
    dtype: Any  # the framework's
    order: Sequence[int]


class Derivatives:
    """Of a step's first result by its first input. `run(request, *arrays)` is differentiable."""

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        raise NotImplementedError

    def backward(self, run: Runner, gradient: Array, *saved: Array) -> Array:
        raise NotImplementedError

    def tangent(self, run: Runner, tangent: Array, *saved: Array) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(Derivatives):
    """`forward` is linear in its first input, and `adjoint` is its transpose.

    Both take the step's other inputs and other results, which are indices.
    """

    forward: Request
    adjoint: Request

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs[1:] + results[1:]

    def backward(self, run: Runner, gradient: Array, *saved: Array) -> Array:
        return run(self.adjoint, gradient, *saved)[0]

    def tangent(self, run: Runner, tangent: Array, *saved: Array) -> Array:
        return run(self.forward, tangent, *saved)[0]


@dataclass(frozen=True)
class Recording(Derivatives):
    """They are those of another `request`, which gives the same result and then its indices."""

    request: Request


@dataclass(frozen=True)
class Composition(Derivatives):
    """They are those of `rule(run, *inputs)`, which works the result out in plain steps."""

    rule: Callable[..., Array]


@dataclass(frozen=True)
class Refused(Derivatives):
    """There are none, because of `reason`."""

    reason: str

    def error(self) -> ValidationError:
        return ValidationError(
            f"the input requires gradients, and there are none with {self.reason}; "
            "drop that, or detach the input"
        )

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return ()

    def backward(self, run: Runner, gradient: Array, *saved: Array) -> Array:
        raise self.error()

    def tangent(self, run: Runner, tangent: Array, *saved: Array) -> Array:
        raise self.error()


@dataclass(frozen=True)
class Step:
    """`operator` is called only once sizes are known. `layout` is that of the first input.

    A `dense` step reads inputs that lie as its result.
    The request of a step that `stacks` serves inputs that all have any one length on their first
    axis, along which nothing is mixed. Weights that have 1 there must be stretched to it.
    """

    results: tuple[Form, ...]
    operator: Callable[[], Operator]
    layout: str | None
    derivatives: Derivatives
    dense: bool = False
    needs_zero_point: bool = False
    stacks: bool = False
    quant: Quant | None = None  # of the first input
