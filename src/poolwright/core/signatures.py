"""From keywords that are declared once, in a `TypedDict`, to functions that have them all.

Editors and type checkers expand `**keywords: Unpack[...]` by themselves. For `help`, `inspect`
and speed, the function is written out when it is declared, as `dataclasses` writes `__init__`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_type_hints

Function = TypeVar("Function", bound=Callable[..., Any])


class Default:
    """`name: Annotated[type, Default(value)]` declares a keyword.

    A keyword that only one statistic has also says how it is checked: `check(name, value)` gives
    a hashable value, or refuses.
    """

    def __init__(self, value: Any, check: Callable[[str, Any], Any] | None = None) -> None:
        self.value, self.check = value, check


class Keyword(NamedTuple):
    name: str
    type: Any
    default: Any
    check: Any


@functools.cache
def declared(*groups: type) -> dict[str, Keyword]:
    """The keywords of these `TypedDict`s."""
    keywords = {}
    for group in groups:
        hints = group.__annotations__
        if not all(hasattr(hint, "__metadata__") for hint in hints.values()):
            hints = get_type_hints(group, include_extras=True)  # they are strings; this is slow
        for name, hint in hints.items():
            (default,) = hint.__metadata__
            keywords[name] = Keyword(name, hint.__origin__, default.value, default.check)
    return keywords


def unpacked(declaration: Callable[..., Any]) -> dict[str, Keyword]:
    """Those that its `**keywords` stands for."""
    return declared(*get_args(declaration.__annotations__["keywords"]))


def parted(group: type, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that are keywords of `group`, and the others."""
    others = dict(arguments)
    return {name: others.pop(name) for name in declared(group)}, others


def parameters(declaration: Callable[..., Any]) -> tuple[str, ...]:
    """Those that it names itself."""
    code = declaration.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def write_out(
    declaration: Callable[..., Any],
    keywords: Mapping[str, Keyword],
    body: str,
    names: dict[str, Any],
) -> Any:
    """`declaration` with `keywords` as parameters, and with a `body` that can see `names`.

    The body knows the function itself as `_function`.
    """
    own, positional = parameters(declaration), declaration.__code__.co_argcount
    listed = [*own[:positional], "*", *own[positional:], *keywords]
    scope: dict[str, Any] = names | {"__name__": declaration.__module__}
    source = f"def _function({', '.join(listed)}):\n    {body}"
    exec(compile(source, f"<{declaration.__qualname__}>", "exec"), scope)
    function = scope["_function"]
    function.__code__ = function.__code__.replace(co_name=declaration.__name__)
    for attribute in ("__name__", "__qualname__", "__doc__", "__defaults__"):
        setattr(function, attribute, getattr(declaration, attribute))
    function.__kwdefaults__ = {name: keyword.default for name, keyword in keywords.items()}
    types = {name: hint for name, hint in declaration.__annotations__.items() if name != "keywords"}
    function.__annotations__ = types | {name: keyword.type for name, keyword in keywords.items()}
    return function


def with_defaults(declaration: Function) -> Function:
    """Decorates a function so that its `keywords` hold each declared one, and no other."""
    keywords = unpacked(declaration)
    passed = [f"{name}={name}" for name in (*parameters(declaration), *keywords)]
    body = f"return _declared({', '.join(passed)})"
    return cast(Function, write_out(declaration, keywords, body, {"_declared": declaration}))
