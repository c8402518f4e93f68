"""The same bits on any number of threads, in any split, and whatever else the array holds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolwright as pw
from tests.support.arrays import values
from tests.support.cases import threads

LAYERS = {
    "planes": ("avg", (3, 8, 90, 131), "NCHW", 3, {"stride": 1, "padding": 1}),
    "channels": ("lp", (1, 60, 61, 67), "NHWC", 3, {"stride": 2, "padding": 1}),
    "photo": ("avg", (400, 301, 3), "HWC", 4, {"ceil_mode": True}),
    "one-plane": ("sum", (900, 1001), "HW", "global", {}),
    "one-image": ("avg", (1, 200, 200, 19), "NHWC", "global", {}),
    "signal": ("sum", (600_000,), "W", 101, {"stride": 1}),
    "wide": ("avg", (500, 611), "HW", 31, {"stride": 1, "padding": "same"}),
    "adaptive": ("adaptive_avg", (5, 300, 211), "CHW", (7, 9), {}),
}


@pytest.fixture(params=LAYERS)
def layer(request, rng):
    op, shape, layout, kernel, options = LAYERS[request.param]
    spec = pw.TensorSpec(shape, "float32", layout=layout)
    return pw.Pool(op, kernel, **options), spec, values(rng, shape, "float32")


@pytest.mark.sampled(0.25)
def test_thread_count(layer):
    op, spec, x = layer
    results = set()
    for count in (1, 2, 3, 8):
        with threads(count):
            results.add(op.configure(spec).run(x).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("count", [2, 7, 300])
def test_parts_in_any_order_and_at_once(layer, count):
    op, spec, x = layer
    plan = op.configure(spec)
    expected = plan.run(x)
    out = np.full_like(expected, np.nan)
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda part: plan.run(x, out=out, window=part), plan.window.split(count)[::-1])
        )
    assert out.tobytes() == expected.tobytes()


def test_a_part_writes_only_its_own_cells_or_their_right_values(layer):
    op, spec, x = layer
    plan = op.configure(spec)
    expected = plan.run(x)
    for part in plan.window.split(3):
        out = np.full_like(expected, np.nan)
        plan.run(x, out=out, window=part)
        assert ((out == expected) | np.isnan(out)).all()


@pytest.mark.sampled(0.25)
def test_huge_values_do_not_change_the_bits_of_other_windows(layer):
    """An overflow makes a piece run again on another kernel, and pieces depend on the threads."""
    op, spec, x = layer
    plan = op.configure(spec)
    before, marked = plan.run(x), x.copy()
    marked.reshape(-1)[:40] = np.nan
    others = ~np.isnan(plan.run(marked))
    marked.reshape(-1)[:40] = np.finfo("float32").max
    assert plan.run(marked)[others].tobytes() == before[others].tobytes()
    assert plan.run(x).tobytes() == before.tobytes()


def test_the_address_of_the_input(layer):
    op, spec, x = layer
    plan, room = op.configure(spec), np.empty(x.size + 16, x.dtype)
    results = set()
    for offset in (0, 1, 5, 8):
        moved = room[offset : offset + x.size].reshape(x.shape)
        moved[...] = x
        results.add(plan.run(moved).tobytes())
    assert len(results) == 1
