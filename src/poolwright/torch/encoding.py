"""A request as the arguments of a PyTorch operator: text, and a list of integers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from poolwright.arrays.torch_internals import is_jit_tracing
from poolwright.autodiff.step import Request
from poolwright.core.arguments import as_integer, refusal


def encode(value: Any, numbers: list[Any]) -> str:
    """JSON, with each integer moved to `numbers`, where a compiler may keep it symbolic."""
    if isinstance(value, tuple | list | range):
        return "[" + ",".join([encode(entry, numbers) for entry in value]) + "]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN")
    if isinstance(value, str) and value.isidentifier():
        return f'"{value}"'
    if isinstance(value, int | torch.SymInt | torch.fx.Proxy) or _is_traced_size(value):
        numbers.append(value)
        return "0"
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return encode(value.tolist(), numbers)
    if (number := as_integer(value)) is None:
        raise refusal("an argument", value, "it must be a number, a name, or a sequence of those")
    return encode(number, numbers)


def decode(text: str, numbers: Sequence[int]) -> Request:
    following = iter(numbers)
    request: Request = json.loads(text, parse_int=lambda _: next(following))
    return request


def _is_traced_size(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.int64 and is_jit_tracing()
