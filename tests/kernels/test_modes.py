"""The kernels for the modes of large windows, on few labels and on many."""

import random

import numpy as np
import pytest

import poolwright as pw
from tests.support.compare import check
from tests.support.probes import favouring, forget_plans, kernels_selected

TYPES = ["uint8", "int64", "float32", "int16", "int8", "float16", "uint32", "float64"]
SHAPES = {"HW": (75, 100), "HWC": (20, 70, 2), "DHW": (6, 14, 40), "W": (5000,), "WC": (300, 3)}


@pytest.fixture(autouse=True)
def fresh_plans():
    forget_plans()
    yield
    forget_plans()


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("seed", range(10))
def test_tiles_match_the_reference(seed):
    draw, rng, dtype = random.Random(seed), np.random.default_rng(seed), TYPES[seed % len(TYPES)]
    layout = draw.choice(["HW", "HW", *SHAPES])
    shape, rank = SHAPES[layout], len(layout.replace("C", ""))
    window = [draw.choice({1: [40, 150], 2: [5, 6, 12], 3: [4, 5]}[rank]) for _ in range(rank)]
    options = {"layout": layout, "stride": [draw.choice([1, 1, 2]) for _ in window]}
    options["padding"] = draw.choice([0, "same", "same"])
    options["pad_mode"] = draw.choice([None, None, "reflect", "constant", "wrap"])
    options |= draw.choice([{}, {"nodata": 1, "min_count": 9}])
    if draw.random() < 0.4:
        window, options["footprint"] = None, rng.random(window) < 0.8
    for labels in (1, 3, 70, 150, 2000):
        x = (rng.integers(0, labels, shape) - labels // 3).astype(dtype)
        if "float" in dtype:
            x[rng.random(shape) < 0.002] = np.nan
        with favouring("mode_tiles"), kernels_selected() as selected:
            check("mode_pool", x, window, empty=0, **options)
        assert set(selected.values()) == {"mode_tiles"} or labels > 1


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_an_edge_of_more_cells_than_a_byte_counts(rng, dtype):
    x = (rng.random((150, 170)) < np.linspace(0, 1, 150)[:, None]).astype(dtype)
    ones = pw.sum_pool(x, (130, 140), stride=1)
    with favouring("mode_tiles"):
        np.testing.assert_array_equal(pw.mode_pool(x, (130, 140), stride=1), 2 * ones > 130 * 140)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_rectangle_over_many_labels(rng, dtype):
    x = rng.integers(0, 256, (50, 110)).astype(dtype)
    x[9, 9] = np.nan if dtype == "float32" else 0
    with favouring("mode_tiles"):
        check("mode_pool", x, (24, 13), stride=1, padding="same", nodata=0)


def test_labels_with_equal_weights_tie_however_they_lie():
    x = np.int32([*[7] * 6, *[3, 5] * 6, 7, 7, *[3, 5] * 2, 9])
    for flipped in (x, 10 - x):
        with favouring("mode_table"):
            assert pw.mode_pool(flipped, weights=np.full(len(x), 0.1)) == [3]


def test_wild_cell_weights_cannot_fill_the_table(rng):
    x, weights = rng.integers(0, 10**6, 4000), rng.choice([-1, np.nan, 1], 4000)
    x[::8], weights[::8] = 5, 1
    with favouring("mode_table"):
        assert (pw.mode_pool(x, 40, cell_weights=weights) == 5).all()
