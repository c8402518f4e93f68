"""`poolwright.ndimage` beside SciPy, where SciPy's own tests (`make test-scipy`) do not go."""

import inspect
import tracemalloc

import numpy as np
import pytest

import poolwright as pw
from poolwright import ndimage
from poolwright.ndimage import calls

scipy = pytest.importorskip("scipy.ndimage")
MODES = ["reflect", "mirror", "nearest", "wrap", "constant"]


def drawn(name, rng):
    """Keywords for a function of images, with windows of either parity that are off centre."""
    takes = inspect.signature(getattr(ndimage, name)).parameters
    shape = tuple(rng.integers(2, 6, 1 if "axis" in takes else 2))
    taps = rng.random(shape) < 0.7
    taps.flat[:2] = True
    origin = [rng.integers(-(n // 2), (n + 1) // 2) for n in shape]
    choices = {
        "weights": rng.integers(-3, 4, shape),
        "sigma": rng.random() + 0.5,
        "order": rng.integers(3),
        "rank": 1,
        "percentile": 100 * rng.random(),
        "axis": rng.integers(2),
        "mode": rng.choice(MODES).item(),
        "cval": 3,
        "origin": origin[0] if "axis" in takes else origin,
        "border_value": rng.integers(2),
        "iterations": rng.integers(1, 4),
    }
    if "iterations" in takes:
        choices["structure"] = taps
    elif "footprint" in takes:
        choices["footprint"] = taps
    else:
        choices["size"] = shape[0] if "axis" in takes else shape
    return {key: value for key, value in choices.items() if key in takes}


def image(name, rng, shape=(90, 37)):
    return rng.random(shape) < 0.7 if "binary" in name else rng.integers(0, 99, shape) / 4


@pytest.mark.parametrize("name", ndimage.__all__)
def test_the_signature_is_scipys(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters.values() for m in (ndimage, scipy)
    )
    assert [(p.name, p.kind, p.default) for p in ours] == [
        (p.name, p.kind, p.default) for p in theirs
    ]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", ndimage.__all__)
def test_in_slabs_into_another_type_and_in_place(name, monkeypatch):
    monkeypatch.setattr(calls, "_SLAB_BYTES", 500)
    monkeypatch.setattr(calls, "_SLAB_REACHES", 1)
    rng = np.random.default_rng(list(name.encode()))
    x, keywords = image(name, rng), drawn(name, rng)
    if "binary" in name:
        keywords["mask"] = rng.integers(0, 3, x.shape)
    function, expected = getattr(ndimage, name), getattr(scipy, name)(x, **keywords)
    np.testing.assert_allclose(function(x, **keywords), expected, 1e-12, 1e-12, strict=True)
    swapped = np.empty(x.shape, ">f8")
    assert function(x, output=swapped, **keywords) is swapped
    assert function(x, output=x, **keywords) is x
    for result in (swapped, x):
        np.testing.assert_allclose(result, expected, 1e-12, 1e-12)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", ["gaussian_filter", "white_tophat", "binary_closing"])
@pytest.mark.parametrize("kind", ["torch", "jax", "dask", "xarray"])
def test_results_are_of_the_inputs_kind(name, kind, rng):
    module = pytest.importorskip({"dask": "dask.array", "jax": "jax.numpy"}.get(kind, kind))
    x, keywords = image(name, rng).astype("float32"), drawn(name, rng)
    if kind == "xarray":
        given = module.DataArray(x, {"y": np.arange(90) * 2}, ("y", "x"), attrs={"units": "K"})
        result = getattr(ndimage, name)(given, axes=("y", "x"), **keywords)
        assert result.y.equals(given.y) and result.attrs == given.attrs
    else:
        given = module.from_array(x, (40, 20)) if kind == "dask" else module.asarray(x)
        result = getattr(ndimage, name)(given, **keywords)
    assert type(result) is type(given)
    assert getattr(result, "chunks", None) == getattr(given, "chunks", None)
    expected = getattr(scipy, name)(x, **keywords)
    np.testing.assert_allclose(np.asarray(result), expected, 1e-5, 1e-5, strict=True)


def test_a_nan_touches_only_its_own_windows():
    x = np.ones(40)
    x[5] = np.nan
    for function in (ndimage.uniform_filter, ndimage.maximum_filter, ndimage.median_filter):
        assert np.flatnonzero(np.isnan(function(x, 3))).tolist() == [4, 5, 6]


def test_integers_are_rounded_once(rng):
    x = rng.integers(0, 256, (20, 30), "uint8")
    for name in ("uniform_filter", "gaussian_filter"):
        result = getattr(ndimage, name)(x, 3)
        assert result.dtype == x.dtype
        assert abs(result - getattr(scipy, name)(x.astype(float), 3)).max() <= 0.501


def test_integer_sums_wrap_round_as_scipys_do(rng):
    x = rng.integers(0, 256, (20, 30), "uint8")
    expected = scipy.correlate1d(x.astype(int), [-2, 0, 2]).astype("uint8")
    np.testing.assert_array_equal(ndimage.correlate1d(x, [-2, 0, 2]), expected, strict=True)


def test_a_cval_that_the_input_cannot_hold():
    x = np.array([1, 2, 3], "uint8")
    assert ndimage.maximum_filter(x, 3, mode="constant", cval=-np.inf).tolist() == [2, 3, 3]
    assert ndimage.uniform_filter(x, 2, float, "constant", -0.5).tolist() == [0.25, 1.5, 2.5]


def test_a_derivative_beside_a_constant_border(rng):
    x, keywords = rng.random((20, 30)), {"order": (1, 0), "mode": "constant", "cval": 2}
    expected = scipy.gaussian_filter(x, 1, **keywords)
    np.testing.assert_allclose(ndimage.gaussian_filter(x, 1, **keywords), expected, atol=1e-12)


def test_a_changed_argument_is_noticed():
    x, weights = np.arange(5.0), np.array([1.0, 0, 0])
    assert ndimage.correlate1d(x, weights).tolist() == [0, 0, 1, 2, 3]
    weights[:] = 0, 0, 1
    assert ndimage.correlate1d(x, weights).tolist() == [1, 2, 3, 4, 4]


def test_a_chain_holds_no_second_image():
    x = np.zeros((4000, 4000), "uint8")
    out = ndimage.white_tophat(x, 5)
    tracemalloc.start()
    ndimage.white_tophat(x, 5, output=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak < x.nbytes / 3


def test_a_mask_is_not_dropped_unseen():
    with pytest.raises(pw.ValidationError, match="masked array"):
        ndimage.uniform_filter(np.ma.masked_equal([1.0, 2.0, 3.0], 2))


def test_scikit_image_finds_the_same_peaks_and_top_hat(monkeypatch):
    skimage = pytest.importorskip("skimage")

    def pipeline():
        flat = skimage.morphology.white_tophat(skimage.data.coins(), skimage.morphology.disk(7))
        smooth = skimage.filters.gaussian(flat, 2)
        return flat, skimage.feature.peak_local_max(smooth, min_distance=9, threshold_rel=0.3)

    expected, reached = pipeline(), set()
    for name in ndimage.__all__:

        def ours(*args, name=name, **keywords):
            reached.add(name)
            return getattr(ndimage, name)(*args, **keywords)

        monkeypatch.setattr(scipy, name, ours)
    for result, theirs in zip(pipeline(), expected, strict=True):
        np.testing.assert_array_equal(result, theirs, strict=True)
    assert {"gaussian_filter", "maximum_filter", "grey_erosion"} <= reached and len(theirs) > 20


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(12))
def test_flooding_until_nothing_changes(seed):
    rng = np.random.default_rng(seed)
    name, shape = ("binary_dilation", "binary_erosion")[seed % 2], (5, 30, 40)[seed % 3 :]
    structure = rng.random(rng.integers(2, 5, len(shape))) < 0.5
    origin = [rng.integers(-(n // 2), (n + 1) // 2) for n in structure.shape]
    structure[tuple(n // 2 + shift for n, shift in zip(structure.shape, origin, strict=True))] = 1
    x = np.asfortranarray((rng.random(shape) < 0.03) ^ bool(seed % 2))
    mask = rng.random(shape) < 0.5 if seed < 9 else None
    options = {"mask": mask, "origin": origin, "border_value": rng.integers(2), "iterations": -1}
    expected = getattr(scipy, name)(x, structure, brute_force=True, **options)
    np.testing.assert_array_equal(getattr(ndimage, name)(x, structure, **options), expected)


@pytest.mark.parametrize("shape", [(7, 9), (70, 90)])
@pytest.mark.parametrize(("name", "dtype"), [("grey_erosion", "f8"), ("grey_dilation", "i2")])
def test_a_structure_with_heights_on_few_cells_and_on_many(name, dtype, shape, rng):
    x = rng.integers(-99, 99, shape).astype(dtype)
    options = {"structure": np.array([[0, 2, 5], [1, 2, 0]]), "mode": "constant", "cval": 3}
    options["footprint"] = np.array([[1, 1, 1], [1, 0, 1]])
    expected = getattr(scipy, name)(x, **options)
    np.testing.assert_array_equal(getattr(ndimage, name)(x, **options), expected, strict=True)
