"""Which names may become functions of C and C++."""

import re
from collections.abc import Iterable

from poolwright.core.arguments import refusal
from poolwright.core.errors import ValidationError

_KEYWORDS = [
    "alignas",
    "alignof",
    "and",
    "and_eq",
    "asm",
    "auto",
    "bitand",
    "bitor",
    "bool",
    "break",
    "case",
    "catch",
    "char",
    "class",
    "co_await",
    "co_return",
    "co_yield",
    "compl",
    "concept",
    "const",
    "const_cast",
    "consteval",
    "constexpr",
    "constinit",
    "continue",
    "contract_assert",
    "decltype",
    "default",
    "delete",
    "do",
    "double",
    "dynamic_cast",
    "else",
    "enum",
    "explicit",
    "export",
    "extern",
    "false",
    "float",
    "for",
    "fortran",
    "friend",
    "goto",
    "if",
    "inline",
    "int",
    "long",
    "mutable",
    "namespace",
    "new",
    "noexcept",
    "not",
    "not_eq",
    "nullptr",
    "operator",
    "or",
    "or_eq",
    "private",
    "protected",
    "public",
    "register",
    "reinterpret_cast",
    "requires",
    "restrict",
    "return",
    "short",
    "signed",
    "sizeof",
    "static",
    "static_assert",
    "static_cast",
    "struct",
    "switch",
    "template",
    "this",
    "thread_local",
    "throw",
    "true",
    "try",
    "typedef",
    "typeid",
    "typename",
    "typeof",
    "typeof_unqual",
    "union",
    "unsigned",
    "using",
    "virtual",
    "void",
    "volatile",
    "while",
    "xor",
    "xor_eq",
]
# A function of one of these names would silently stand in for the library's, in all the program.
_LIBRARY = [
    "abort",
    "abs",
    "assert",
    "calloc",
    "ceil",
    "clock",
    "close",
    "complex",
    "cos",
    "div",
    "erf",
    "errno",
    "exit",
    "exp",
    "fabs",
    "floor",
    "fma",
    "fmax",
    "fmin",
    "free",
    "index",
    "linux",
    "log",
    "main",
    "malloc",
    "memcmp",
    "memcpy",
    "memmove",
    "memset",
    "NULL",
    "offsetof",
    "open",
    "pow",
    "printf",
    "puts",
    "rand",
    "random",
    "read",
    "realloc",
    "remove",
    "round",
    "select",
    "signal",
    "sin",
    "sqrt",
    "std",
    "stderr",
    "stdin",
    "stdout",
    "system",
    "tanh",
    "time",
    "trunc",
    "unix",
    "unreachable",
    "write",
]
# Those of compilers, of <stdint.h>, and ours.
_RESERVED = re.compile(
    r"_.*|.*__.*|.*_t|(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MIN|MAX|WIDTH|C)"
    r"|(?i:poolwright)(_.*)?|llvm"
)
LONGEST = 200


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        rule = "it must be a C identifier: ASCII letters, digits and _, and no digit first"
    elif len(name) > LONGEST:
        rule = f"it may have up to {LONGEST} characters"
    elif name in _KEYWORDS:
        rule = "it is a keyword of C or C++; choose another"
    elif name in _LIBRARY or _RESERVED.fullmatch(name):
        rule = "C, its library or poolwright has reserved it; choose another"
    else:
        return "".join(name)  # a subclass, such as an enum, may print as something else
    raise refusal("name", name, rule)


def require_distinct(identifiers: Iterable[tuple[str, str]]) -> None:
    """Takes each identifier of a header, with the name of the plan that it is for."""
    owners: dict[str, str] = {}
    for identifier, name in identifiers:
        if identifier in owners:
            raise ValidationError(
                f"the plans {owners[identifier]!r} and {name!r} would both define {identifier}; "
                "rename one"
            )
        owners[identifier] = name
