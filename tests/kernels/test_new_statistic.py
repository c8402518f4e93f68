"""The statistic that the architecture page adds in one file works wherever the others do."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.cli.main import main
from poolwright.kernels.statistics import STATISTICS
from poolwright.kernels.statistics.statistic import Statistic
from tests.support.probes import forget_plans

EXAMPLE = Path(__file__).parents[2] / "examples" / "new_statistic.py"


@pytest.fixture
def range_pool():
    with mock.patch.dict(STATISTICS):
        yield runpy.run_path(str(EXAMPLE))["range_pool"]
    forget_plans()


@pytest.mark.parametrize(
    ("layout", "shape", "dtype", "window"),
    [
        ("HW", (20, 70), "float32", 3),
        ("HWC", (9, 9, 40), "float16", 3),
        ("HW", (40, 50), "uint8", 15),
    ],
)
def test_range_is_the_maximum_less_the_minimum(
    range_pool, device, rng, layout, shape, dtype, window
):
    x = rng.integers(0, 200, shape).astype(dtype)
    options = {"stride": 1, "padding": "same", "layout": layout}
    expected = reference.max_pool(x, window, **options) - reference.min_pool(x, window, **options)
    np.testing.assert_array_equal(
        range_pool(x, window, device=device, **options), expected, strict=True
    )


def test_it_has_the_keywords_of_a_public_function(range_pool):
    own, usual = (inspect.signature(f).parameters.keys() for f in (range_pool, pw.max_pool))
    assert own ^ usual == {"dtype", "return_indices", "index_dtype"}
    x = np.ma.masked_equal(np.float32([1, 9, 4, 2, 9, 9]), 9)
    assert range_pool(x, 3, dtype="float64", ceil_mode=True).tolist() == [3, 0]


def test_another_process_can_be_sent_it(range_pool):
    sent = pytest.importorskip("cloudpickle").dumps(range_pool)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)([1.0, 5.0, 2.0, 3.0], 2))"
    assert subprocess.check_output([sys.executable, "-c", code], input=sent).strip() == b"[4. 1.]"


def test_its_gradient_is_that_of_its_rule(range_pool):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 5.0, 2.0, 7.0, 3.0, 4.0], dtype=torch.float64, requires_grad=True)
    range_pool(x, 3).sum().backward()
    assert x.grad.tolist() == [-1, 1, 0, 1, -1, 0]

    def pool(x):
        return range_pool(x, 2, stride=1, padding=2, empty=7) ** 2

    assert pool(x).tolist() == pool(x.detach().numpy()).tolist()
    assert torch.autograd.gradcheck(pool, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(pool, x)
    each = torch.vmap(torch.func.grad(lambda x: range_pool(x, 3).sum()))(torch.stack([x, -x]))
    assert each.tolist() == [x.grad.tolist(), (-x.grad).tolist()]


def test_without_a_derivative_it_is_refused_a_gradient(range_pool):
    torch = pytest.importorskip("torch")
    x = torch.rand(6)
    with mock.patch.object(type(range_pool.statistic), "derivative", Statistic.derivative):
        assert torch.vmap(lambda x: range_pool(x, 2))(x[None]).tolist() == [
            range_pool(x, 2).tolist()
        ]
        for differentiate in (
            lambda: range_pool(x.clone().requires_grad_(), 2),
            lambda: torch.func.grad(lambda x: range_pool(x, 2).sum())(x),
            lambda: torch.func.jvp(lambda x: range_pool(x, 2), (x,), (x,)),
        ):
            with pytest.raises(pw.ValidationError, match="none with range_pool"):
                differentiate()


def test_it_works_through_dasks_tree_xarray_and_pyramid(range_pool, rng):
    da, xr = pytest.importorskip("dask.array"), pytest.importorskip("xarray")
    x = rng.integers(0, 200, (8, 64)).astype("float32")
    lazy = da.from_array(x, (3, 16))
    assert range_pool(lazy, "global").compute().item() == np.ptp(x)
    labelled = xr.DataArray(lazy, dims=("y", "x"), attrs={"valid_min": 0})
    result = range_pool(labelled, {"y": 8})
    assert (result.values.tolist(), result.attrs) == ([np.ptp(x, 0).tolist()], {})
    expected = [np.ptp(x.reshape(8, -1, 2**n), 2).tolist() for n in range(1, 7)]
    with pytest.importorskip("dask").config.set({"array.chunk-size": "1B"}):
        for array in x, lazy, labelled:
            levels = pw.pyramid(array, (1, 2), op="range")
            assert [np.asarray(level).tolist() for level in levels] == expected


def test_the_command_offers_it(range_pool, tmp_path):
    np.save(source := tmp_path / "in.npy", np.float32([[1, 9], [4, 3]]))
    assert (
        main(["pool", str(source), str(tmp_path / "out.npy"), "--op", "range", "--kernel", "2"])
        == 0
    )
    assert np.load(tmp_path / "out.npy") == 8
