"""A Dask result is lazy, and is the in-memory result whatever the chunks."""

import pickle
import random
from dataclasses import replace
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.core.geometry import PAD_MODES
from poolwright.functional import dispatch
from poolwright.interop.dask import block, tree
from poolwright.ops.pyramid import PoolLevels
from tests.support import arrays, draw
from tests.support.compare import assert_conforms, assert_same, check_call
from tests.support.probes import forget_plans


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def chunks_by_reference(monkeypatch):
    """Pools each chunk with the reference, so that thousands of chunk shapes compile nothing."""

    def by_reference(operator, x, areas=None, *, layout, quant, out, device, options=None):
        keywords = {name: getattr(operator, name) for name in operator.operation[1]}
        if operator.cell_weights is not None:
            (keywords["cell_weights"],) = areas if isinstance(areas, tuple) else [areas]
        return reference.pool(
            operator.op, x, operator.kernel, layout=layout, quant=quant, **keywords
        )

    def unless_by_area(original):
        """The reference cannot take a stretch of an axis's windows, as Dask's resampling does."""
        return lambda pool, *a, **k: (original if pool.by_area else by_reference)(pool, *a, **k)

    for name in ("apply", "_pool_masked"):
        monkeypatch.setattr(dispatch, name, unless_by_area(getattr(dispatch, name)))
    monkeypatch.setattr(PoolLevels, "depth", lambda *_: 0)


def random_chunks(shape, seed, most_cuts=3):
    """Uneven chunks, of which some are empty."""
    choose = random.Random(seed)
    edges = [choose.choices(range(size + 1), k=choose.randint(0, most_cuts)) for size in shape]
    return [tuple(np.diff([0, *sorted(e), n]).tolist()) for e, n in zip(edges, shape, strict=True)]


def check_chunked(name, x, chunks, window, **options):
    def computed():
        lazy = getattr(pw, name)(da.from_array(x, tuple(chunks), name=False), window, **options)
        (result,) = dask.compute(lazy)
        pairs = zip(lazy, result, strict=True) if isinstance(lazy, tuple) else [(lazy, result)]
        assert all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in pairs)
        return result

    return check_call(computed, name, x, window, **options)


def joinable(case):
    """Dask cannot join masked arrays of bfloat16."""
    return replace(case, dtype="float16") if case.masked and case.dtype == "bfloat16" else case


def check_family(seed, members):
    for case in draw.family(seed, members, draw.POOLING):
        (x, window), options = joinable(case).arguments()
        chunks = random_chunks(x.shape, case.seed, 3 if x.ndim < 4 else 1)
        print(case, chunks)
        check_chunked(case.name, x, chunks, window, **options)


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("seed", range(150))
def test_any_call_and_chunks(seed, chunks_by_reference):
    check_family(seed, 2)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(1000, 1008))
def test_any_call_and_chunks_on_kernels(seed):
    check_family(seed, 1)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(24))
def test_windows_over_many_chunks(seed, chunks_by_reference):
    """Global, wide and adaptive windows, which a small chunk budget sends through the tree."""
    case = joinable(*draw.family(seed, 1, draw.POOLING))
    _, options = case.arguments()
    for key in ("stride", "padding", "dilation", "pad_mode", "footprint", "weights"):
        options.pop(key, None)
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    x = arrays.values(rng, (2, 11, 9), case.dtype, case.flavour)
    if "nodata" in options:
        x = arrays.sprinkle(rng, x, np.array([options["nodata"]], x.dtype))
    if case.masked:
        x = np.ma.MaskedArray(x, arrays.sprinkle(rng, np.zeros(x.shape, bool), [True]))
    if options.get("cell_weights") is not None:
        options["cell_weights"] = rng.integers(0, 4, choose.choice([(11, 1), (2, 1, 9)]))
    to_size = "adaptive" in case.name or case.name == "resample"
    windows = [1, (2, 4), (3, None)] if to_size else ["global", (5, 2), (11, 1)]
    options["layout"] = choose.choice(["CHW", "NHW"])
    with dask.config.set({"array.chunk-size": "1B"}):
        check_chunked(case.name, x, (1, 3, (4, 5)), choose.choice(windows), **options)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("size", [1, 2, 5])
def test_every_window_on_chunks_of_one_cell(size, chunks_by_reference):
    """Pads past the kernel make windows, and whole results, that see no cell."""
    x, choose = np.arange(1.0, size + 1), random.Random(size)
    for _ in range(60):
        kernel, stride, dilation = choose.choices([1, 2, 3, 5], k=3)
        window = {
            "stride": stride,
            "dilation": dilation,
            "padding": [choose.choices(range(7), k=2)],
        }
        window["ceil_mode"] = choose.choice([False, True, "keep"])
        window["pad_mode"] = choose.choice([None, None, *PAD_MODES])
        check_chunked("avg_pool", x, [1], kernel, count_include_pad=True, **window)
        check_chunked("max_pool", x, [1], kernel, return_indices=True, **window)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("kind", ["spatial", "image", "tensor", "window"])
@pytest.mark.parametrize("kernel", [3, "global"])
def test_the_first_of_equal_extremes_wins_across_chunks(kernel, kind, chunks_by_reference, rng):
    x = rng.integers(0, 2, (2, 3, 7, 8)).astype("float32")
    x[1, 1, 4, 1] = x[1, 1, 3, 6] = np.nan
    check_chunked("max_pool", x, (1, 2, 5, 2), kernel, layout="NCHW", return_indices=kind)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64"])
def test_a_global_integer_mean_is_exact(dtype):
    top = int(np.iinfo(dtype).max)
    x = np.full((6, 4), top, dtype)
    x[:3] = top - 1
    lazy = da.from_array(x, 2)
    assert pw.avg_pool(lazy, "global").compute().item() == top
    assert pw.avg_pool(lazy, "global", rounding="floor").compute().item() == top - 1


def test_the_tree_keeps_the_rules_of_sums():
    def total(cells, **options):
        return pw.sum_pool(da.from_array(cells, 2), "global", **options).compute().item()

    assert total(np.float64([1e308, 1e308, -1e308, -1e308])) == 0
    assert total(np.int64([2**62, 2**62, -(2**62), 5])) == 2**62 + 5
    assert total(np.int64([2**62, 0, 2**62]), dtype="int64") == 2**63 - 1
    assert total(np.int16([-1, 0, 1]), nodata=0, empty=-9) == 0
    with pytest.raises(pw.ValidationError, match="passes the range"):
        total(np.int64([2**62, 0, 2**62]))
    with pytest.raises(pw.ValidationError, match="empty="):
        total(np.int16([-1, 0, 1]), nodata=0)
    assert pw.avg_pool(da.from_array(np.int16([-1, 0, 1]), 2), "global", nodata=0).compute() == 1


@pytest.mark.parametrize("masked", [False, True])
def test_modes_of_many_large_windows_are_tallied(masked, rng, monkeypatch):
    monkeypatch.setattr(block, "concatenate3", None)
    x = arrays.sprinkle(rng, rng.integers(0, 4, (12, 9)).astype("float16"), [np.float16(np.nan)])
    x, options = (np.ma.masked_invalid(x), {}) if masked else (x, {"nodata": 0})
    with dask.config.set({"array.chunk-size": "1B"}):
        check_chunked("mode_pool", x, (2, 3), (5, 4), ceil_mode=True, min_count=9, **options)


def test_global_pooling_never_joins_chunks(monkeypatch):
    monkeypatch.setattr(block, "concatenate3", None)
    x = np.arange(40 * 40, dtype="float32").reshape(40, 40) % 37
    for name in ("max_pool", "avg_pool", "lp_pool", "mode_pool"):
        check_chunked(name, x, (10, 10), "global")
    check_chunked("adaptive_avg_pool", x, (10, 10), 1)


@pytest.mark.parametrize("areas", [np.asarray, partial(da.from_array, chunks=6)])
def test_weights_of_cells(areas, monkeypatch, rng):
    x, latitudes = rng.random((2, 9, 10)), rng.random((9, 1))
    lazy, options = da.from_array(x, 3), {"axes": (2, 1), "cell_weights": areas(latitudes)}
    for name, window, more in [
        ("avg_pool", (2, 3), {"padding": 2, "pad_mode": ["wrap", "reflect"]}),
        ("adaptive_avg_pool", (4, 7), {}),
        ("mode_pool", "global", {}),
    ]:
        result = getattr(pw, name)(lazy, window, **options, **more).compute()
        assert_conforms(result, name, x, window, **options | {"cell_weights": latitudes}, **more)
    monkeypatch.setattr(block, "concatenate3", None)
    weights = np.broadcast_to(latitudes, x.shape)
    mean = np.average(x, (1, 2), weights, keepdims=True)
    np.testing.assert_allclose(pw.avg_pool(lazy, "global", **options), mean)
    variance = np.average((x - mean) ** 2, (1, 2), weights, keepdims=True)
    np.testing.assert_allclose(pw.var_pool(lazy, "global", **options), variance)


def test_a_footprint_follows_the_order_of_axes(rng):
    window = {"footprint": [[1, 1, 0], [0, 1, 1]], "axes": (2, 0), "padding": (1, 3)}
    x, modes = rng.random((7, 2, 9)), ("wrap", "reflect")
    check_chunked("max_pool", x, (3, 1, 4), None, pad_mode=modes, return_indices=True, **window)
    check_chunked("avg_pool", x, (3, 1, 4), None, count_include_pad=True, pad_value=5, **window)


def test_a_list_of_weights_is_one_array():
    x = da.ones((2, 2), chunks=1)
    assert pw.sum_pool(x, weights=[[1, 2], [3, 4]]).compute() == 10
    assert pw.sum_pool(x, weights=([1, 2], [3, 4])).compute() == 21


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("mode", [None, "wrap"])
@pytest.mark.parametrize("kernel", [3, 4, 25])
def test_windows_at_stride_1_keep_the_chunks(kernel, mode, tmp_path, rng):
    x, window = rng.random((43, 30)), {"stride": 1, "padding": "same", "pad_mode": mode}
    lazy = da.from_array(x, (10, 8))
    result = pw.max_pool(lazy, kernel, **window)
    assert result.chunks == lazy.chunks
    result.to_zarr(tmp_path / "result.zarr")
    assert_same(da.from_zarr(tmp_path / "result.zarr").compute(), pw.max_pool(x, kernel, **window))


def test_nothing_is_computed_until_asked():
    def explode(chunk):
        raise ZeroDivisionError

    x = da.zeros((10**6, 10**6), chunks=10**5, dtype="uint16").map_blocks(explode, meta=np.uint16())
    levels = pw.pyramid(x)
    assert [level.shape[0] for level in levels[:2] + levels[-1:]] == [500_000, 250_000, 1]
    assert levels[0].chunksize == (50_000, 50_000)
    assert pw.max_pool(x, "global", return_indices=True)[1].dtype == np.int64


def test_an_empty_batch():
    result = pw.max_pool(da.zeros((0, 6, 6), chunks=3), 2, layout="NHW", return_indices=True)
    assert [part.shape for part in dask.compute(*result)] == [(0, 3, 3)] * 2


def test_calls_that_differ_have_different_keys():
    x = da.from_array(np.uint8([1, 2, 2, 3]), 2)
    results = [pw.avg_pool(x, 2, rounding=rounding) for rounding in ("floor", "half_away")]
    assert_same(dask.compute(*results), (np.uint8([1, 2]), np.uint8([2, 3])))
    assert pw.avg_pool(x, 2).name == pw.avg_pool(x, 2).name


def test_a_setting_that_changes_the_chunks_changes_the_keys():
    x = da.arange(24, chunks=2)
    gathered = pw.sum_pool(x, 6, stride=7)
    with dask.config.set({"array.chunk-size": "1B"}):
        by_tree = pw.sum_pool(x, 6, stride=7)
    assert gathered.name != by_tree.name
    assert_same(dask.compute(gathered, by_tree), (np.array([15, 57, 99]),) * 2)


@pytest.mark.parametrize("absent", [{"nodata": 0}, {}])
def test_empty_is_only_for_windows_without_any_cell(absent, chunks_by_reference):
    x = np.uint8([[0, 0, 0, 0], [0, 5, 0, 0], [1, 0, 0, 7]])
    x = x if absent else np.ma.masked_equal(x, 0)
    check_chunked("max_pool", x, (3, 2), "global", layout="NW", empty=9, min_count=2, **absent)


def test_global_indices_of_many_planes(chunks_by_reference, rng):
    x = rng.integers(0, 9, (9000, 4), "uint8")
    check_chunked("max_pool", x, (9000, 2), "global", layout="NW", return_indices=True)


def test_a_graph_pickles_by_description():
    result = pw.max_pool(da.arange(8, chunks=4), 2)
    result.compute()
    assert pickle.loads(pickle.dumps(result.__dask_graph__().layers[result.name])).keys() == {
        (result.name, 0),
        (result.name, 1),
    }


@pytest.mark.parametrize("kernel", [2, "global"])
def test_chunks_are_pooled_on_one_thread(kernel, monkeypatch):
    from poolwright.runtime.records import STATE, python_api

    limits, real = [], dispatch.apply

    def note(*arguments, **keywords):
        limits.append(python_api("PyThread_tss_get", STATE.thread_limit_key))
        return real(*arguments, **keywords | {"options": None})

    forget_plans()
    monkeypatch.setattr(dispatch, "apply", note)
    monkeypatch.setattr(tree, "apply", note)
    pw.max_pool(da.ones(8, chunks=4), kernel).compute(scheduler="threads")
    assert len(limits) >= 2 and set(limits) == {1}


def test_a_result_is_an_ordinary_dask_array(rng):
    x, window = rng.random((9, 11)), {"stride": 2, "return_indices": True}
    _, expected = reference.max_pool(x, 3, **window)
    _, lazy = pw.max_pool(da.from_array(x.T, 4).T, 3, **window)
    assert_same(lazy[1:, ::-2].compute(), expected[1:, ::-2])
    assert_same(lazy.persist().rechunk(3).compute(), expected)
    assert_same(lazy.compute(optimize_graph=False), expected)


def test_query_planning_is_refused():
    x = da.ones(4)
    with dask.config.set({"array.query-planning": True}):
        with pytest.raises(pw.ValidationError, match="query-planning"):
            pw.max_pool(x, 2)


@pytest.mark.parametrize(
    ("call", "mend"),
    [
        (lambda x: pw.max_pool(x, 2, out=np.empty((2, 2))), "dask.array.store"),
        (lambda x: pw.max_pool(x[x[:, 0] > 0], 2), "compute_chunk_sizes"),
        (lambda x: pw.max_pool(x, 5), "smaller kernel"),
        (lambda x: pw.im2col(x, 2), r"x\.compute\(\)"),
        (lambda x: pw.col2im(x, (4, 4), 2, stride=2), r"cols\.compute\(\)"),
        (lambda x: pw.max_unpool(x, x.astype(int), (8, 8)), r"values\.compute\(\)"),
        (lambda x: pw.conv(x[None], np.ones((1, 4, 2)), layout="NCW"), r"x\.compute\(\)"),
    ],
)
def test_refusals_come_at_once(call, mend):
    with pytest.raises(pw.ValidationError, match=mend):
        call(da.ones((4, 4), chunks=2))
