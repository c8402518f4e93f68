"""`map_tiles` against MONAI, and against a plain loop."""

import itertools

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import poolwright as pw
from poolwright.interop.tiles import slabs


def noise(*shape, dtype="float32"):
    return np.random.default_rng(0).random(shape).astype(dtype)


def uneven(tiles):
    """Two channels first, which differ from tile to tile wherever those overlap."""
    return np.concatenate([tiles.cumsum(-1), tiles[..., ::-1, :]], 1)


def looped(x, tile, stride, weights):
    """`uneven` on one image with one channel first."""
    sums, totals = np.zeros((2, *x.shape[1:])), np.zeros(x.shape[1:])
    starts = [{*range(0, n - tile, stride), n - tile} for n in x.shape[1:]]
    for corner in itertools.product(*starts):
        cells = [slice(start, start + tile) for start in corner]
        sums[:, *cells] += weights * uneven(x[None, :, *cells])[0]
        totals[*cells] += weights
    return sums / totals


@pytest.mark.parametrize(
    ("shape", "tile", "overlap", "mode", "batch"),
    [
        ((2, 2, 21, 30, 45), (8, 12, 20), 0.25, "gaussian", 5),
        ((1, 2, 9, 33, 20), (9, 7, 17), (0, 0.5, 0.8), "constant", 1),
        ((3, 2, 70, 41), (32, 18), 0.6, "array", 4),
    ],
)
def test_a_network_gives_what_monai_makes_of_it(shape, tile, overlap, mode, batch):
    torch, inferers = pytest.importorskip("torch"), pytest.importorskip("monai.inferers")
    torch.manual_seed(0)
    model = getattr(torch.nn, f"Conv{len(tile)}d")(2, 3, 3, padding=1)
    x, given = torch.rand(shape), torch.rand(tile) + 0.01
    theirs = {"roi_weight_map": given} if mode == "array" else {"mode": mode}
    with torch.no_grad():
        expected = inferers.sliding_window_inference(x, tile, batch, model, overlap, **theirs)
    weights = {"gaussian": "gaussian", "constant": None, "array": given}[mode]
    layout = "NC" + "DHW"[-len(tile) :]
    ours = pw.map_tiles(
        model, x, tile, overlap=overlap, weights=weights, batch=batch, layout=layout
    )
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int32"])
def test_unchanged_tiles_give_the_input_back_exactly(dtype):
    x = (noise(40, 50, 3) * 255).astype(dtype)
    if x.dtype.kind == "f":
        x[13, 13] = np.inf, -np.inf, np.nan
    assert_array_equal(pw.map_tiles(lambda t: t, x, 16, layout="HWC", batch=3), x, strict=True)


def test_the_function_gets_full_batches_of_its_own_and_no_padding():
    x, seen = np.arange(1.0, 21).reshape(2, 10), []

    def spoiling(tiles):
        seen.append(tiles.copy())
        tiles *= 2
        return tiles

    assert_array_equal(pw.map_tiles(spoiling, x, 4, overlap=0, batch=4, layout="NW"), 2 * x)
    assert [tiles[:, 0].tolist() for tiles in seen] == [[1, 5, 7, 11], [15, 17]]
    assert_array_equal(pw.map_tiles(spoiling, x, (64, 10**9)), 2 * x)
    assert seen[-1].shape == (1, 2, 10)


def test_a_channel_axis_may_come_or_go():
    x = noise(20, 30)
    for axis in (0, 2):
        result = pw.map_tiles(lambda t, axis=axis: np.stack([t, -t], axis + 1), x, 8)
        assert_array_equal(result, np.stack([x, -x], axis))
    colour = noise(20, 30, 3)
    mask = pw.map_tiles(lambda t: t[..., 1] > 0.5, colour, 8, layout="HWC")
    assert_array_equal(mask, np.float32(colour[..., 1] > 0.5), strict=True)


def test_an_integer_out_is_rounded_and_saturated():
    out = np.zeros(5, "uint8")
    assert pw.map_tiles(lambda t: t, [-3, 0.4, 0.6, 254.7, 300], 2, out=out) is out
    assert out.tolist() == [0, 0, 1, 255, 255]


class Watched:
    """A store that notes what is read and written."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, chunks
        self.touched = []

    def __getitem__(self, index):
        self.touched.append(index)
        return self.array[index]

    def __setitem__(self, index, cells):
        self.touched.append(index)
        self.array[index] = cells


@pytest.mark.parametrize("budget", [1 << 30, 15_000])
def test_stores_are_read_in_slabs_and_written_in_whole_chunks(monkeypatch, budget):
    monkeypatch.setattr(slabs, "MOST_SLAB_BYTES", budget)
    x, weights = Watched(noise(1, 61, 150)), noise(12, 12) + 0.1
    out = Watched(np.full((2, 61, 150), np.nan, "float32"), (1, 10, 16))
    pw.map_tiles(uneven, x, 12, weights=weights, batch=5, layout="CHW", out=out)
    assert_allclose(out.array, looped(x.array, 12, 9, weights), 1e-5)
    assert {rows.stop - rows.start for _, rows, _ in x.touched} == {12}
    assert all(r.start % 10 == 0 and c.start % 16 == 0 for _, r, c in out.touched)
    assert sum(out.array[index].size for index in out.touched) == out.array.size
    widest = max(columns.stop - columns.start for *_, columns in x.touched)
    assert widest == 150 if budget > 15_000 else widest < 60


def test_real_stores_and_none_onto_itself(tmp_path):
    x = noise(1, 30, 40)
    expected, options = looped(x, 8, 6, 1), {"weights": None, "layout": "CHW"}
    stored = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(1, 7, 9))
    np.save(tmp_path / "x.npy", x)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = x
        sources = stored, file["x"], np.load(tmp_path / "x.npy", "r")
        outs = (
            file.create_dataset("y", expected.shape, "float32", chunks=True),
            np.lib.format.open_memmap(tmp_path / "y.npy", "w+", "float64", expected.shape),
            zarr.zeros(expected.shape, chunks=(1, 5, 16), dtype="float32"),
        )
        for source, out in zip(sources, outs, strict=True):
            assert_allclose(
                pw.map_tiles(uneven, source, 8, out=out, **options)[...], expected, 1e-5
            )
        again = (
            zarr.open(tmp_path / "x.zarr"),
            file["x"],
            np.load(tmp_path / "x.npy", "r+"),
            x[::-1],
        )
        for source, out in zip((*sources, x), again, strict=True):
            with pytest.raises(pw.ValidationError, match="pass a separate array"):
                pw.map_tiles(np.negative, source, 8, out=out, **options)


def test_after_an_error_each_cell_of_out_is_finished_or_untouched():
    calls, out = itertools.count(), np.full((1, 30, 8), -1.0)

    def failing(tiles):
        if next(calls) == 3:
            raise MemoryError
        return tiles.cumsum(2)

    with pytest.raises(MemoryError):
        pw.map_tiles(failing, noise(1, 30, 8), 8, layout="CHW", out=out)
    whole = pw.map_tiles(lambda t: t.cumsum(2), noise(1, 30, 8), 8, layout="CHW")
    assert_array_equal(out[:, :18], whole[:, :18])
    assert (out[:, 18:] == -1).all()


@pytest.mark.parametrize("chunks", [(2, 1, 20, 25), (1, 1, 5, 47)])
def test_a_dask_array_stays_lazy_and_maps_each_tile_once(chunks):
    x, weights, counts = noise(2, 1, 33, 47), noise(12, 12) + 0.1, []

    def counted(tiles):
        counts.append(len(tiles))
        return uneven(tiles)

    lazy = da.from_array(x, chunks)
    result = pw.map_tiles(counted, lazy, 12, weights=weights, batch=3, layout="NCHW")
    assert (counts, result.chunks[2:], result.dtype) == ([1], lazy.chunks[2:], np.float32)
    assert_allclose(result.compute(), [looped(image, 12, 9, weights) for image in x], 1e-5)
    assert sum(counts[1:]) == 2 * 4 * 5


def test_the_result_is_of_the_kind_of_x_whatever_the_function_returns():
    torch, x = pytest.importorskip("torch"), noise(20, 30)
    assert_array_equal(pw.map_tiles(torch.from_numpy, x, 8), x, strict=True)
    tensor = torch.from_numpy(x).bfloat16()
    torch.testing.assert_close(pw.map_tiles(torch.neg, tensor, 8), -tensor, rtol=0, atol=0)
    with pytest.raises(pw.ValidationError, match="requires gradients"):
        pw.map_tiles(torch.neg, tensor.requires_grad_(), 8)


def test_progress_counts_the_tiles(capsys):
    pw.map_tiles(np.negative, noise(20, 30), 10, overlap=0, batch=4, progress=True)
    assert "6/6" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"tile": 0}, "tile="),
        ({"tile": (4, 4, 4)}, "tile="),
        ({"x": noise(8, 8, 3)}, "tile=4: without a layout"),
        ({"x": noise(0, 8)}, "x.shape="),
        ({"x": np.ma.masked_less(noise(8, 8), 0.5)}, "masked"),
        ({"overlap": 1}, "overlap="),
        ({"weights": "hann"}, "weights="),
        ({"weights": np.ones(4)}, "weights.shape="),
        ({"weights": np.outer(*[np.hanning(4)] * 2)}, "positive"),
        ({"batch": 0}, "batch="),
        ({"out": noise(8, 9)}, "out.shape="),
        ({"function": lambda t: t[:, 1:]}, "must keep the lengths"),
        ({"function": lambda t: t[0]}, "an entry for each tile"),
        ({"function": lambda t: (t, t)}, "returned a tuple"),
        ({"function": lambda t: np.stack([t] * 4, 1)}, "which axis is new"),
        ({"function": lambda t: np.stack([t] * len(t), 1), "batch": 2}, "all must be alike"),
    ],
)
def test_a_bad_call_is_explained(bad, message):
    with pytest.raises(pw.ValidationError, match=message):
        pw.map_tiles(**{"function": np.negative, "x": noise(8, 8), "tile": 4} | bad)
