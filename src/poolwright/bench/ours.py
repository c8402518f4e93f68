"""poolwright as a contender: the plain function call, allocation included."""

from collections.abc import Iterator
from functools import partial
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


def runs(case: Case, threads: int) -> Iterator[Run]:
    x = case.input()
    op, options = _POOLINGS.get(case.op, (case.op, {}))
    defaults = Case("", "", (), "", "", 1)
    for name in ("stride", "padding", "dilation", "ceil_mode", "count_include_pad"):
        if getattr(case, name) != getattr(defaults, name):
            options = {**options, name: getattr(case, name)}
    if op == "im2col":
        function, operator = pw.im2col, pw.Im2Col(case.kernel, **options)
    else:
        function, operator = getattr(pw, f"{op}_pool"), pw.Pool(op, case.kernel, **options)
    plan = operator.configure(
        pw.TensorSpec(x.shape, x.dtype, layout=case.layout, strides=x.strides)
    )
    call = partial(function, x, case.kernel, layout=case.layout, **options)
    yield Run(call, label=plan.name, held_bytes=plan.workspace_bytes)
