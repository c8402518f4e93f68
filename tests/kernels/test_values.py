"""Calls that differ only in values share their kernels, and each still gets its own result."""

import numpy as np
import pytest

import poolwright as pw
from poolwright.runtime import llvm
from poolwright.runtime.targets import ptx_target
from tests.kernels.examples import program_of
from tests.support.cases import Case
from tests.support.probes import forget_plans, kernels_selected

WINDOWS = {"layout": "HW", "stride": 2, "padding": 1}
BEYOND = {"layout": "HW", "stride": 2, "padding": 4}  # some windows hold no cell


def requantised(n):
    return {"quant": [0.1 * n, n], "out_quant": [0.07 * n + 1, 100 - n]}


def layer(n):
    padding = {"layout": "HWC", "padding": 1, "pad_mode": "constant", "pad_value": n}
    return padding | {"quant": [0.1, n], "out_quant": [0.1, 100 - n], "activation": [0, n / 10]}


# The function, type, window, and the options for a number from 2 to 99.
CALLS = {
    "nodata": ("avg_pool", "uint8", 3, lambda n: WINDOWS | {"nodata": n, "min_count": n // 9 + 2}),
    "long nodata": ("max_pool", "int64", 3, lambda n: WINDOWS | {"nodata": -(n << 50) - n}),
    "half nodata": ("avg_pool", "bfloat16", 3, lambda n: WINDOWS | {"nodata": -n / 4}),
    "nodata of another type": (
        "avg_pool",
        "float32",
        3,
        lambda n: WINDOWS | {"nodata": -n, "dtype": "int16"},
    ),
    "empty": ("min_pool", "float16", 3, lambda n: BEYOND | {"empty": n / 8}),
    "pad_value": (
        "max_pool",
        "float64",
        3,
        lambda n: WINDOWS | {"pad_mode": "constant", "pad_value": n / 7},
    ),
    "divisor": ("avg_pool", "int8", 3, lambda n: WINDOWS | {"divisor": n}),
    "activation": ("sum_pool", "float32", 3, lambda n: WINDOWS | {"activation": [-n / 9, n / 7]}),
    "scales": ("avg_pool", "uint8", 3, lambda n: WINDOWS | requantised(n)),
    "ties": ("avg_pool", "int8", 3, lambda n: WINDOWS | requantised(n) | {"rounding": "half_even"}),
    "limits of codes": (
        "max_pool",
        "uint8",
        3,
        lambda n: BEYOND | requantised(n) | {"activation": [1, 50]},
    ),
    "weights": (
        "avg_pool",
        "float32",
        None,
        lambda n: WINDOWS | {"weights": [[0.5, n / 7, 0.5], [n / 9, 1, n / 11]]},
    ),
    "p": ("lp_pool", "float32", 3, lambda n: WINDOWS | {"p": 1.05 + n / 10}),
    "ddof": ("var_pool", "float32", 3, lambda n: WINDOWS | {"ddof": n / 40}),
    "q": ("quantile_pool", "float32", "global", lambda n: {"layout": "HW", "q": n / 101}),
    "conv": ("conv", "int8", 3, lambda n: layer(n) | {"filters": 5, "rounding": "xnnpack"}),
    "depthwise": ("conv", "uint8", 3, lambda n: layer(n) | {"groups": 0, "rounding": "litert"}),
    "im2col": ("im2col", "uint8", 3, lambda n: WINDOWS | {"quant": [0.1, n]}),
    "gradient": ("gradient", "float32", 3, lambda n: WINDOWS | {"op": "avg", "divisor": n}),
    **{
        runtime: (
            "avg_pool",
            "int8",
            "global",
            lambda n, r=runtime: {"layout": "HW", "rounding": r} | requantised(n),
        )
        for runtime in ("litert", "xnnpack", "onnxruntime")
    },
}


def cases(name):
    function, dtype, window, options = CALLS[name]
    shape = [50, 60] if name == "q" else [9, 21, 4] if function == "conv" else [9, 21]
    return [Case(function, shape, dtype, window, options(n), seed=n) for n in (3, 37, 99)]


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("name", CALLS)
def test_a_new_value_needs_no_new_kernel(name, device):
    forget_plans()
    with kernels_selected() as kernels:
        first, *others = cases(name)
        first.check(device)
        compiled = set(kernels)
        for case in others:
            case.check(device)
    assert compiled and set(kernels) == compiled


@pytest.mark.unemulated
@pytest.mark.parametrize("name", ["long nodata", "half nodata", "p"])
def test_values_are_parameters_of_ptx(name):
    target = ptx_target("sm_90")
    (first,), (second,), _ = (program_of(case, target).stages for case in cases(name))
    assert first.parameters != second.parameters
    assert first.code.text() == second.code.text()
    assert ".entry kernel_main" in llvm.assembly(first.code.text(), target)


def test_a_negative_zero_is_a_value_of_its_own():
    x = np.full(4, -1.0, "float32")
    for zero in (-0.0, 0.0, -0.0):
        forget_plans()
        padded = pw.max_pool(x, 2, padding=1, pad_mode="constant", pad_value=zero)
        assert np.signbit(padded[0]) == np.signbit(zero)
