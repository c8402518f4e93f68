"""Problems that are cut into plainer ones give what the whole would."""

import dataclasses
import math
import random

import pytest

from tests.support.cases import Case
from tests.support.probes import favouring, forget_plans, kernels_selected

CALLS = [
    ("avg_pool", {"count_include_pad": True, "ceil_mode": True}),
    ("max_pool", {"return_indices": True}),
    ("sum_pool", {"cell_weights": "drawn"}),
    ("median_pool", {"nodata": math.nan}),
    ("min_pool", {"return_indices": "window", "ceil_mode": "keep"}),
    ("mode_pool", {"footprint": "drawn"}),
    ("avg_pool", {"weights": "drawn"}),
    ("std_pool", {}),
]


def drawn(seed):
    """The first axis is dilated for an even seed, and else has windows that are all padding."""
    draw = random.Random(seed)
    (name, own), layout = CALLS[seed // 2 % len(CALLS)], draw.choice(["W", "WC", "CW", "HW", "HWC"])
    kernel, dilation = (draw.randint(9, 12), draw.randint(2, 5)) if seed % 2 == 0 else (3, 1)
    pads = [draw.randint(0, 12), draw.randint(4, 12)]
    options = {"stride": [draw.choice([1, 1, 2]), 1], "dilation": [dilation, 1]}
    options |= {"padding": [pads, [1, 1]], "pad_mode": [None, draw.choice([None, "wrap"])]}
    rank = len(layout.replace("C", ""))
    options = {key: value[:rank] for key, value in options.items()} | own | {"layout": layout}
    sizes = iter([draw.randint(100, 130), 20])
    shape = [3 if letter == "C" else next(sizes) for letter in layout]
    masked = name == "std_pool"
    return Case(name, shape, "float32", [kernel, 3][:rank], options, seed=seed, masked=masked)


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("seed", range(2 * len(CALLS)))
def test_pieces_match_the_reference(seed):
    forget_plans()
    with favouring("plain_pieces"), kernels_selected() as selected:
        drawn(seed).check()
    forget_plans()
    assert set(selected.values()) == {"plain_pieces"}


@pytest.mark.parametrize(("mode", "dtype"), [("reflect", "float16"), ("constant", "int16")])
def test_a_border_along_a_dilated_axis(mode, dtype):
    options = {"stride": 1, "dilation": [3, 1], "padding": "same", "pad_mode": [mode, None]}
    case = Case("avg_pool", [50, 21], dtype, [10, 3], options | {"pad_value": 7, "nodata": 1})
    forget_plans()
    with favouring("plain_pieces"), kernels_selected() as selected:
        dataclasses.replace(case, swapped=True).check()
    forget_plans()
    assert set(selected.values()) == {"plain_pieces"}
