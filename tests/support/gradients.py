"""The gradient kernels without a framework, judged by the windows of the reference."""

import numpy as np

import poolwright as pw
from poolwright import reference
from poolwright.functional.apply import apply
from poolwright.ops.gradient import PoolGradient
from poolwright.reference.windows import sliding_windows
from tests.support.arrays import stored

PLACING = ("stride", "padding", "dilation", "ceil_mode", "layout")


def operator(spec, window, op, layout=None, **options):
    """The gradient of `op` pooling for an input of this spec, and the specs that it takes."""
    pool = pw.Pool(op, window, return_indices=op in ("max", "min"), **options)
    result, *indices = pool.describe(spec).outputs
    return PoolGradient(pool, spec), (result, *([spec, result] if op == "lp" else indices))


def check(rng, x, window, op, device=None, **options):
    """`x` is dense and of ordinary size, and `op` is "max", "min", "sum", "avg" or "lp"."""
    try:
        windows = sliding_windows(
            x.shape, window, **{k: options[k] for k in PLACING if k in options}
        )
    except pw.ValidationError:
        return
    taps, real = windows.gather(x.astype(float)), windows.real
    incoming = rng.standard_normal(real.shape[:-1]).astype(x.dtype)
    saved, slopes = [], real.astype(float)
    if op in ("max", "min"):
        pool = getattr(reference, f"{op}_pool")
        saved = [pool(x, window, return_indices=True, **options)[1]]
        winner = pool(x, window, return_indices="window", **options)[1]
        slopes = np.arange(real.shape[-1]) == winner[..., None]
    elif op == "avg":
        counted = real | windows.padding if options.get("count_include_pad") else real
        slopes = real / options.get("divisor", counted.sum(-1, keepdims=True).clip(1))
    elif op == "lp":
        saved = [x, reference.lp_pool(x, window, **options)]
        norm = saved[1].astype(float)[..., None]
        slopes = real * taps / np.where(norm, norm, np.inf)
    shares = (slopes * incoming.astype(float)[..., None]).ravel()
    exact, size = (np.bincount(windows.position.ravel(), s, x.size) for s in (shares, abs(shares)))

    spec = pw.TensorSpec(x.shape, x.dtype, options.get("layout"), strides=x.strides)
    arrays = [stored(array, spec.order) for array in (incoming, *saved)]
    gradient, _ = operator(spec, window, op, **options)
    actual = apply(gradient, *arrays, layout=spec.layout, device=device)
    share = {"bfloat16": 2**-8, "float16": 2**-10, "float32": 1e-5, "float64": 1e-13}[x.dtype.name]
    wrong = ~(abs(actual.astype(float).ravel() - exact) <= share * (size + 1e-3))
    assert not wrong.any(), f"{wrong.sum()} of {wrong.size} cells of the gradient differ"
