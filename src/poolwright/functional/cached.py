"""Public functions whose repeated calls go through the call cache."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from poolwright.arrays import adapter_for
from poolwright.core.signatures import Function, Keyword, parameters, unpacked, write_out
from poolwright.runtime.calls import calls

# `run(function, x, arguments, options)` does a call that the cache does not know. `arguments` are
# all but `x`, by name, and `options` are for `apply` to keep the call under.
Run: TypeAlias = Callable[[Callable[..., Any], Any, dict[str, Any], tuple[Any, ...]], Any]


def cached(run: Run) -> Callable[[Function], Function]:
    """Decorates the declaration of a function of one array, whose body is `run`."""

    def decorate(declaration: Any) -> Any:
        return write_cached(declaration, unpacked(declaration), run, declaration.__name__)

    return decorate


def write_cached(
    declaration: Callable[..., Any], keywords: Mapping[str, Keyword], run: Run, name: str
) -> Any:
    """`name` tells this function's calls from all others in the cache.

    Plain parameters, handed straight to native code, are the only form cheap enough for a call
    that takes half a microsecond in all.
    """
    x, *others = parameters(declaration)
    names = (*others, *[keyword for keyword in keywords if keyword != "out"])
    options = ", ".join(["_name", *names])
    body = (
        f"_result = _calls.call({x}, out, {options}); "
        f"return _missed(_function, {x}, out, ({options})) if _result is None else _result"
    )
    if "cell_weights" in keywords:  # they may be as large as `x`, so they make no part of a key
        unkeyed = f"_missed(_function, {x}, out, ({options}), False)"
        body = f"if cell_weights is not None: return {unkeyed}\n    {body}"
    missed = functools.partial(_missed, run, names)
    return write_out(
        declaration, keywords, body, {"_calls": calls, "_missed": missed, "_name": name}
    )


def _missed(
    run: Run,
    names: tuple[str, ...],
    function: Any,
    x: Any,
    out: Any,
    options: tuple[Any, ...],
    keyed: bool = True,
) -> Any:
    """What `calls.call` is to NumPy's arrays, an adapter's shortcut is to other kinds."""
    signature = adapter_for(x).signature(x) if out is None and keyed else None
    if signature and (shortcut := calls.find(signature, *options)):
        return shortcut(x)
    return run(function, x, dict(zip(names, options[1:], strict=True), out=out), options)
