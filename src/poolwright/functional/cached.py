"""Public functions whose repeated calls go through the call cache."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from poolwright.arrays import adapter_for
from poolwright.arrays.dynamo import eagerly, is_compiling
from poolwright.core.signatures import Binder, Function, Keyword, parameters, unpacked
from poolwright.runtime.calls import calls

# `run(function, x, arguments, options)` does a call that the cache does not know. `arguments` are
# all but `x`, by name, and `options` are for `apply` to keep the call under, if it can be kept.
Run: TypeAlias = Callable[[Callable[..., Any], Any, dict[str, Any], tuple[Any, ...] | None], Any]


def cached(run: Run) -> Callable[[Function], Function]:
    """Decorates the declaration of a function of one array, whose body is `run`."""

    def decorate(declaration: Any) -> Any:
        return write_cached(declaration, unpacked(declaration), run, declaration.__name__)

    return decorate


def write_cached(
    declaration: Callable[..., Any], keywords: Mapping[str, Keyword], run: Run, name: str
) -> Any:
    """`name` tells this function's calls from all others in the cache.

    A key holds the arguments as they were given, so a keyword that is left out costs nothing.
    """
    bind, array = Binder(declaration, keywords), parameters(declaration)[0]

    def function(x: Any = ..., /, *args: Any, out: Any = None, **given: Any) -> Any:
        if "torch" in sys.modules and is_compiling():
            return eagerly(function, *(args if x is ... else (x, *args)), out=out, **given)
        # Cell weights may be as large as `x`, so they make no part of a key.
        if keyed := given.get("cell_weights") is None:
            result = calls.call(x, out, name, args, given)
            if result is not None:
                return result
            # What that is to NumPy's arrays, an adapter's shortcut is to other kinds.
            signature = out is None and adapter_for(x).signature(x)
            if signature and (shortcut := calls.find(signature, name, args, given)):
                return shortcut(x)
        by_place = x is not ...
        arguments = bind((x, *args) if by_place else args, given | {"out": out})
        options = (name, args, given) if keyed and by_place else None
        return run(function, arguments.pop(array), arguments, options)

    def prepared(**given: Any) -> Any:
        """The function of `x` and `out` alone. Its calls spend no time on keying `given`."""
        arguments = bind((None,), given)
        del arguments[array]
        return write_cached(
            _of_arrays,
            {},
            lambda _, x, own, options: run(function, x, arguments | own, options),
            f"{name} {os.urandom(12).hex()}",  # unique even in a process that it is sent to
        )

    function.prepared = prepared  # type: ignore[attr-defined]
    return bind.label(function)


def _of_arrays(x: Any, *, out: Any = None) -> Any: ...
