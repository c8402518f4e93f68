"""A stretch of one thread's work in which ATen's pooling operators come to us first.

It is a dispatch key that the thread switches on, so it reaches every spelling of a call. Other
operators, other threads and whatever runs outside cost nothing more.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from poolwright.arrays.torch_internals import SpareKey, binding, hide_from_dynamo, saving_hooks
from poolwright.torch.substitutes import OPERATORS, attempt, find_way


class _Entry(threading.local):
    """What held when this thread entered its innermost scope."""

    hooks: Any = object()


_entry = _Entry()


def inside(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    was_on, outer_hooks = _key.is_on(), _entry.hooks
    try:
        _entry.hooks = saving_hooks()
        _key.switch(True)
        return function(*args, **kwargs)
    finally:
        _key.switch(was_on)
        _entry.hooks = outer_hooks


def outside(function: Callable[..., Any], /, *args: Any) -> Any:
    if not _key.is_on():
        return function(*args)
    try:
        _key.switch(False)
        return function(*args)
    finally:
        _key.switch(True)


def _kernel(name: str) -> Callable[..., Any]:
    theirs, count = binding(name), 2 if "unpool" in name else 1

    def kernel(*args: Any) -> Any:
        # A checkpoint that began in the scope is run again outside, and must save the same tensors.
        if not torch.is_grad_enabled() or saving_hooks() == _entry.hooks:
            tensors = args[:count]
            result = attempt(find_way((name, *args[count:]), *tensors)[1], *tensors)
            if result is not None:
                return result
        return outside(theirs, *args)

    hide_from_dynamo(kernel.__code__, with_callees=True)
    return kernel


_key = SpareKey({name: _kernel(name) for name in OPERATORS})
