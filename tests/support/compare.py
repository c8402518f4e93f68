"""Judges a result by what poolwright promises: equality where it is exact, else an error bound."""

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.reference.numbers import (
    activation_limits,
    code_limits,
    from_float,
    is_float,
    neighbours,
)
from poolwright.reference.pooling import pyramid_calls

# Of the sum of magnitudes. The second is the same number of float64 roundings.
FLOAT32_BOUND, FLOAT64_BOUND = 1e-5, 2e-14
CODE_SLACK = 0.01  # a requantised result is within 0.51 of a code
SELECTING = ("max_pool", "min_pool", "mode_pool", "adaptive_max_pool", "max_unpool", "im2col")
SPREADS = ("var_pool", "std_pool")
ABOUT_STORAGE = ("nodata", "empty", "quant", "out_quant", "dtype", "rounding", "return_indices")


def check(name, x, *args, device=None, **options):
    """Calls `poolwright.<name>`, judges the result against the reference, and returns it."""
    return check_call(
        lambda: getattr(pw, name)(x, *args, device=device, **options), name, x, *args, **options
    )


def check_call(call, name, x, *args, **options):
    """`call()` must do what the reference does: the same result, or a refusal (None)."""
    try:
        expected = getattr(reference, name)(x, *args, **options)
    except pw.ValidationError:
        with pytest.raises(pw.ValidationError):
            call()
        return None
    actual = call()
    _judge(actual, expected, name, x, args, options)
    return actual


def assert_conforms(actual, name, x, *args, **options):
    """`actual` is a right answer to `poolwright.<name>(x, *args, **options)`."""
    _judge(actual, getattr(reference, name)(x, *args, **options), name, x, args, options)


def assert_same(actual, expected):
    """The same type, shape, mask and values. NaN equals NaN, and 0.0 equals -0.0."""
    if isinstance(expected, tuple | list):
        for part, expected_part in zip(actual, expected, strict=True):
            assert_same(part, expected_part)
    else:
        _report(_differing(actual, expected), actual, expected)


def _judge(actual, expected, name, x, args, options):
    if isinstance(expected, tuple):
        assert_same(actual[1], expected[1])
        actual, expected = actual[0], expected[0]
    if name == "pyramid":
        calls = pyramid_calls(x, *args, **options)
        for got, level, (name, kernel, keywords) in zip(actual, expected, calls, strict=True):
            _judge(got, level, name, x, [kernel], keywords)
        return None
    wrong = _differing(actual, expected)
    if wrong.any() and not _is_exact(name, np.asarray(x).dtype, expected.dtype, options):
        with np.errstate(all="ignore"):
            low, high = _interval(name, x, args, options, expected.dtype)
            values = _plain(actual)
            marker = options.get("nodata") if options.get("empty") is None else None
            if marker is not None and marker == marker:  # a result moves off it, either way
                below, above = _plain(neighbours(marker, expected.dtype))
                low = np.ma.where(low == marker, min(below, marker), low)
                high = np.ma.where(high == marker, max(above, marker), high)
            wrong &= ~np.ma.filled((low <= values) & (values <= high) & (values != marker), False)
    return _report(wrong, actual, expected)


def _is_exact(name, source, result, options):
    quant, out_quant = options.get("quant"), options.get("out_quant")
    if name == "conv":
        return quant is not None
    if out_quant and out_quant.scale != quant.scale:
        return False
    weighs = options.get("weights") is not None or "cell_weights" in options
    inexact = name in ("lp_pool", *SPREADS) or weighs
    if name == "resample":
        name = f"{options.get('op', 'avg')}_pool"
        inexact |= name == "sum_pool" or "min_count" in options  # these are worked out in floats
    return name in SELECTING or not (inexact or is_float(source) or is_float(result))


def _interval(name, x, args, options, result):
    """The least and greatest acceptable results; masked or NaN where only equality will do."""
    wide = "float64" in (np.asarray(x).dtype.name, result.name)
    share = FLOAT64_BOUND if wide else FLOAT32_BOUND
    function, real = getattr(reference, name), _real_values(name, x, options)
    plain = {key: value for key, value in options.items() if key not in ABOUT_STORAGE}
    if "pad_mode" in options and name != "conv":
        pad = np.array([options.get("pad_value", 0)], np.asarray(x).dtype)
        marker = np.nan if is_float(real.dtype) else options.get("nodata")
        (plain["pad_value"],) = np.ma.filled(_real_values(name, pad, options), marker)
        if np.ma.is_masked(_real_values(name, pad, options)):  # it is `nodata`
            plain["nodata"] = marker
    limits = activation_limits(plain.pop("activation", None))
    exact = function(real, *args, **plain)
    for key in {"weights", "pad_value"} & plain.keys():
        if plain[key] is not None:
            plain[key] = (
                tuple(map(np.abs, plain[key])) if type(plain[key]) is tuple else np.abs(plain[key])
            )
    if name == "lp_pool":  # a root below 1 magnifies the error of the sum
        size = exact * max(1, 1 / options.get("p", 2))
        share = 1e-12 if wide else share
    elif name in SPREADS:
        size, share = exact, 1e-9 if wide else 1e-4
    elif name == "conv":
        size = function(abs(real), *(a if a is None else abs(a) for a in args), **plain)
    else:
        size = function(abs(real), *args, **plain)
    mask, exact = np.ma.getmaskarray(exact), np.ma.getdata(exact)
    bound = share * np.minimum(np.ma.getdata(size), np.finfo(float).max)
    # Each product of a subnormal cell and a weight is rounded.
    roundings = 1024 if {"weights", "cell_weights"} & options.keys() else 1
    bound += roundings * float(np.finfo("float64" if wide else "float32").smallest_subnormal)

    quant = options.get("out_quant") or options.get("quant")
    if quant and not is_float(result):
        exact, bound = exact / quant.scale + quant.zero_point, CODE_SLACK
        limits = code_limits(limits, quant, result, options.get("rounding"))
    elif not is_float(result):
        limits = np.ceil(limits[0]), np.floor(limits[1])
    step = {"floor": np.floor, "trunc": np.trunc}.get(options.get("rounding"), np.positive)
    step = np.positive if is_float(result) else step
    return [
        np.ma.MaskedArray(_plain(from_float(step(end), result)), mask)
        for end in np.clip([exact - bound, exact + bound], *limits)
    ]


def _real_values(name, x, options):
    """x in float64, dequantised, with its absent cells masked."""
    data, quant, nodata = np.ma.getdata(x), options.get("quant"), options.get("nodata")
    real = data if name in SPREADS and data.itemsize == 8 else data.astype(float)
    if quant:
        real = (real - quant.zero_point) * quant.scale
    if nodata is None and not np.ma.isMaskedArray(x):
        return real
    absent = np.ma.getmaskarray(x)
    if nodata is not None:
        absent = absent | (
            np.isnan(real) if nodata != nodata else data == np.array(nodata, data.dtype)
        )
    return np.ma.MaskedArray(real, absent)


def _plain(array):
    data = np.ma.getdata(array)
    with np.errstate(invalid="ignore"):
        return data.astype(float) if is_float(data.dtype) else data


def _differing(actual, expected):
    assert isinstance(actual, np.ndarray), f"the result is a {type(actual)}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, not {expected.dtype}"
    assert np.ma.isMaskedArray(actual) == np.ma.isMaskedArray(expected), "only one is masked"
    mask = np.ma.getmaskarray(expected)
    _report(np.ma.getmaskarray(actual) != mask, np.ma.getmaskarray(actual), mask, "masks")
    a, b = _plain(actual), _plain(expected)
    return (a != b) & ((a == a) | (b == b)) & ~mask


def _report(wrong, actual, expected, what="cells"):
    if wrong.any():
        first = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} {what} differ; "
            f"at {first} of {wrong.shape}: {actual[first]!r}, not {expected[first]!r}"
        )
