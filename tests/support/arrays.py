"""Awkward values, and awkward ways to store them."""

import ml_dtypes
import numpy as np

from poolwright.reference.numbers import is_float

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
DTYPES = (*FLOATS, "bool", *INTEGERS)
QUANTISED = ("uint8", "int8", "int16")
FLAVOURS = ("plain", "ties", "negative", "extreme", "special", "tiny")


def values(rng, shape, dtype, flavour="plain"):
    """Random cells. Plain integers span their whole type.

    "ties" has few distinct values; "negative" has none above 0; "extreme" is near the ends of the
    type; "special" has a few NaN, infinities and limits; "tiny" is near 0, subnormals included.
    """
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < {"extreme": 0.97, "tiny": 0.03}.get(flavour, 0.5)
    if flavour == "ties":
        return rng.integers(-2 if dtype.kind != "u" else 0, 3, shape).astype(dtype)
    with np.errstate(all="ignore"):
        return (_floats if is_float(dtype) else _integers)(rng, shape, dtype, flavour)


def _floats(rng, shape, dtype, flavour):
    info = ml_dtypes.finfo(dtype)
    largest, least = float(info.max), float(info.smallest_subnormal)
    x = rng.standard_normal(shape)
    if flavour == "negative":
        x = -abs(x) - 1
    elif flavour == "extreme":
        x = rng.uniform(rng.choice([-1, 0.5]), 1, shape) * largest
    elif flavour == "tiny":
        x = x * rng.choice([100 * least, float(info.smallest_normal), least**0.5])
    elif flavour == "special":
        odd = [np.nan, -np.nan, np.inf, -np.inf, largest, -largest, least, 0.0, -0.0]
        x = sprinkle(rng, x, rng.choice(odd, 3))
    return x.astype(dtype)


def _integers(rng, shape, dtype, flavour):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ranges = {
        "negative": (low, -1 if low else high // 2),
        "extreme": (low, low + 1) if rng.random() < 0.3 else (high - 1, high),
        "tiny": (max(low, -9), 9),
    }
    x = rng.integers(*ranges.get(flavour, (low, high)), shape, dtype, endpoint=True)
    return sprinkle(rng, x, np.array([low, high, 0], dtype)) if flavour == "special" else x


def sprinkle(rng, x, choices):
    """x with anything from a few to nearly all of its cells replaced from `choices`."""
    chosen = rng.random(x.shape) < rng.choice([2 / max(x.size, 1), 0.02, 0.3, 0.95])
    return np.where(chosen, rng.choice(choices, x.shape), x)


def stored(x, order=None, steps=None, gaps=None):
    """A copy of x with axes in memory `order`, outermost first.

    Along each axis it takes every `steps`-th cell (0 repeats the first cell), and `gaps` unused
    cells follow.
    """
    order = list(order or range(x.ndim))
    steps, gaps = steps or [1] * x.ndim, gaps or [0] * x.ndim
    room = [n * max(abs(step), 1) + gap for n, step, gap in zip(x.shape, steps, gaps, strict=True)]
    view = np.zeros([room[axis] for axis in order], x.dtype).transpose(np.argsort(order))
    view = view[tuple(slice(None, None, step or 1) for step in steps)]
    view = view[tuple(slice(n) for n in x.shape)]
    view[...] = x
    if 0 in steps:
        return np.broadcast_to(view[tuple(slice(None if step else 1) for step in steps)], x.shape)
    return view


def _unaligned(x):
    copy = np.zeros(x.nbytes + 1, "uint8")[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def _record_field(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("tag", "uint8")])
    records["value"] = x
    return records["value"]


def _read_only(x):
    copy = x.copy()
    copy.flags.writeable = False
    return copy


# Each gives an array of its argument's shape. Only "broadcast" changes the values.
AWKWARD = {
    "fortran": np.asfortranarray,
    "rolled-axes": lambda x: stored(x, order=[*range(1, x.ndim), 0]),
    "cropped": lambda x: stored(x, gaps=[3] * x.ndim),
    "every-other": lambda x: stored(x, steps=[2] * x.ndim),
    "reversed": lambda x: stored(x, steps=[-1] * x.ndim),
    "upside-down": lambda x: stored(x, steps=[-1] * (x.ndim - 1) + [1]),
    "broadcast": lambda x: stored(x, steps=[axis % 2 for axis in range(x.ndim)][::-1]),
    "read-only": _read_only,
    "unaligned": _unaligned,
    "record-field": _record_field,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
