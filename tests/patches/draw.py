"""Random calls of the functions on patches."""

import math

import numpy as np

import poolwright as pw
from poolwright import reference
from poolwright.core.geometry import PAD_MODES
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
    if rng.random() < 0.5:
        each = [pick(rng, (*PAD_MODES, None)) for _ in kernel]
        options |= {"pad_mode": pick(rng, (*PAD_MODES, each)), "pad_value": pick(rng, (0, 1))}
    if rng.random() < 0.3:
        options["footprint"] = rng.random(kernel) < 0.6
        options["footprint"].flat[rng.integers(math.prod(kernel))], kernel = True, None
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
    layout, dtype = options["layout"], pick(rng, (*FLOATS, "float32", "int8", "int8", "uint8"))
    if rng.random() < 0.15:
        kernel, options = (1,) * len(kernel), {"layout": layout}
    channels = shape[layout.index("C")]
    groups = options["groups"] = math.gcd(channels, pick(rng, (1, 1, 2, 120, channels)))
    if rng.random() < 0.4:
        modes = None, "constant", "edge", "reflect", "symmetric", "wrap"
        each = tuple(pick(rng, modes) for _ in kernel)
        options |= {"pad_mode": pick(rng, (each, each[0])), "pad_value": pick(rng, (0, 3))}
    filters = pick(rng, (1, 1, 1, 2) if groups == channels else (1, 2, 3, 5, 8, 17, 24, 40))
    arrays, numbers = filters_for(rng, dtype, layout, channels // groups, groups * filters, kernel)
    weights, bias = (array if array is None else awkward(rng, array) for array in arrays)
    return awkward(rng, values(rng, shape, dtype)), (weights, bias), options | numbers


def filters_for(rng, dtype, layout, channels, outputs, kernel):
    """Weights and any bias, and the keywords about numbers, for cells of `dtype`."""
    first = layout.index("C") < min(layout.find(letter) % 9 for letter in "DHWZYX")
    shape = (outputs, channels, *kernel) if first else (outputs, *kernel, channels)
    options = {"activation": pick(rng, (None, None, "relu", "relu6", (-0.7, 1.25)))}
    if dtype in FLOATS:
        dtype = pick(rng, (dtype, dtype, dtype, "float16"))
        return (values(rng, shape, dtype), pick(rng, (None, values(rng, outputs, dtype)))), options

    def codes(kind, size=None):
        return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max + 1, size, kind)

    kind = pick(rng, (dtype, "int8"))
    centre = pick(rng, (*[0 if kind == "int8" else 128] * 3, codes(kind), codes(kind, outputs)))
    size = pick(rng, (1, 1, 1, 300)) / math.sqrt(math.prod(shape[1:]))
    scales = size * rng.uniform(0.002, 0.01, pick(rng, (None, outputs, outputs)))
    options |= {
        "quant": pw.Quant(rng.uniform(0.02, 0.05), int(codes(dtype))),
        "weight_quant": pw.Quant(scales, centre),
        "out_quant": pw.Quant(rng.uniform(0.02, 0.05), int(codes(dtype))),
        "rounding": pick(rng, ("litert", "litert", "xnnpack", "onnxruntime")),
    }
    if rng.random() < 0.15:
        options |= {"out_quant": None, "activation": None}
    bias = pick(rng, (None, rng.integers(-9999, 9999, outputs, "int32")))
    return (codes(kind, shape), bias), options


CALLS = {"im2col": im2col_call, "col2im": col2im_call, "conv": conv_call}
