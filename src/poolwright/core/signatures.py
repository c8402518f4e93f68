"""From keywords that are declared once, in a `TypedDict`, to functions that have them all.

Editors and type checkers expand `**keywords: Unpack[...]` by themselves. For `help` and
`inspect`, a `Binder` gives the function a signature that lists them.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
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


class Binder:
    """The parameters of a `declaration` whose `**keywords` are these."""

    def __init__(self, declaration: Callable[..., Any], keywords: Mapping[str, Keyword]) -> None:
        self._declaration, signature = declaration, inspect.signature(declaration)
        listed = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        self._positional = [p.name for p in listed if p.kind is not p.KEYWORD_ONLY]
        for name, type, default, _ in keywords.values():
            listed.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=type))
        self._signature = signature.replace(parameters=listed)
        self._keywords = {name: keyword.default for name, keyword in keywords.items()}
        self._defaults = {p.name: p.default for p in listed}
        self._required = [p.name for p in listed if p.default is p.empty]

    def __call__(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """Every parameter's value, in their order: `Signature.bind`, many times as quick."""
        given = dict(zip(self._positional, args, strict=False)) | keywords
        arguments = self._defaults | given
        is_surplus = len(given) < len(args) + len(keywords) or len(arguments) > len(self._defaults)
        if is_surplus or not all(map(given.__contains__, self._required)):
            try:
                self._signature.bind(*args, **keywords)
            except TypeError as error:
                raise TypeError(f"{self._declaration.__qualname__}() {error}") from None
        return arguments

    def label(self, function: Any) -> Any:
        """Gives the declared name and signature to a function that takes any arguments."""
        functools.update_wrapper(function, self._declaration)
        function.__signature__ = self._signature
        function.__kwdefaults__ = self._keywords | (function.__kwdefaults__ or {})
        return function


def with_defaults(declaration: Function) -> Function:
    """Decorates a function so that its `keywords` hold each declared one, and no other."""
    bind = Binder(declaration, unpacked(declaration))
    return cast(Function, bind.label(lambda *args, **keywords: declaration(**bind(args, keywords))))
