"""JAX's arithmetic, as the `Namespace` of the derivative rules."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.lax import stop_gradient as detach
from jax.numpy import concatenate, ones_like, sign, sqrt, where

from poolwright.core.dtypes import as_dtype as dtype_of

__all__ = ["concatenate", "detach", "dtype_of", "ones_like", "sign", "sqrt", "where"]

DIFFERENTIATING = ContextVar("a rule is being differentiated", default=False)
may_differentiate = DIFFERENTIATING.get
holds = always_holds = bool


def cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype_of(dtype))


def asarray(values: Any, like: Array) -> Array:
    return jnp.asarray(values)


def full(shape: Sequence[int], value: float, dtype: Any, like: Array) -> Array:
    return jnp.full(shape, value, dtype_of(dtype))


def arange(start: int, stop: int, like: Array) -> Array:
    return jnp.arange(start, stop)


def take(x: Array, indices: Array, axis: int) -> Array:
    return jnp.take(x, indices, axis, mode="clip")


def argsort(x: Array) -> Array:
    return jnp.argsort(x, stable=True)


def take_along_rows(x: Array, indices: Array) -> Array:
    return jnp.take_along_axis(x, indices, -1, mode="clip")


def added_at(values: Array, indices: Array, length: int) -> Array:
    def of_row(values: Array, indices: Array) -> Array:
        return jnp.zeros(length, values.dtype).at[indices].add(values)

    sums: Array = jnp.vectorize(of_row, signature="(n),(n)->(m)")(values, indices)
    return sums


def spaced(x: Array, steps: Sequence[int]) -> Array:
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, step - 1) for step in steps])


def order(x: Array) -> tuple[int, ...]:
    """XLA hands a foreign call its arrays in this order, however it keeps them elsewhere."""
    return tuple(range(x.ndim))


def wants_derivatives(x: Array) -> bool:
    """It shows only in a primitive's rule, which refuses there."""
    return False


def is_symbol(size: Any) -> bool:
    return False
