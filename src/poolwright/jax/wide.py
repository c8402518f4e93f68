"""Derivative rules that work in 64 bits, whether or not `jax_enable_x64` is on.

JAX differentiates and transposes long after a call, outside any block that switched those types
on. So such a rule is a primitive with no 64-bit operand of its own, which is traced only as it is
compiled. Each transformation of it is the same primitive again, with the transformed function.
"""

import abc
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from poolwright.autodiff.step import Arrays
from poolwright.jax.namespace import DIFFERENTIATING

# The place and type of each argument in which a function is linear.
Linear: TypeAlias = tuple[tuple[int, Any], ...]

wide_p = Primitive("poolwright_derivative")
wide_p.multiple_results = True


class Function(abc.ABC):
    """Equal ones compute the same, so that JAX compiles each once."""

    @abc.abstractmethod
    def __call__(self, *arrays: Array) -> Arrays: ...

    def transposed(self, linear: Linear) -> "Function":
        """It takes a gradient for each result, and then the arguments that are not `linear`."""
        return _Transposed(self, linear)


def run(function: Function, *arrays: Array) -> Arrays:
    return tuple(wide_p.bind(*arrays, function=function))


def tangents(function: Function, arrays: Sequence[Array], given: Mapping[int, Array]) -> Arrays:
    """Of the results, from those that are `given` for some of the arguments."""
    return run(_Tangents(function, tuple(given)), *given.values(), *arrays)


def run_compiled(primitive: Primitive) -> None:
    """Has a primitive that is met outside `jit` compile a program of its own."""

    @functools.lru_cache(maxsize=1024)
    def program(**parameters: Any) -> Any:
        return jax.jit(lambda *arrays: primitive.bind(*arrays, **parameters))

    def evaluate(*arrays: Array, **parameters: Any) -> Any:
        with jax.disable_jit(False):
            return program(**parameters)(*arrays)

    primitive.def_impl(evaluate)


@contextmanager
def _differentiating() -> Iterator[None]:
    token = DIFFERENTIATING.set(True)
    try:
        yield
    finally:
        DIFFERENTIATING.reset(token)


@dataclass(frozen=True)
class _Tangents(Function):
    function: Function
    places: tuple[int, ...]

    def __call__(self, *arrays: Array) -> Arrays:
        given, fixed = arrays[: len(self.places)], arrays[len(self.places) :]

        def of_moving(*moving: Array) -> Arrays:
            moved = dict(zip(self.places, moving, strict=True))
            return self.function(*[moved.get(place, array) for place, array in enumerate(fixed)])

        with _differentiating():
            return tuple(jax.jvp(of_moving, tuple([fixed[p] for p in self.places]), given)[1])


@dataclass(frozen=True)
class _Transposed(Function):
    function: Function
    linear: Linear
    results: int = 1

    def __call__(self, *arrays: Array) -> Arrays:
        def of_linear(*linear: Array) -> Arrays:
            arguments = list(arrays[self.results :])
            for (place, _), array in zip(self.linear, linear, strict=True):
                arguments.insert(place, array)
            return self.function(*arguments)

        with _differentiating():
            transpose = jax.linear_transpose(of_linear, *[kind for _, kind in self.linear])
            return tuple(transpose(arrays[: self.results]))


@dataclass(frozen=True)
class _Batched(Function):
    function: Function
    axes: tuple[int | None, ...]

    def __call__(self, *arrays: Array) -> Arrays:
        return jax.vmap(self.function, self.axes)(*arrays)


@functools.lru_cache(maxsize=256)
def _types(*inputs: Any, function: Function) -> Any:
    with jax.enable_x64(True):
        return jax.make_jaxpr(lambda *arrays: function(*arrays))(*inputs).out_avals


def _lowered(context: Any, *operands: Any, function: Function) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(lambda *arrays: function(*arrays))(context, *operands)


def _differentiated(arrays: Any, given: Any, *, function: Function) -> tuple[Any, Any]:
    moving = {place: each for place, each in enumerate(given) if type(each) is not ad.Zero}
    return run(function, *arrays), tangents(function, arrays, moving)


def _transposed(gradients: Any, *arguments: Any, function: Function) -> list[Any]:
    linear = tuple([(i, a.aval) for i, a in enumerate(arguments) if ad.is_undefined_primal(a)])
    fixed = [argument for argument in arguments if not ad.is_undefined_primal(argument)]
    transpose = function.transposed(linear) if len(gradients) == 1 else None
    transpose = transpose or _Transposed(function, linear, len(gradients))
    spread = iter(run(transpose, *map(ad.instantiate_zeros, gradients), *fixed))
    return [next(spread) if ad.is_undefined_primal(argument) else None for argument in arguments]


def _batched(arrays: Any, axes: Any, *, function: Function) -> tuple[Any, Any]:
    results = run(_Batched(function, tuple(axes)), *arrays)
    return results, [0] * len(results)


wide_p.def_abstract_eval(_types)
ad.primitive_jvps[wide_p] = _differentiated
ad.primitive_transposes[wide_p] = _transposed
batching.primitive_batchers[wide_p] = _batched
mlir.register_lowering(wide_p, _lowered)
run_compiled(wide_p)
