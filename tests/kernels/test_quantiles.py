"""Each kernel for quantiles, on drawn calls of the kind that it is for."""

import math
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import poolwright as pw
from tests.support.arrays import FLAVOURS
from tests.support.cases import Case
from tests.support.probes import favouring, forget_plans, kernels_selected

TYPES = ["uint8", "int16", "float32", "float64", "int64", "float16", "int8", "uint32", "bool"]
DRAWS = {"sorted_tiles": 9, "ranked_tiles": 5, "column_histograms": 3, "window_search": 4}
MODES = [None, None, "edge", "reflect", "symmetric", "wrap", "constant"]


def drawn(kernel, seed):
    draw = random.Random(seed)
    is_histogram = kernel == "column_histograms"
    dtype = draw.choice(["uint8", "int8"]) if is_histogram else TYPES[seed % len(TYPES)]
    layout = draw.choice(["HW", "HW", "HWC", "CHW", "DHW", *["W", "WC"] * (not is_histogram)])
    rank = len(layout.replace("C", ""))
    sides = {1: [4, 9, 40, 131], 2: [2, 3, 3, 5, 6, 9, 12], 3: [2, 3, 4]}[rank]
    window = [draw.choice(sides) for _ in range(rank)]
    sizes = {"D": 6, "H": draw.randint(24, 40), "C": draw.choice([2, 3, 35])}
    sizes["W"] = draw.randint(40, 90) if rank > 1 else draw.randint(270, 900)
    options = {"layout": layout, "stride": 1, "padding": draw.choice([0, "same", "same", 2])}
    if not is_histogram and draw.random() < 0.3:
        options["stride"] = [draw.choice([1, 2]) for _ in window]
        options["dilation"] = [draw.choice([1, 2]) for _ in window[1:]] + [1]
    options |= {"pad_mode": draw.choice(MODES), "empty": 1}
    if draw.random() < 0.3:
        options["nodata"] = math.nan if "float" in dtype else 0
    options["q"] = draw.choice([0.5, 0.5, 0.5, 0.25, 0, 1, draw.random()])
    options["method"] = draw.choice(["linear", "linear", "midpoint", "nearest", "higher"])
    if kernel not in ("column_histograms", "window_search") and draw.random() < 0.2:
        options["footprint"] = "drawn"
    details = {"flavour": draw.choice(["plain", *FLAVOURS]), "masked": draw.random() < 0.1}
    shape = [sizes[axis] for axis in layout]
    return Case("quantile_pool", shape, dtype, window, options, seed=seed, **details)


def check(kernel, case, device):
    forget_plans()
    with favouring(kernel), kernels_selected() as selected:
        try:
            case.check(device)
        except Exception as error:
            error.add_note(str(case))
            raise
        finally:
            forget_plans()
    return set(selected.values())


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("kernel", "seed"), [(kernel, seed) for kernel, count in DRAWS.items() for seed in range(count)]
)
def test_cpu_kernel_matches_the_reference(kernel, seed):
    case = drawn(kernel, seed)
    assert check(kernel, case, "cpu") == {kernel} or case.options["stride"] != 1


@pytest.mark.parametrize("outlier", [0, 2**62])
def test_long_keys_that_differ_only_in_their_low_bits(rng, outlier):
    x = rng.integers(0, 1000, 3000) + 2**40
    x[::50] = outlier
    with favouring("ranked_tiles"):
        got = pw.median_pool(x, 201, stride=1)
    np.testing.assert_array_equal(got, np.median(sliding_window_view(x, 201), 1))


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_a_window_larger_than_the_workspace(rng, dtype):
    x = np.ma.masked_less((255 * rng.random((2, 50_000, 6)) ** 2).astype(dtype)[:, ::-1, :5], 9)
    got = pw.quantile_pool(x, x.shape, 0.3, dtype="float64")
    assert got.item() == pytest.approx(np.quantile(x.compressed(), 0.3), 1e-15)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("kernel", ["sorted_columns", "group_search"])
def test_gpu_kernel_matches_the_reference(device, kernel, seed):
    if device == "cpu":
        pytest.skip("it is for GPUs")
    assert check(kernel, drawn(kernel, seed), device) == {kernel}
