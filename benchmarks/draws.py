"""The `random` suite: seeded problems that nobody tuned for, the furthest from the floor first.

A case's name spells it out: shape, then kernel, stride, padding, dilation and ceil mode.
"""

import math
import random
from dataclasses import replace

from benchmarks import peers
from poolwright.bench.cases import Case
from poolwright.bench.harness import Suite
from poolwright.bench.peers import LAYER_PEERS, contenders
from poolwright.core.dtypes import as_dtype
from poolwright.core.errors import ValidationError

MIN_BYTES = 1024
# Several peers visit every tap. Without a cap, one large draw would keep them for minutes.
MAX_TAPS_PER_BYTE = 4

# Each choice, and its weight.
OPS = {"max": 8, "avg": 8, "min": 1, "sum": 1, "l2": 1, "max_indices": 1, "im2col": 2}
FLOATS = {"float32": 9, "float16": 2, "bfloat16": 1, "float64": 1}
INTEGERS = {"uint8": 4, "int8": 2, "uint16": 1, "int16": 1, "int32": 1}
LAYOUTS = {"NCHW": 6, "NHWC": 6, "NCW": 1, "NWC": 1, "NCDHW": 1, "NDHWC": 1}
UNBATCHED_LAYOUTS = {"HW": 2, "HWC": 2, "DHW": 1}
KERNELS = {kernel: 1 / (kernel - 1) for kernel in range(2, 21)}
VIEWS = {"": 12, "crop": 2, "flip": 1, "step": 1}


def pick(rng, weights):
    return rng.choices(list(weights), weights.values())[0]


def log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_shape(rng, layout, cells):
    sizes = {}
    if "N" in layout:
        sizes = {"N": rng.choice([1, 1, 1, 2, 3, 8]), "C": log_uniform(rng, 1, 600)}
    elif "C" in layout:
        sizes = {"C": rng.choice([2, 3, 3, 4, 5])}
    pooled = [letter for letter in layout if letter not in sizes]
    for done, letter in enumerate(pooled):
        left = len(pooled) - done
        side = (cells / math.prod(sizes.values())) ** (1 / left)
        sizes[letter] = max(1, int(side * (rng.uniform(0.7, 1.4) if left > 1 else 1)))
    return tuple(sizes[letter] for letter in layout)


def draw_case(rng, op, size):
    """A problem with an input of about `size` bytes. Its windows may not fit."""
    dtype = pick(rng, FLOATS if op == "l2" else FLOATS | INTEGERS)
    layout = pick(rng, LAYOUTS if op in ("im2col", "max_indices") else LAYOUTS | UNBATCHED_LAYOUTS)
    shape = draw_shape(rng, layout, size / as_dtype(dtype).itemsize)
    kernel = pick(rng, KERNELS)
    stride = rng.choice([kernel, kernel, 1, 2, rng.randint(1, kernel)])
    padding = rng.choice([0, 0, kernel // 2, rng.randint(0, kernel // 2)])
    dilation = pick(rng, {1: 17, 2: 2, 3: 1})
    ceil_mode = op != "im2col" and rng.random() < 0.15
    view = pick(rng, VIEWS if "C" in layout else VIEWS | {"fortran": 5})
    window = f"k{kernel}s{stride}p{padding}d{dilation}{'ceil' * ceil_mode}"
    name = f"{'x'.join(map(str, shape))}-{window}"
    return Case(
        name, op, shape, dtype, layout, kernel, stride, padding, dilation, ceil_mode, view=view
    )


def draw(rng, max_bytes):
    """The operation and the size are drawn once, so that redrawing favours neither."""
    op, size = pick(rng, OPS), log_uniform(rng, MIN_BYTES, max_bytes)
    while True:
        case = draw_case(rng, op, size)
        if (
            all(window.span <= window.size for window in case.windows)
            and math.prod(case.pooled_shape) * case.taps <= MAX_TAPS_PER_BYTE * max_bytes
            and case.traffic()[1] <= 2 * max_bytes
        ):
            return case


def suite(options):
    if not MIN_BYTES <= options.max_bytes < math.inf:
        raise ValidationError(f"--max-bytes is {options.max_bytes:g}; give {MIN_BYTES} or more")
    rng = random.Random(options.seed)
    cases = [replace(draw(rng, options.max_bytes), seed=options.seed) for _ in range(options.count)]
    return Suite("random", cases, contenders(*LAYER_PEERS) | peers.named("scipy"), ranked=True)
