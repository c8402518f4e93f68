"""poolwright as a contender: the plain function call, allocation included."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import poolwright as pw
from poolwright.bench.cases import Case
from poolwright.bench.measure import Run

# The pooling that each of a case's operations is, and the keywords that make it so.
_POOLINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "l2": ("lp", {"p": 2}),
    "max_indices": ("max", {"return_indices": True}),
    "nanmean": ("avg", {"nodata": np.nan}),
}


def call_of(case: Case) -> tuple[str, dict[str, Any]]:
    """The operation, and the keywords that are not at their defaults."""
    op, options = _POOLINGS.get(case.op, (case.op, {}))
    defaults = Case("", "", (), "", "", 1)
    for name in ("stride", "padding", "dilation", "ceil_mode", "count_include_pad"):
        if getattr(case, name) != getattr(defaults, name):
            options = {**options, name: getattr(case, name)}
    if op == "im2col" and case.stride is None:  # its own default is 1, and a case's is the kernel
        options = {**options, "stride": case.kernel}
    return op, options


def operator_of(case: Case) -> pw.Pool | pw.Im2Col:
    op, options = call_of(case)
    if op == "im2col":
        return pw.Im2Col(case.kernel, **options)
    return pw.Pool(op, case.kernel, **options)


def plain_call(case: Case, x: Any) -> Callable[[], Any]:
    """As a user writes it: `partial` would spend longer on the keywords than a tiny call takes."""
    op, options = call_of(case)
    function = pw.im2col if op == "im2col" else getattr(pw, f"{op}_pool")
    names = {"function": function, "x": x, "kernel": case.kernel, "layout": case.layout, **options}
    keywords = "".join(f", {name}={name}" for name in ("layout", *options))
    call: Callable[[], Any] = eval(f"lambda: function(x, kernel{keywords})", names)
    return call


def runs(case: Case, threads: int) -> Iterator[Run]:
    x = case.input()
    spec = pw.TensorSpec(x.shape, x.dtype, layout=case.layout, strides=x.strides)
    plan = operator_of(case).configure(spec)
    yield Run(plain_call(case, x), label=plan.name, held_bytes=plan.workspace_bytes)
