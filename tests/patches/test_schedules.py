"""Each CPU kernel at every row length near its edges, against unreadable pages.

`tests/kernels/test_edges.py` finds the edges of every kernel from one call. Here are the forms
that a kernel takes for other windows.
"""

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.kernels import selector, tuning
from poolwright.kernels.expand.cpu import KERNELS
from poolwright.runtime.targets import host_target
from tests.support.arrays import values
from tests.support.compare import assert_same, check
from tests.support.memory import SIDES, Guarded, guarded
from tests.support.probes import (
    favouring,
    forget_plans,
    kernels_selected,
    launches_repeated,
    run_guarded,
)

ROWS, COLUMNS = {"patches": "rows"}, {"patches": "columns"}
STAR = np.add.outer([2, 1, 0, 1, 2], [2, 1, 0, 1, 2]) % 4 < 3
WRAPPED = {"padding": 2, "pad_mode": "wrap"}
# The kernel, type, layout, channels, height, window and keywords. Then the first width.
FORMS = [
    ("im2col_lines", "uint8", "CHW", 2, 4, 3, {"padding": 1}, 30),
    ("im2col_lines", "float32", "CHW", 2, 5, 4, {"stride": 2, "padding": 3}, 60),
    ("im2col_lines", "int16", "HWC", 3, 4, (1, 3), {"stride": (1, 3)}, 300),
    ("im2col_unrolled", "uint8", "HWC", 3, 4, 3, {}, 4),
    ("im2col_unrolled", "int16", "CHW", 20, 4, 3, {"padding": 1, **ROWS}, 4),
    ("im2col_footprint", "uint8", "HWC", 3, 7, None, {"footprint": STAR, "padding": 2}, 3),
    ("im2col_footprint", "int16", "HWC", 1, 9, None, {"footprint": STAR, "stride": 2}, 9),
    ("im2col_footprint", "float32", "HWC", 9, 6, None, {"footprint": STAR, **WRAPPED}, 4),
    ("im2col_transposed", "float32", "HWC", 19, 4, 3, {"padding": 1, **COLUMNS}, 10),
    ("im2col_transposed", "uint8", "CHW", 2, 10, (2, 17), {"stride": (2, 5)}, 46),
    ("im2col_transposed", "float64", "HWC", 5, 4, 2, COLUMNS, 3),
    ("row_pattern", "float32", "CHW", 2, 4, 3, {"stride": 2, "padding": 1}, 200),
    ("row_pattern", "float32", "HWC", 3, 4, 3, {"padding": 1}, 32),
    ("row_pattern", "float16", "CHW", 1, 5, (3, 70), {"stride": (2, 50), "ceil_mode": True}, 95),
    ("runs", "float16", "CHW", 1, 5, (3, 370), {"stride": (2, 250), "ceil_mode": True}, 615),
    ("phases", "float32", "CHW", 2, 3, (2, 39), {"padding": (0, 4)}, 44),
    ("phases", "uint8", "CHW", 1, 3, (2, 61), {"stride": (1, 2), "ceil_mode": True}, 156),
    ("phases", "float32", "HWC", 1, 3, (2, 40), {}, 42),
]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(form[:3]))
def test_rows_of_consecutive_lengths(rng, form):
    name, dtype, layout, channels, height, kernel, options, first = form
    options = {**options, "layout": layout}
    forget_plans()
    with favouring(name), kernels_selected() as kernels:
        for width in range(first, first + 10):
            shape = (channels, height, width) if layout == "CHW" else (height, width, channels)
            x, side = values(rng, shape, dtype), SIDES[width % 2]
            with launches_repeated(side):
                if name.startswith("im2col"):
                    check("im2col", guarded(x, side), kernel, **options)
                    continue
                cols = values(rng, reference.im2col(x, kernel, **options).shape, dtype)
                overlap = "mean" if dtype == "uint8" else "sum"
                check("col2im", guarded(cols, side), shape, kernel, overlap=overlap, **options)
    assert name in kernels.values()


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 64), ("uint8", 343)])
def test_long_runs_of_channels(rng, dtype, channels):
    forget_plans()
    with launches_repeated("end"):
        x = guarded(values(rng, (4, 6, channels), dtype), "end")
        check("im2col", x, 3, padding=1, layout="HWC")


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize(("dtype", "skew"), [("uint8", 0), ("float32", 0), ("float32", 1)])
def test_stores_that_bypass_the_cache_at_any_alignment(rng, monkeypatch, layout, dtype, skew):
    monkeypatch.setattr(tuning, "streamed_bytes", lambda target: 0)
    x = values(rng, (3, 70, 301) if layout == "CHW" else (5, 2501, 3), dtype)
    expected = reference.im2col(x, 3, padding=1, layout=layout)
    plan = pw.Im2Col(3, padding=1).configure(pw.TensorSpec(x.shape, dtype, layout))
    assert ("movnt" in plan.assembly()) == host_target().is_x86
    for side in SIDES:
        out = Guarded(expected, side, skew)
        assert_same(plan.run(x, out=out.array), expected)
        out.assert_gaps_untouched()
        run_guarded(plan.program, [x], [expected], side)


def test_every_kernel_has_a_form():
    assert set(map(selector.name_of, KERNELS)) <= {form[0] for form in FORMS}


@pytest.mark.parametrize("overlap", ["sum", "mean"])
def test_what_lies_between_the_rows_of_a_view_is_never_added(rng, overlap):
    room = np.full((19, 40), np.nan, "float32")
    cols = room[:, 10:22]
    cols[...] = values(rng, cols.shape, "float32")
    assert np.isfinite(check("col2im", cols, (30,), 19, overlap=overlap, **COLUMNS)).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_cells_are_copied_bit_for_bit(rng, device, dtype):
    bits = values(rng, (5, 9, 40), f"uint{8 * np.dtype(dtype).itemsize}")
    bits[::2] |= np.array(np.inf, dtype).view(bits.dtype)  # NaN, quiet and signalling
    y = pw.im2col(bits.view(dtype), 3, padding=1, layout="CHW", device=device)
    assert y.tobytes() == reference.im2col(bits, 3, padding=1, layout="CHW").tobytes()
