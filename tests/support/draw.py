"""Seeded random cases. A family has one operation, type, window and memory order, and so mostly
one kernel; its members differ in sizes and values."""

import dataclasses
import itertools
import math
import operator
import random

import numpy as np

from poolwright.core.geometry import PAD_MODES
from poolwright.kernels.statistics import STATISTICS
from poolwright.reference.numbers import limits, sum_type
from poolwright.reference.windows import per_axis, pooled_axes
from tests.support.arrays import DTYPES, FLAVOURS, FLOATS, INTEGERS, QUANTISED
from tests.support.cases import Case
from tests.support.memory import SIDES

POOLING = {
    "max_pool": 5,
    "min_pool": 2,
    "avg_pool": 6,
    "sum_pool": 2,
    "lp_pool": 2,
    "var_pool": 1,
    "std_pool": 2,
    "mode_pool": 2,
    "median_pool": 2,
    "quantile_pool": 2,
    "adaptive_avg_pool": 1,
    "adaptive_max_pool": 1,
    "resample": 2,
}
TYPED = ("median", "quantile", "avg", "sum", "lp", "var", "std")
SIZED = ("adaptive_avg_pool", "adaptive_max_pool", "resample")
OPERATIONS = POOLING | {"im2col": 2, "col2im": 2, "max_unpool": 1, "gradient": 2, "conv": 4}
BLENDING = ("avg", "median", "quantile")
LAYOUTS = ["NCHW", "NHWC"] * 3 + ["HW", "HWC", "CHW", "W", "NCW", "NWC", "DHW", "NCDHW", "NDHWC"]
EDGES = sorted({max(1, 2**power + step) for power in range(9) for step in (-1, 0, 1)})
MOST_TAPS = 100_000  # in all windows of a case, so that the reference stays quick


def family(seed, members=10, operations=OPERATIONS):
    """The cases that this seed stands for."""
    draw = random.Random(seed)
    name = draw.choices(list(operations), list(operations.values()))[0]
    dtype = draw.choice(["float32"] * 5 + ["uint8", "int8", "float16"] * 2 + list(DTYPES))
    if name == "gradient" and dtype not in FLOATS:
        dtype = draw.choice(FLOATS)
    if name == "conv" and dtype not in FLOATS:
        dtype = draw.choice(["int8", "int8", "uint8"])
    layout = _layout(draw, name)
    window, options = _window(draw, name, len(pooled_axes(layout, len(layout))))
    if set(layout) - set("DHW") or window == "global" or draw.random() < 0.5:
        options["layout"] = layout
    elif len(layout) > 2:  # without a layout, each argument has one entry per axis
        options |= {key: per_axis(options[key], len(layout)) for key in _per_axis_keys(options)}
        window = per_axis(window, len(layout))
    if name in POOLING:
        options |= _pooling_options(draw, name, dtype)
    elif name != "conv":
        options |= _other_options(draw, name, dtype, options.get("layout"), window)
    if name in (*POOLING, "im2col") and window != "global" and name not in SIZED:
        options |= _shaping_options(draw, name, len(pooled_axes(layout, len(layout))), options)
    masked = name in POOLING and "nodata" not in options and draw.random() < 0.06
    if (masked or "nodata" in options) and draw.random() < 0.4:
        options["min_count"] = draw.choice([2, 3, 5])
    storage, flavours = _storage(draw, dtype, layout), ("plain", *FLAVOURS)
    if name == "gradient":
        storage, flavours = {"order": storage.get("order")}, ("plain", "ties")
    if name == "conv":
        options, flavours = _layer_options(draw, dtype, layout, options), ("plain", "ties")
    case = Case(name, [], dtype, window, options, masked=masked, **storage)

    cases = []
    for shape in itertools.islice(_shapes(draw, case, layout), members):
        details = {"flavour": draw.choice(flavours), "seed": draw.randrange(1000)}
        details |= {"side": draw.choice(SIDES), "threads": draw.choice([1, 2, 3, 7])}
        cases.append(dataclasses.replace(case, shape=shape, **details))
    return cases


def _per_axis_keys(options):
    return [k for k in ("stride", "padding", "dilation") if isinstance(options.get(k), int)]


def _layout(draw, name):
    if name == "conv":
        return draw.choice([layout for layout in LAYOUTS if "C" in layout])
    if name in ("im2col", "col2im") or draw.random() < 0.85:
        return draw.choice(LAYOUTS)
    names = draw.sample("DHWZ", draw.randint(1, 4)) + draw.sample("NCTS", draw.randint(0, 3))
    return "".join(draw.sample(names, len(names)))


def _window(draw, name, rank):
    """The kernel or adaptive size, and the keywords that place it."""

    def each(*choices):
        return [draw.choice(choices) for _ in range(rank)]

    if name in SIZED:
        return draw.choice([draw.choice([1, 2, 3, 7]), each(1, 2, 3, 5, 7, 20, None)]), {}
    style = draw.choice(["layer", "layer", "block", "small", "small", "large", "global"])
    if style == "global" and name in (*POOLING, "gradient"):
        return "global", {}
    if style == "layer" and rank < 4:
        kernel, stride = draw.choice([(2, 1), (2, 2), (3, 1), (3, 2), (3, 2), (5, 1), (1, 2)])
        options = {"stride": stride, "padding": draw.choice([0, kernel // 2, "same"])}
    elif style == "block":
        factors = [2, 2, 3, 4, 5, 8, 10, 16][: (8, 8, 4, 2)[rank - 1]]
        kernel = draw.choice([draw.choice(factors), each(1, *factors)])
        options = {} if name in POOLING else {"stride": kernel}
    elif style == "large" and name in (*POOLING, "gradient"):
        kernel = each(1, 1, 2, 3)
        for axis, most in zip(draw.sample(range(rank), rank), (140, 20), strict=False):
            kernel[axis] = draw.randint(5, draw.choice([most, 20]) // max(1, rank - 1))
        options = {"stride": each(1, 1, 1, 1, 2, 9), "padding": draw.choice([0, "same", "same"])}
    else:
        kernel = each(*[1, 2, 3, 2, 3, 4, 5, 7][: (8, 8, 6, 3)[rank - 1]])
        pads = [[draw.choice([0, 0, 1, 1, 2, k + 1]) for _ in "be"] for k in kernel]
        options = {
            "stride": each(1, 1, 2, 2, 3, 4, 6),
            "padding": draw.choice([pads, pads, pads, 0, 1, "valid", "same", "same_lower"]),
            "dilation": draw.choice([1, 1, each(1, 2, 3)]),
        }
    if draw.random() < 0.3:
        options["ceil_mode"] = draw.choice([True, True, "keep"])
    return kernel, options


def _pooling_options(draw, name, dtype):
    options = {}

    def maybe(chance, key, *choices):
        if draw.random() < chance:
            options[key] = draw.choice(choices)

    op = name.removeprefix("adaptive_").removesuffix("_pool")
    if name == "resample":
        op = options["op"] = draw.choice(["avg", "avg", "avg", "sum", "mode"])
        maybe(0.1, "cell_weights", "drawn")
    if dtype in QUANTISED:
        maybe(0.4, "quant", _quant(draw, dtype))
    if "quant" in options:
        same_scale = [options["quant"][0], _quant(draw, dtype)[1]]
        maybe(0.5, "out_quant", _quant(draw, dtype), _quant(draw, dtype), same_scale)
        if op in TYPED and "out_quant" not in options:
            maybe(0.3 if op in BLENDING else 1, "dtype", *FLOATS)
    elif op in TYPED:
        maybe(0.2, "dtype", *FLOATS, *FLOATS, *INTEGERS)
    result = options.get("dtype") or (sum_type(np.dtype(dtype)).name if op == "sum" else dtype)

    if op in ("max", "min"):
        maybe(0.35, "return_indices", True, "image", "tensor", *["window"] * (name == f"{op}_pool"))
        if "return_indices" in options:
            maybe(0.4, "index_dtype", "int32", "uint32")
    maybe(0.1, "empty", 0, 1)
    maybe(0.08, "activation", "relu", "relu6", [-2.5, 0.7], [1, 50])
    if op == "quantile":
        options["q"] = draw.choice([0, 0.1, 0.25, 0.5, 0.9, 1, draw.random()])
        maybe(0.6, "method", "lower", "higher", "nearest", "midpoint")
    if op in BLENDING and result in INTEGERS:
        maybe(0.5, "rounding", "half_even", "trunc", "floor")
    if op in ("var", "std"):
        maybe(0.4, "ddof", 1, 1, 2.5)
    if op == "lp":
        maybe(0.6, "p", 1, 3, 0.5, 1.5, 7, 40, math.inf)
        maybe(0.4, "mean", True)
    if name == "avg_pool" or options.get("mean"):
        maybe(0.4, "count_include_pad", True)
    if name == "avg_pool":
        maybe(0.08, "divisor", 1, 2, 7, 1000)

    nodata = [0, 1]
    if dtype in FLOATS and result in FLOATS:
        nodata += [math.nan] * 4 + [-math.inf, -96.0]
    elif dtype == result and op not in ("lp", "var", "std", *BLENDING * (dtype == "bool")):
        nodata += [int(limit) for limit in limits(np.dtype(dtype))]
    maybe(0.2, "nodata", *nodata)
    return options


def _shaping_options(draw, name, rank, options):
    """`Case` draws the array of each option that is "drawn", to fit the kernel or the input."""
    more, weighs = {}, name in POOLING and STATISTICS[name.removesuffix("_pool")].weighs != "none"
    if draw.random() < 0.3:
        each = [draw.choice([*PAD_MODES, None]) for _ in range(rank)]
        more |= {"pad_mode": draw.choice([*PAD_MODES, each]), "pad_value": draw.choice([0, 1])}
    if not options.get("count_include_pad"):
        if draw.random() < 0.2:
            more[draw.choice(["footprint", "weights"][: 1 + weighs])] = "drawn"
        if weighs and draw.random() < 0.12:
            more["cell_weights"] = "drawn"
    return more


def _layer_options(draw, dtype, layout, placing):
    options = {"stride": 1, **placing, "layout": layout, "bias": draw.random() < 0.8}
    options.pop("ceil_mode", None)
    options["groups"] = draw.choice([1, 1, 1, 0, 0, 0, 2, 12])
    options["filters"] = draw.choice(
        [1, 2, 3, 4, 7, 16, 24, 33] if options["groups"] else [1, 1, 2]
    )
    if draw.random() < 0.3:
        options |= {"pad_mode": draw.choice(PAD_MODES), "pad_value": draw.choice([0, 1])}
    if dtype not in FLOATS:
        options |= {"quant": [0.1, _quant(draw, dtype)[1]]}
        options |= {"centre": _quant(draw, dtype)[1]} if draw.random() < 0.2 else {}
        if draw.random() < 0.1:
            return options
        options["out_quant"] = [draw.choice([0.1, 0.1, 0.1, 1e-4]), _quant(draw, dtype)[1]]
        options["rounding"] = draw.choice(["litert", "litert", "xnnpack", "onnxruntime"])
    return options | {"activation": draw.choice([None, None, "relu", "relu6", [-1, 0.5]])}


def _quant(draw, dtype):
    low, high = limits(np.dtype(dtype))
    scale = draw.choice([0.2, 0.1, 2.0, 1 / 255, round(draw.uniform(0.01, 3), 4)])
    return [scale, draw.choice([0, 10, low, high, draw.randint(low, high)])]


def _other_options(draw, name, dtype, layout, kernel):
    if name == "max_unpool":
        kinds = [True, "image", "tensor"] if layout else ["tensor"]
        index_dtype = draw.choice(["int64", "int32", "uint32"])
        return {"return_indices": draw.choice(kinds), "index_dtype": index_dtype}
    if name == "gradient":
        op = draw.choice(["max", "max", "min", "avg", "avg", "sum", "lp"])
        if op == "sum" and dtype == "float16":  # whose result would be float32
            op = "avg"
        return {"op": op} | ({"count_include_pad": draw.random() < 0.5} if op == "avg" else {})
    options = {"patches": draw.choice([None, None, "rows", "columns"])}
    if name == "col2im":
        return options | {"overlap": draw.choice(["sum", "sum", "mean"])}
    if dtype in QUANTISED and draw.random() < 0.5:
        options["quant"] = _quant(draw, dtype)
    elif draw.random() < 0.3:
        options["bias"] = True
    if layout and layout.endswith("C") and draw.random() < 0.2:
        options["channel_pad"] = draw.choice([1, 3, 8])
    elif layout and "C" in layout and draw.random() < 0.2:
        options["groups"] = draw.choice([2, 3])
    return options


def _storage(draw, dtype, layout):
    storage, rank = {}, len(layout)
    if draw.random() < 0.2:
        storage["order"] = draw.choice([list(range(rank))[::-1], draw.sample(range(rank), rank)])
    if draw.random() < 0.2:
        storage["steps"] = [draw.choice([1, 1, 1, -1, -1, 2, -3, 0]) for _ in layout]
    if draw.random() < 0.2:
        storage["gaps"] = [draw.choice([0, 1, 5]) for _ in layout]
    if dtype != "bfloat16" and draw.random() < 0.04:
        storage["swapped"] = True
    if draw.random() < 0.04:
        storage["skew"] = 1
    return storage


def _shapes(draw, case, layout):
    """A shape that fits the window and the budget, then others that differ where kernels seldom
    bake sizes in: by whole strides, on outer or long axes."""
    order = case.order or range(len(layout))
    axes = pooled_axes(layout, len(layout))
    least, strides, taps = [1] * len(layout), [1] * len(layout), 1
    if case.window != "global" and case.name not in SIZED:
        stride = case.options.get("stride", 1 if "col" in case.name else case.window)
        arguments = case.window, stride, *map(case.options.get, ("dilation", "padding"), (1, 0))
        columns = (per_axis(argument, len(axes)) for argument in arguments)
        for axis, k, s, d, pads in zip(axes, *columns, strict=True):
            span = d * (k - 1) + 1
            pads = {"valid": 0, "same": span, "same_lower": span}.get(str(pads), pads)
            least[axis] = max(1, span - sum(per_axis(pads, 2)))
            strides[axis], taps = s, taps * k
    elif case.window != "global":
        taps = math.prod(min(size or 1, 4) for size in per_axis(case.window, len(axes)))

    extra = [draw.choice([0, 1, 2, draw.randrange(8), draw.randrange(40)]) for _ in layout]
    for axis in order[-2:]:
        lengths = draw.choice(EDGES) - 1, draw.randrange(150), draw.randrange(900)
        extra[axis] = draw.choice([extra[axis], *lengths])
    # Some have one axis long enough for run-time lengths, segments and chunks, which shrinks last.
    long = draw.choice(order) if draw.random() < 0.15 else None
    budget = MOST_TAPS / max(1, taps / math.prod(strides))
    if long is not None:
        extra[long] = round(2 ** draw.uniform(10, 18))
        budget *= 3 if case.window == "global" else 1
    while any(extra) and math.prod(map(operator.add, least, extra)) > budget:
        others = [axis for axis in order if extra[axis] and (axis != long or draw.random() < 0.2)]
        extra[draw.choice(others or [long])] //= 2
    shape = list(map(operator.add, least, extra))
    if case.options.get("groups"):
        channels = layout.index("C")
        strides[channels] = case.options["groups"]
        shape[channels] += -shape[channels] % strides[channels]

    free = [a for a in order if shape[a] > (256 if a in order[-2:] else strides[a])]
    while True:
        yield shape.copy()
        if free and draw.random() < 0.6:
            axis = draw.choice(free)
            grown = shape.copy()
            grown[axis] += strides[axis] * draw.randint(
                1, max(2, shape[axis] // strides[axis] // 4)
            )
            yield grown
