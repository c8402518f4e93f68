"""One object file from the functions' kernels, their constants and their entries."""

import functools
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from poolwright.codegen.program import Code
from poolwright.codegen.target import Target
from poolwright.core.errors import DeviceError, ValidationError
from poolwright.core.limits import MAX_OBJECT_DATA
from poolwright.exports import entries
from poolwright.exports.function import Function
from poolwright.runtime import llvm
from poolwright.runtime.native.builder import module_text
from poolwright.runtime.native.scheduler import GROWN_STACK

_DEFINITION = re.compile(r"^define (?:dso_local )?(\w+) @([\w.]+)(\(.*\) nounwind)", re.MULTILINE)
_SYMBOL = re.compile(r"@([\w.]+)")
_FRAME_EXTRAS = 80  # a return address, and aligning the frame for vectors
_RED_ZONE = 128
_MARK_BYTES = 32


class Linked(NamedTuple):
    code: bytearray
    stack_bytes: dict[str, int]  # for each function, if LLVM has told


def link(functions: Sequence[Function], target: Target, system: str) -> Linked:
    """Equal kernels and equal data are held once."""
    symbols: dict[Code | bytes, str] = {}
    needs: dict[str, set[str]] = {f.name: set() for f in functions}

    def symbol(f: Function, thing: Code | bytes) -> str:
        role = f.kernel if isinstance(thing, Code) else "data"
        needs[f.name].add(symbols.setdefault(thing, f"{f.name}.{role}.{len(symbols)}"))
        return symbols[thing]

    routines = [r for f in functions for r in entries.routines(f, functools.partial(symbol, f))]
    driver = module_text(target, routines, hosted=False)
    constants = {name: data for data, name in symbols.items() if isinstance(data, bytes)}
    if (size := sum(map(len, constants.values()))) > MAX_OBJECT_DATA:
        raise ValidationError(
            f"the plans hold {size} bytes, and the limit for one object is {MAX_OBJECT_DATA}; "
            "make the weights inputs, as in Conv().configure((x_spec, weights_spec))"
        )
    # Only the entries get names that C can spell, so no other can meet one of the caller's.
    shared = {name for _, name, _ in _DEFINITION.findall(driver) if "." not in name}
    public = {f"{f.name}.alone": f.name for f in functions}
    public |= {f"{f.name}.parallel": f.parallel_name for f in functions}
    names = public | {name: f"poolwright.runtime.{name}" for name in shared}
    parts = [_SYMBOL.sub(lambda found: "@" + names.get(found[1], found[1]), driver)]
    parts += [
        code.text().replace("@kernel_main", f"@{name}")
        for code, name in symbols.items()
        if isinstance(code, Code)
    ]
    attributes, flags = _conventions(target, system)

    def definition(found: re.Match[str]) -> str:
        linkage = "internal" if "." in found[2] else "dso_local"
        return f"define {linkage} {found[1]} @{found[2]}{found[3]} {attributes} {llvm.REPORT_FRAME}"

    text = _merged([_DEFINITION.sub(definition, part) for part in parts]) + flags
    text += "".join(_room(name, data) for name, data in constants.items())
    with llvm.frames_reported() as frames:
        code = llvm.object_code(text, target)
    if missing := llvm.undefined_symbols(code):
        raise DeviceError(
            f"the object would need {', '.join(missing)}, but may call nothing outside itself; "
            "please report this as a fault in poolwright"
        )

    def stack(f: Function) -> int:
        levels = [[f.name, f.parallel_name], [f"{f.name}.run"], needs[f.name]]
        levels += [[names[name]] for name in shared]
        sizes = (max((frames.get(name, 0) for name in level), default=0) for level in levels)
        return (GROWN_STACK if target.is_windows else _RED_ZONE) + sum(
            size + _FRAME_EXTRAS for size in sizes
        )

    return Linked(
        _filled(code, constants.values()), {f.name: stack(f) for f in functions if frames}
    )


def _conventions(target: Target, system: str) -> tuple[str, str]:
    """What the system expects of code: every function's attributes, and the module's flags."""
    if system == "none":  # nothing unwinds, and an interrupt may write just below the stack
        return "noredzone", ""
    if system not in ("linux", "android"):
        return "uwtable", ""
    # One object without these marks would turn off the guards of a whole program's branches.
    marks = ["cf-protection-branch", "cf-protection-return"]
    marks = marks if target.is_x86 else ["branch-target-enforcement", "guarded-control-stack"]
    flags = "".join(f'!{i} = !{{i32 8, !"{mark}", i32 1}}\n' for i, mark in enumerate(marks))
    attributes = "" if target.is_x86 else "".join(f' "{mark}"' for mark in marks)
    return f"uwtable{attributes}", f"!llvm.module.flags = !{{!0, !1}}\n{flags}"


def _merged(modules: Sequence[str]) -> str:
    lines = [line for module in modules for line in module.splitlines(keepends=True)]
    declarations = dict.fromkeys(line for line in lines if line.startswith("declare "))
    bodies = (line for line in lines if not line.startswith(("declare ", "target ")))
    return "".join([*declarations, *bodies])


def _room(name: str, data: bytes) -> str:
    """A constant for `_filled` to find. As text, weights would take 15 times their memory."""
    mark, rest = "\\" + _mark(data).hex("\\"), f"[{max(0, len(data) - _MARK_BYTES)} x i8]"
    parts = f'[{_MARK_BYTES} x i8] c"{mark}", {rest} zeroinitializer'
    return f"@{name} = internal constant {{[{_MARK_BYTES} x i8], {rest}}} {{{parts}}}, align 64\n"


def _mark(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_MARK_BYTES).digest()


def _filled(code: bytes, constants: Iterable[bytes]) -> bytearray:
    filled = bytearray(code)
    for data in constants:
        start = code.index(_mark(data))
        filled[start : start + len(data)] = data
    return filled
