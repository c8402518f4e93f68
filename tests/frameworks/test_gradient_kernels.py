"""The gradient kernels on every device, in guarded memory, against the reference's patches.

`col2im` of each window's shares is the gradient, with no code in common with these kernels.
"""

import random

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.core.dtypes import as_dtype
from poolwright.ops.gradient import PoolGradient, TrainingPool
from tests.support.probes import favouring, kernels_selected, launches_repeated

TOLERANCES = {"float32": 2e-5, "float64": 1e-12, "float16": 2e-3, "bfloat16": 1e-2}


def shares(pool, x, window):
    """The derivative of each window's result by its taps, as (N, C, taps, windows)."""
    layout = "NC" + "DHW"[2 - x.ndim :]

    def patches(image):
        columns = reference.im2col(image, pool.kernel, layout=layout, **window)
        return columns.reshape(*x.shape[:2], -1, columns.shape[-1])

    cells, real = patches(x), patches(np.ones_like(x))
    if pool.op == "max":
        first = np.where(real, cells, -np.inf).argmax(2, keepdims=True)
        return np.arange(cells.shape[2])[:, None] == first
    if pool.op == "lp":
        norm = (abs(cells) ** pool.p).sum(2, keepdims=True) ** (1 / pool.p)
        return np.sign(cells) * (abs(cells) / np.maximum(norm, 1e-300)) ** (pool.p - 1)
    count = cells.shape[2] if pool.count_include_pad else np.maximum(real.sum(2, keepdims=True), 1)
    return real / (count if pool.op == "avg" else 1)


def check(device, op, shape, kernel, dtype, last, side="end", **options):
    rng, rank = np.random.default_rng(0), len(kernel)
    window = {name: options[name] for name in ("stride", "padding", "dilation") if name in options}
    extra = {"max": {"return_indices": True, "narrow": "uint16"}, "sum": {"dtype": dtype}}
    pool = TrainingPool(op, kernel, **options, **extra.get(op, {}))
    first = "NC" + "DHW"[-rank:]
    there, back = ((1, -1), (-1, 1)) if last else ((0, 0), (0, 0))

    def stored(array):
        return np.ascontiguousarray(np.moveaxis(array, *there), as_dtype(dtype))

    def plain(array):
        return np.moveaxis(array, *back).astype(float)

    x = stored(rng.normal(size=shape))
    spec = pw.TensorSpec(x.shape, dtype, f"N{first[2:]}C" if last else first)
    results = pool.configure(spec).run(x)
    y, *saved = results if op == "max" else (results, x, results) if op == "lp" else (results,)
    incoming = stored(rng.normal(size=plain(y).shape))
    specs = [pw.TensorSpec(array.shape, array.dtype) for array in (incoming, *saved)]
    with kernels_selected(), launches_repeated(side):
        plan = PoolGradient(pool, spec).configure(specs, device=device)
        actual = plan.execute([incoming, *saved], x)
    columns = shares(pool, plain(x), window) * plain(incoming).reshape(*shape[:2], 1, -1)
    columns = columns.reshape(shape[0], -1, columns.shape[-1])
    wanted = reference.col2im(columns, shape, kernel, layout=first, **window)
    size = reference.col2im(abs(columns), shape, kernel, layout=first, **window)
    slack = TOLERANCES[dtype] * (4 if op == "lp" else 1)
    assert (abs(plain(actual) - wanted) <= slack * (size + 1e-3)).all(), plan.explain()
    return plan.name


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(30))
def test_random_problems(device, seed):
    rng = random.Random(seed)
    rank, op = rng.choice([1, 2, 2, 3]), rng.choice(["max", "max", "avg", "avg", "sum", "lp"])
    kernel = [rng.choice([1, 2, 2, 3, 3, 5, 9][: 8 - rank]) for _ in range(rank)]
    options = {
        "stride": [rng.choice([k, k, 1, 2, 3]) for k in kernel],
        "padding": [(rng.randrange(k), rng.randrange(k)) for k in kernel],
        "dilation": [rng.choice([1, 1, 1, 2]) for _ in kernel],
    }
    if op in ("avg", "lp"):
        options |= {"p": rng.choice([2, 3, 1.5])} if op == "lp" else {"count_include_pad": seed % 2}
    sizes = [2 * k + rng.randrange(4) for k in kernel]
    sizes[-1] += rng.choice([0, 20, rng.randrange(400 // rank**2)])
    shape = (rng.randint(1, 2), rng.choice([1, 2, 3, 5, 8, 11, 70 // rank]), *sizes)
    dtype = rng.choice(["float32", *TOLERANCES])
    last, side = rng.random() < 0.6, rng.choice(["start", "end"])
    check(device, op, shape, kernel, dtype, last, side, **options)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("name", "op", "shape", "kernel", "stride", "dtype", "last"),
    [
        ("scatter", "max", (2, 3, 90, 50), (3, 3), 2, "float32", False),
        ("scatter", "max", (1, 300, 12, 12), (7, 7), 1, "float32", True),
        ("scatter", "max", (2, 5, 21, 21), (9, 9), 1, "bfloat16", False),
        ("scatter", "max", (2, 5, 21, 21), (9, 9), 1, "float16", True),
        ("two_passes", "avg", (2, 3, 7, 141), (3, 3), 2, "float32", True),
        ("two_passes", "sum", (2, 3, 7, 9, 30), (3, 2, 5), 2, "float16", False),
        ("row_pattern", "avg", (2, 3, 141), (3,), 2, "float32", True),
        ("row_pattern", "max", (1, 3, 5, 131), (2, 2), 2, "float32", True),
        ("runs", "avg", (1, 150, 7, 9), (2, 3), 2, "float32", True),
        ("row_pattern", "avg", (1, 2, 7, 333), (2, 3), 2, "float32", False),
        ("runs", "avg", (1, 3, 5000), (5000,), 5000, "float32", False),
        ("sweep", "lp", (1, 2, 900), (150,), 3, "float64", False),
    ],
)
def test_each_cpu_kernel(name, op, shape, kernel, stride, dtype, last):
    with favouring(name):
        assert check("cpu", op, shape, kernel, dtype, last, stride=stride) == name
