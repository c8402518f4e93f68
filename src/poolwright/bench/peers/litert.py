"""LiteRT with XNNPACK: `invoke` alone, on an input that is already in place."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from poolwright.bench.cases import Array, Case
from poolwright.bench.measure import Run
from poolwright.bench.peers import transposing
from poolwright.bench.peers.litert_model import pool_model
from poolwright.bench.peers.slices import divisor
from poolwright.core.quant import Quant
from poolwright.core.window import AxisWindow

_TYPES = {
    "max": ("float32", "uint8", "int8"),
    "avg": ("float32", "float16", "uint8", "int8"),
    "l2": ("float32",),
}


@transposing
def runs(case: Case, threads: int) -> Iterator[Run]:
    plain = case.dilation == 1 and not (case.count_include_pad and case.padding)
    fits = case.channels_last and len(case.windows) <= 2 and case.dtype in _TYPES.get(case.op, ())
    if not plain or not fits:
        return
    rows, columns = (AxisWindow(1, 1), *case.windows)[-2:]
    agreed = [p for p in paddings(rows) if p in paddings(columns)]
    if not agreed:
        return
    padding, mirrored = agreed[0]
    axes = (1, 2) if mirrored else ()
    x = np.flip(case.input().reshape(-1, rows.size, columns.size, case.shape[-1]), axes)
    kernel, stride = (rows.kernel, columns.kernel), (rows.stride, columns.stride)
    quant = Quant(1.0, 0) if case.is_integer else None
    model = pool_model(case.op, x.shape, x.dtype, kernel, stride, padding, quant)
    interpreter = Interpreter(model_content=model, num_threads=threads)
    interpreter.allocate_tensors()
    fill = partial(interpreter.set_tensor, 0, x)
    fill()
    call = (lambda: (fill(), interpreter.invoke())) if case.view else interpreter.invoke

    def result(_: object) -> Array:
        y: Array = np.flip(interpreter.get_tensor(1), axes).reshape(case.pooled_shape)
        return y * np.sqrt(divisor(case)) if case.op == "l2" else y  # its L2 is a root mean square

    yield Run(call, result)


def paddings(w: AxisWindow) -> list[tuple[str, bool]]:
    """LiteRT's paddings that give these windows, each with whether the axis must be mirrored.

    "same" puts an odd cell at the end. A mirrored input moves it to the start, for equal work.
    """
    half = max(w.before + w.overhang, 0) // 2
    keeps_count = w.count == -(-w.size // w.stride)
    matches = {
        ("valid", False): not w.before and w.overhang <= 0,
        ("same", False): keeps_count and w.before == half,
        ("same", True): keeps_count and w.overhang == half,
    }
    return [padding for padding, match in matches.items() if match]
