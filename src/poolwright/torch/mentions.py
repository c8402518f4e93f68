"""Whether a module's own code may call a function that pools, unfolds or folds.

It follows names, and runs nothing. A wrong yes costs a microsecond a call, and a wrong no leaves
that call to PyTorch.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import nn

_FUNCTION = re.compile(r"(adaptive_)?(max|avg|lp)_(un)?pool([123]d(_with_indices)?)?|(un)?fold")
_MOST_STEPS = 8  # from `forward`, through methods, helpers and decorators

Namespace = Mapping[str, Any]


def calls_pooling(module: nn.Module) -> bool:
    layers = {name for name, _ in module.named_children()}
    classes = [vars(kind) for kind in type(module).__mro__ if kind is not nn.Module]
    own: list[Namespace] = [vars(module), *classes]
    things, seen = [space["forward"] for space in own if "forward" in space], set()
    for _ in range(_MOST_STEPS):
        following: list[Any] = []
        for thing in {id(thing): thing for thing in things if id(thing) not in seen}.values():
            seen.add(id(thing))
            if type(thing) is FunctionType:
                if any(map(_FUNCTION.fullmatch, _names(thing.__code__) - layers)):
                    return True
                following += _named_by(thing, own)
            elif type(thing) in (list, tuple, dict):
                following += filter(callable, thing.values() if type(thing) is dict else thing)
            elif isinstance(thing, functools.partial):
                following.append(thing.func)
            elif type(thing).__name__ in ("method", "staticmethod", "classmethod"):
                following.append(thing.__func__)
            if type(thing) in (FunctionType, type(len)) and _FUNCTION.fullmatch(thing.__name__):
                return True
        things = following
    return False


def _named_by(function: FunctionType, own: list[Namespace]) -> Iterator[Any]:
    """What its names may stand for: attributes, globals, and what modules and classes hold."""
    names = _names(function.__code__)
    found = [*(function.__defaults__ or ()), *_closed_over(function)]
    if not _is_pytorchs(function.__globals__):
        found += [function.__globals__[name] for name in names if name in function.__globals__]
    holders = [vars(thing) for thing in found if issubclass(type(thing), ModuleType | type)]
    yield from found
    for space in own + [space for space in holders if not _is_pytorchs(space)]:
        yield from [space[name] for name in names if name in space]


def _is_pytorchs(space: Namespace) -> bool:
    """Its functions are known by their names, so there is no need to look into them."""
    return str(space.get("__name__")).partition(".")[0] == "torch"


def _closed_over(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # it was never assigned
            continue


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    """With those of the functions within it, and the strings that `getattr` might be given."""
    names = {*code.co_names, *(text for text in code.co_consts if isinstance(text, str))}
    return frozenset(names).union(*[_names(c) for c in code.co_consts if isinstance(c, CodeType)])
