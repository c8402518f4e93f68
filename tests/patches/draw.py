"""Random calls of the functions on patches."""

import math

import numpy as np

import poolwright as pw
from poolwright import reference
from tests.support.arrays import AWKWARD, DTYPES, FLOATS, QUANTISED, values
from tests.support.memory import SIDES, guarded

LAYOUTS = ("W", "HW", "NCW", "NWC", "HWC", "CHW", "NCDHW", "NDHWC", "TZCYX", *["NCHW", "NHWC"] * 3)


def pick(rng, options):
    return options[rng.integers(len(options))]


def geometry(rng, layouts=LAYOUTS):
    """A shape, a kernel, and keywords under which at least one window fits."""
    layout = pick(rng, layouts)
    rank = sum(letter in "DHWZYX" for letter in layout)
    placing = pick(rng, ("same", "valid", None, None))
    same = placing == "same"
    shape, axes = [], []
    for letter in layout:
        if letter in "NTC":
            shape.append(pick(rng, (1, 2, 3, 3, 4, 6, 8, 17, 40) if letter == "C" else (1, 2)))
            continue
        last = len(axes) == rank - 1
        kernel = pick(rng, (1, 2, 3, 3, 4, 5, 7, 8, 16, 19) if last else (1, 2, 3))
        stride = 1 if same else pick(rng, (1, 1, 2, 2, 3, 4, kernel, kernel, max(1, kernel - 2)))
        dilation = pick(rng, (1, 1, 1, 1, 1, 2, 3))
        span = dilation * (kernel - 1) + 1
        pads = pick(rng, [(0, 0), (span // 2,) * 2, tuple(rng.integers(0, span + 2, 2).tolist())])
        pads = (0, 0) if placing == "valid" else pads
        longest = pick(rng, {1: (9, 200, 3000), 2: (9, 40, 150), 3: (9, 40)}[rank]) if last else 7
        shape.append(max(1, span - sum(pads)) + int(rng.integers(longest)))
        axes.append((kernel, stride, dilation, pads))
    kernel, stride, dilation, padding = zip(*axes, strict=True)
    padding = placing or padding
    options = {"stride": stride, "dilation": dilation, "padding": padding, "layout": layout}
    return tuple(shape), kernel, options


def awkward(rng, x):
    if rng.random() < 0.25 and x.dtype.name != "bfloat16":
        x = AWKWARD[pick(rng, list(AWKWARD))](x)
    return guarded(x, pick(rng, SIDES))


def _matrix_options(rng):
    ceil_mode = pick(rng, (False, False, True, "keep"))
    return {"ceil_mode": ceil_mode, "patches": pick(rng, (None, None, "rows", "columns"))}


def im2col_call(rng):
    shape, kernel, options = geometry(rng)
    dtype, layout = pick(rng, DTYPES), options["layout"]
    options |= _matrix_options(rng)
    if dtype in QUANTISED and rng.random() < 0.7:
        options["quant"] = pw.Quant(0.5, int(rng.integers(1, 100)))
    elif rng.random() < 0.15:
        options["bias"] = True
    if "C" in layout:
        pad = pick(rng, (0, 0, 0, 1, 3)) if layout.endswith("C") else 0
        groups = math.gcd(shape[layout.index("C")] + pad, pick(rng, (1, 1, 1, 2, 120)))
        options |= {"channel_pad": pad, "groups": groups}
    return awkward(rng, values(rng, shape, dtype)), (kernel,), options


def col2im_call(rng):
    shape, kernel, options = geometry(rng)
    options |= _matrix_options(rng)
    matrix = reference.im2col(np.zeros(shape, "int8"), kernel, **options).shape
    dtype = pick(rng, (*DTYPES, *["float32"] * 6))
    options["overlap"] = pick(rng, ("sum", "mean"))
    flavour = pick(rng, ("plain", "plain", "special", "extreme")) if dtype in FLOATS else "ties"
    if rng.random() < 0.25:
        options["weights"], flavour = rng.integers(0, 20, kernel) / 8, "ties"
    elif dtype[-2:] != "64" or options["overlap"] == "mean":
        flavour = flavour if dtype in FLOATS else pick(rng, ("plain", "extreme"))
    return awkward(rng, values(rng, matrix, dtype, flavour)), (shape, kernel), options


def conv_call(rng):
    shape, kernel, options = geometry(rng, [layout for layout in LAYOUTS if "C" in layout])
    layout, dtype = options["layout"], pick(rng, (*FLOATS, "float32", "float32"))
    if rng.random() < 0.15:
        kernel, options = (1,) * len(kernel), {"layout": layout}
    channels = shape[layout.index("C")]
    groups = options["groups"] = math.gcd(channels, pick(rng, (1, 1, 2, 120)))
    outputs, each = groups * pick(rng, (1, 2, 5)), channels // groups
    first = layout.index("C") < min(layout.find(letter) % 9 for letter in "DHWZYX")
    weights = values(rng, (outputs, each, *kernel) if first else (outputs, *kernel, each), dtype)
    bias = pick(rng, (None, values(rng, outputs, dtype)))
    return awkward(rng, values(rng, shape, dtype)), (weights, bias), options


CALLS = {"im2col": im2col_call, "col2im": col2im_call, "conv": conv_call}
