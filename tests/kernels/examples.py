"""Calls that between them reach every registered CPU kernel, on every target.

Which call reaches which kernel is found out, not written down, so that tuning may move a call
from one kernel to another. A new kernel needs a call here for which it is the cheapest.
"""

import dataclasses
import functools
from unittest import mock

import numpy as np

import poolwright as pw
from poolwright.core.geometry import PAD_MODES
from poolwright.core.spec import dense_spec
from poolwright.kernels import registry, selector
from poolwright.kernels.expand import cpu as expand
from poolwright.kernels.reduce import cpu as reduce
from poolwright.kernels.spread import cpu as spread
from tests.support import gradients
from tests.support.arrays import DTYPES, FLOATS
from tests.support.cases import Case
from tests.support.probes import favouring

KERNELS = list(
    dict.fromkeys(
        selector.name_of(kernel)
        for kernel in (*reduce.kernels(), *expand.KERNELS, *spread.KERNELS, *spread.INDEXED)
    )
)
KERNELS.append("register_products")  # alone in its table
CONVOLVING = ("channel_filters", "register_products")
CONVOLVED = (*FLOATS, "int8", "uint8")

SAME = {"stride": 1, "padding": "same"}
HALVING = {"stride": 2, "padding": 1}

# Layout, shape, window, placing.
LAYERS = [
    ("CHW", [2, 9, 70], 3, HALVING),
    ("HWC", [7, 9, 70], 3, HALVING),
    ("HWC", [6, 70, 3], 2, {}),
    ("CHW", [70, 4, 4], 2, {}),
    ("CHW", [2, 5, 300], "global", {}),
    ("CHW", [70, 2, 2], 2, {}),
    ("HW", [30, 70], [9, 21], SAME),
    ("HW", [20, 70], 9, {}),
    ("CW", [70, 9], 40, {"stride": 7, "padding": 90, "dilation": 2}),
    ("HWC", [6, 70, 2], 2, {}),
    ("W", [1_000_000], "global", {}),
    ("HW", [20, 70], 17, {}),
    ("CW", [2, 900], 80, {"stride": 3}),
    ("W", [9000], 2000, SAME),
    ("W", [40_000], 400, SAME),
    ("HW", [400, 70], [61, 1], {**SAME, "dilation": [3, 1]}),
    ("HW", [12, 70], 5, {**SAME, "footprint": "drawn", "pad_mode": "reflect"}),
]
MEDIANS = [
    ("HW", [12, 70], 5, SAME),
    ("HW", [30, 60], "global", {}),
    ("W", [400], 1201, SAME),
    ("HW", [6, 24], 35, SAME),
    ("W", [200], 1201, {"stride": 1, "dilation": 5000, "padding": "same"}),
]
PATCHES = [
    ("CHW", [2, 9, 70], 3, {"padding": 1}),
    ("HWC", [6, 9, 70], 3, {"padding": 1}),
    ("HWC", [6, 70, 3], 3, {"padding": 1}),
    ("HWC", [6, 20, 40], 3, {"padding": 1, "patches": "columns"}),
    ("CHW", [2, 7, 70], [2, 16], {"stride": [2, 12]}),
    ("CHW", [2, 5, 300], [2, 40], {"stride": [1, 3], "dilation": [1, 2]}),
]
# Each type meets each kernel under the next of these that the kernel takes.
REDUCTIONS = [
    ("max_pool", {}),
    ("avg_pool", {"nodata": 1}),
    ("lp_pool", {"p": 1.5}),
    ("min_pool", {"return_indices": True}),
    ("sum_pool", {}),
    ("avg_pool", {}),
    ("mode_pool", {}),
]


def calls(dtype):
    def each(rows, name, **own):
        for layout, shape, window, placing in rows:
            yield Case(name, shape, dtype, window, {"layout": layout, **placing, **own})

    turn = DTYPES.index(dtype) % (len(REDUCTIONS) - 1)
    for name, options in [*REDUCTIONS[turn:-1], *REDUCTIONS[:turn], REDUCTIONS[-1]]:
        yield from each(LAYERS, name, **options)
    yield from each(MEDIANS, "median_pool", empty=0)
    if dtype in CONVOLVED:
        codes = {} if dtype in FLOATS else {"out_quant": [0.1, 5]}
        yield from each(PATCHES[1:2], "conv", groups=0, **codes)
        yield from each(PATCHES[2:3], "conv", filters=20, **codes)
    yield from each(PATCHES, "im2col", pad_mode=[None, *PAD_MODES][turn % 6])
    yield from each([("HWC", [9, 70, 3], 3, {"padding": 1})], "im2col", footprint="drawn")
    yield from each(PATCHES, "col2im")
    yield from each(LAYERS[:1], "max_unpool", return_indices=True)
    if dtype in FLOATS:
        for op in ("avg", "max", "lp"):
            yield from each(LAYERS[:-1], "gradient", op=op)


def example(name, dtype, target):
    """The first call of this type that reaches the kernel `name`, or None."""
    found, untried = _search(dtype, target)
    while name not in found and (case := next(untried, None)):
        if (program := program_of(case, target)) is not None:
            found.setdefault(program.name, case)
    return found.get(name)


def example_program(name, dtype, target):
    """The kernel's program for its example or, where it is never the cheapest, for any call."""
    # What is left for the kernel that fits everything may have nothing to fill a vector with.
    found = None if name == "window_lanes" else example(name, dtype, target)
    with favouring(name):
        programs = (program_of(case, target) for case in ([found] if found else calls(dtype)))
        return next((program for program in programs if program and program.name == name), None)


@functools.cache
def _search(dtype, target):
    return {}, calls(dtype)


def resized(case, axis, size):
    shape = list(case.shape)
    shape[axis] = size
    return dataclasses.replace(case, shape=shape)


class _Selected(Exception):
    pass


def program_of(case, target):
    """What the registry makes of a dense call, or None if it is refused. Nothing is compiled."""

    def stop(problem, _):
        raise _Selected(problem)

    try:
        operator, specs = _operator(case)
        with mock.patch.object(registry, "select", stop):
            operator.configure(specs)
    except _Selected as selected:
        return registry.select(selected.args[0], target)
    except pw.ValidationError:
        return None


def _operator(case):
    options = dict(case.options)
    case = dataclasses.replace(case, window=case._drawn(np.random.default_rng(0), options))
    layout = options.pop("layout")
    spec = pw.TensorSpec(case.shape, case.dtype, layout)
    if case.name == "gradient":
        return gradients.operator(spec, case.window, **options)
    if case.name == "conv":
        quants = {key: pw.Quant(*value) for key, value in options.items() if key.endswith("quant")}
        filters, options = case.filters(np.random.default_rng(0), case.options | quants)
        spec = pw.TensorSpec(
            case.shape, case.dtype, options.pop("layout"), options.pop("quant", None)
        )
        return pw.Conv(**options), (spec, *(pw.TensorSpec(a.shape, a.dtype) for a in filters))
    if case.name == "im2col":
        return pw.Im2Col(case.window, **options), spec
    if case.name == "col2im":
        (cols,) = pw.Im2Col(case.window, **options).describe(spec).outputs
        operator = pw.Col2Im(case.shape, case.window, layout=layout, **options)
        return operator, dense_spec(cols.shape, cols.dtype)
    if case.name == "max_unpool":
        return pw.Unpool(case.shape), pw.Pool("max", case.window, **options).describe(spec).outputs
    return pw.Pool.for_function(case.name, case.window, options), spec
