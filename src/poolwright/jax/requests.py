"""A request as text, which is all that a jaxpr or a compiled program holds of it."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from jax.core import ShapedArray

from poolwright.autodiff.step import Request, Step
from poolwright.autodiff.steps import BUILDERS
from poolwright.core.arguments import as_integer, refusal
from poolwright.core.dtypes import as_dtype, native
from poolwright.core.quant import Quant
from poolwright.jax.calls import call

Forms = tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]


def encode(request: Request) -> str:
    return json.dumps(request, separators=(",", ":"), default=_plain)


def forms_of(arrays: Iterable[Any]) -> Forms:
    return tuple([(tuple(array.shape), array.dtype) for array in arrays])


@functools.lru_cache(maxsize=1024)
def step_of(request: str, forms: Forms) -> Step:
    name, *arguments = _restored(json.loads(request))
    inputs = [ShapedArray(*form) for form in forms]
    return (BUILDERS | {"call": call})[name](*inputs, *arguments)


def _plain(value: Any) -> Any:
    if isinstance(value, Quant):
        return {"quant": [value.scale, value.zero_point]}
    if isinstance(value, np.ndarray):
        cells = value.astype(native(as_dtype(value.dtype)))
        return {"array": [cells.dtype.name, cells.shape, cells.tobytes().hex()]}
    if isinstance(value, np.generic):
        return value.item()
    if (number := as_integer(value)) is None:
        raise refusal("an argument", value, "it must be a number, a name, or a sequence of those")
    return number


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_restored, value))
    if not isinstance(value, dict):
        return value
    if "quant" in value:
        return Quant(*_restored(value["quant"]))
    dtype, shape, cells = value["array"]
    return np.frombuffer(bytes.fromhex(cells), as_dtype(dtype)).reshape(shape)
