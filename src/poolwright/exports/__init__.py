"""Plans as an object file and a C header, for programs that have no Python."""

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from poolwright.codegen.target import Target
from poolwright.core.arguments import choice, refusal
from poolwright.core.errors import ValidationError
from poolwright.exports import header, names
from poolwright.exports.function import function_of
from poolwright.exports.linking import link
from poolwright.ops.plan import Plan
from poolwright.runtime.targets import LINKED_TRIPLES, linked_target


def export(
    plans: Mapping[str, Plan], path: "str | os.PathLike[str]", *, system: str = "linux"
) -> tuple[Path, Path]:
    """Writes `path.o` and `path.h`, with a C function for each named plan, and returns both paths.

    >>> import tempfile, poolwright as pw
    >>> plan = pw.Pool("max", 2).configure(pw.TensorSpec((64,), "int8"), target="cortex-a53")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     code, header = export({"halve": plan}, f"{folder}/net")
    ...     "int halve(const int8_t *x, int8_t *y, void *workspace);" in header.read_text()
    True

    The plans are for one CPU. `system` is "linux", "android", "macos", "ios", "windows" or "none".
    """
    paths, system = paths_of(path), choice("system", system, LINKED_TRIPLES)
    target = linked_target(_common_target(plans), system)
    functions = [function_of(names.checked_name(name), plan) for name, plan in plans.items()]
    names.require_distinct((each, f.name) for f in functions for each in header.identifiers(f))
    linked = link(functions, target, system)
    text = header.header(functions, target, system, linked.stack_bytes)
    _write_all(paths, [linked.code, text.encode("ascii")])
    return paths


def paths_of(path: object) -> tuple[Path, Path]:
    """Those of the object and the header. `path` may be either."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if isinstance(text, str) and text.endswith((".o", ".h")):
        text = text[:-2]
    if not isinstance(text, str) or "\0" in text or os.path.basename(text) in ("", ".", ".."):
        raise refusal("path", path, "it must name the files, as 'build/net' does build/net.o")
    paths = Path(f"{text}.o"), Path(f"{text}.h")
    for each in paths:
        if each.exists() and not each.is_file():
            raise refusal("path", path, f"{each} exists and is no file; choose another")
    return paths


def _common_target(plans: object) -> Target:
    if not isinstance(plans, Mapping) or not plans:
        raise refusal("plans", plans, "it must be a dict of names and plans, as in {'pool1': plan}")
    firsts: dict[Target, str] = {}
    for name, plan in plans.items():
        if not isinstance(plan, Plan):
            raise refusal(f"plans[{name!r}]", plan, "it must be a plan, which configure returns")
        if plan.device != "cpu":
            rule = "only plans for a CPU can be exported; configure without device="
            raise refusal(f"plans[{name!r}].device", plan.device, rule)
        firsts.setdefault(plan.processor.target, f"{name!r} for {plan.target or 'this machine'}")
    if len(firsts) > 1:
        raise ValidationError(
            f"one object is for one CPU, but there are {' and '.join(firsts.values())}; "
            "configure them all with one target=, or export them apart"
        )
    return next(iter(firsts))


def _write_all(paths: Sequence[Path], contents: Sequence[bytes | bytearray]) -> None:
    """All or none: an old header beside a new object would give the wrong sizes."""
    paths = [Path(os.path.realpath(path)) for path in paths]
    with contextlib.ExitStack() as cleaning, contextlib.ExitStack() as undoing:
        drafts = []
        for path, content in zip(paths, contents, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".poolwright-", dir=path.parent)
            drafts.append(Path(cleaning.enter_context(folder), "new"))
            drafts[-1].write_bytes(content)
        for path, draft in zip(paths, drafts, strict=True):
            if path.exists():
                undoing.callback(path.replace(draft.with_name("old")).replace, path)
            draft.replace(path)
            undoing.callback(path.unlink)
        undoing.pop_all()
