"""Keeping `torch.compile` out of our Python, where it would only warn and compile in vain."""

import functools
import sys
from collections.abc import Callable
from typing import Any, cast

from poolwright.core.signatures import Function


def is_compiling() -> bool:
    """True only as Dynamo reads this. Where time counts, ask `"torch" in sys.modules` first."""
    return getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)()


def eagerly(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Breaks the graph that is being compiled, and calls `function` between its parts."""
    return sys.modules["torch.compiler"].disable(_hidden)(function, args, keywords)


def _hidden(function: Any, args: Any, keywords: Any) -> Any:
    from poolwright.arrays.torch_internals import hide_from_dynamo

    hide_from_dynamo(function.__code__, with_callees=True)
    return function(*args, **keywords)


def uncompiled(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if "torch" in sys.modules and is_compiling():
            return eagerly(call, *args, **keywords)
        return function(*args, **keywords)

    cast(Any, call).__kwdefaults__ = function.__kwdefaults__
    return cast(Function, call)
