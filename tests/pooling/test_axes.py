"""Layouts, ranks and strides."""

import itertools

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import AWKWARD, stored, values
from tests.support.cases import Case
from tests.support.compare import assert_same, check

CALLS = {
    "max": ("max_pool", "float32", {"stride": 2, "padding": 1, "return_indices": "tensor"}),
    "avg": ("avg_pool", "uint16", {"stride": 1, "padding": "same"}),
    "adaptive": ("adaptive_avg_pool", "float64", {}),
}


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("storage", AWKWARD)
@pytest.mark.parametrize("call", CALLS)
def test_any_storage(device, rng, call, storage):
    name, dtype, options = CALLS[call]
    x = AWKWARD[storage](values(rng, (5, 8, 37), dtype))
    check(name, x, 3, layout="CHW", device=device, **options)


def test_a_memory_map(device, rng, tmp_path):
    np.save(tmp_path / "x.npy", values(rng, (40, 50), "int16"))
    check("max_pool", np.load(tmp_path / "x.npy", mmap_mode="r")[3:, 5:], 2, device=device)


@pytest.mark.parametrize("layout", ["".join(p) for p in itertools.permutations("CHW")] + ["tzcyx"])
def test_carried_axes_in_any_position(device, rng, layout):
    x = values(rng, (6, 5, 9, 4, 7)[: len(layout)], "int16")
    kernel = (2, 3, 2)[: sum(letter in "HWzyx" for letter in layout)]
    check("sum_pool", x, kernel, layout=layout, device=device)


@pytest.mark.parametrize("rank", range(1, 7))
def test_without_a_layout_every_axis_is_pooled(device, rng, rank):
    x = values(rng, (4, 3, 2, 5, 2, 6)[:rank], "int32")
    y = check("min_pool", x, [2] * rank, ceil_mode=True, device=device)
    assert y.shape == (2, 2, 1, 3, 1, 3)[:rank]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_the_result_keeps_the_memory_order(rng, order):
    x = stored(values(rng, (4, 6, 8), "uint8"), order, gaps=[1, 1, 1])
    assert check("max_pool", x, 2, layout="CHW").transpose(order).flags.c_contiguous


def test_global_pooling_keeps_its_axes(device, rng):
    x = values(rng, (2, 5, 6, 3), "float32")
    y = pw.max_pool(x, "global", layout="NHWC", device=device)
    assert_same(y, x.max((1, 2), keepdims=True))


@pytest.mark.parametrize(("padding", "expected"), [("same", [3, 5, 3]), ("same_lower", [1, 3, 5])])
def test_which_end_takes_the_odd_pad(device, padding, expected):
    y = check("sum_pool", np.int32([1, 2, 3]), 2, stride=1, padding=padding, device=device)
    assert y.tolist() == expected


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {}),
        ("uint8", {"levels": 2, "factor": (1, 3)}),
        ("int16", {"op": "max", "nodata": 2}),
        ("uint32", {"op": "mode"}),
    ],
    ids=str,
)
def test_pyramid(device, rng, dtype, options):
    check("pyramid", values(rng, (5, 11, 3), dtype, "ties"), layout="HWC", device=device, **options)


def test_pyramid_keeps_partial_blocks_and_rounds_half_to_even():
    levels = pw.pyramid(np.uint8([0, 1, 1, 2, 9]))
    assert [level.tolist() for level in levels] == [[0, 2, 9], [1, 9], [3]]


@pytest.mark.parametrize("step", [2, -3])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_global_pooling_of_long_strided_rows(device, name, step):
    options = {"layout": "CW"}
    Case(name, [3, 5000], "float32", "global", options, steps=[1, step]).check(device)
