"""What the functions add to the operators: out=, caching, and kinds of array."""

import inspect
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.functional import dispatch
from tests.support.compare import assert_same

FUNCTIONS = [getattr(pw, name) for name in pw.__all__ if name.endswith("_pool")]


@pytest.fixture
def x(rng):
    return rng.standard_normal((8, 10), "float32")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_keyword_reaches_the_operator_under_its_own_name(function, monkeypatch, x):
    seen = {}

    def record(operator, x, layout, quant, out, device, options):
        seen.update(vars(operator), layout=layout, quant=quant, out=out, device=device)
        raise pw.ValidationError

    monkeypatch.setattr(dispatch, "apply", record)
    keywords = {name: name for name in list(inspect.signature(function).parameters)[2:]}
    del keywords["skipna"]
    keywords.pop("cell_weights", None)  # they go as an input
    with pytest.raises(pw.ValidationError):
        function(x, "kernel", **keywords)
    assert {name: seen[name] for name in keywords} == keywords
    assert (f"{seen['op']}_pool", seen["kernel"]) == (function.__name__, "kernel")
    assert pickle.loads(pickle.dumps(function)) is function


def test_out_takes_any_strides_and_leaves_later_calls_alone(x):
    wanted = reference.max_pool(x, 2)
    for out in (np.zeros((4, 5), "f4", order="F"), np.zeros((8, 15), "f4")[::-2, ::3], wanted * 0):
        for _ in range(2):
            assert pw.max_pool(x, 2, out=out) is out
            assert_same(out, wanted)
            assert pw.max_pool(x, 2).flags.c_contiguous


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((4, 4), "float32"), r"out.shape=\(4, 4\).*\(4, 5\)"),
        (np.zeros((4, 5), "int32"), "out.dtype=int32.*float32"),
        (np.zeros((4, 5), np.dtype("f4").newbyteorder()), "out.dtype"),
        (read_only(np.zeros((4, 5), "float32")), "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(8, "f4"), (4, 5), (4, 4)), "overlap"),
        (np.ma.zeros((4, 5), "float32"), "masked"),
        ([[0.0] * 5] * 4, "must be an array"),
        ((np.zeros((4, 5), "float32"),) * 2, "out"),
    ],
)
def test_a_bad_out_is_refused_before_any_write(x, out, message):
    pw.max_pool(x, 2)
    with pytest.raises(pw.ValidationError, match=message):
        pw.max_pool(x, 2, out=out)
    assert not np.any(out)


def test_out_may_share_a_buffer_with_x_but_not_a_cell(x):
    buffer = np.hstack([x, np.zeros((8, 5), "float32")])
    source, before = buffer[:, :10], buffer.copy()
    with pytest.raises(pw.ValidationError, match="shares memory"):
        pw.max_pool(source, 2, out=buffer[:4, 9:14])
    assert_same(buffer, before)
    assert_same(pw.max_pool(source, 2, out=buffer[:4, 10:]), reference.max_pool(x, 2))


def test_values_and_indices_may_not_share_memory(x):
    values = np.zeros((4, 5), "float32")
    options = {"return_indices": True, "index_dtype": "int32"}
    pw.max_pool(x, 2, **options)
    with pytest.raises(pw.ValidationError, match="shares memory"):
        pw.max_pool(x, 2, out=(values, values.view("int32")), **options)
    with pytest.raises(pw.ValidationError, match="2 results"):
        pw.max_pool(x, 2, out=values, **options)


def test_a_mask_may_be_absent_or_lie_otherwise_than_its_data(x):
    mask = x > -0.5
    for masked in (np.ma.array(x), np.ma.array(x, mask=np.asfortranarray(mask), fill_value=-5)):
        result = pw.max_pool(masked, 2)
        assert_same(result, reference.max_pool(masked, 2))
        assert result.fill_value == masked.fill_value


def test_masked_results_go_into_a_masked_out(x):
    masked = np.ma.masked_greater(x, -0.5)
    out = np.ma.zeros((4, 5), "float32"), np.zeros((4, 5), "int64")
    assert pw.max_pool(masked, 2, return_indices=True, out=out)[0] is out[0]
    assert_same(out, reference.max_pool(masked, 2, return_indices=True))
    with pytest.raises(pw.ValidationError, match="out must be a masked array"):
        pw.max_pool(masked, 2, out=np.zeros((4, 5), "float32"))


def test_a_pyramid_checks_every_level_of_out_before_it_writes_one(x):
    out = [np.zeros((4, 5), "float32"), np.zeros((2, 2), "float32")]
    with pytest.raises(pw.ValidationError, match=r"out.shape=\(2, 2\)"):
        pw.pyramid(x, op="max", out=out)
    assert not out[0].any()
    out[1] = np.zeros((2, 3), "float32")
    assert pw.pyramid(x, op="max", out=out)[1] is out[1]
    assert_same(out, reference.pyramid(x, op="max", levels=2))


class Shared:
    """An array of a library that poolwright knows only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return type("namespace", (), {"from_dlpack": lambda array: Shared(np.from_dlpack(array))})


def test_a_dlpack_array_gives_its_own_kind(x):
    assert_same(pw.max_pool(Shared(x), 2).array, reference.max_pool(x, 2))


def test_a_dlpack_array_can_be_out(x):
    out = Shared(np.zeros((4, 5), "float32"))
    if np.from_dlpack(out).flags.writeable:
        assert pw.max_pool(Shared(x), 2, out=out) is out
        assert_same(out.array, reference.max_pool(x, 2))
    else:
        with pytest.raises(pw.ValidationError, match="upgrade NumPy"):
            pw.max_pool(Shared(x), 2, out=out)


def test_a_dlpack_out_that_can_only_be_copied_is_refused(x):
    class Copied(Shared):
        def __dlpack__(self, *, copy=None, **options):
            if copy is False:
                raise BufferError("it must be copied")
            return self.array.copy().__dlpack__(**options)

    assert_same(pw.max_pool(Copied(x), 2).array, reference.max_pool(x, 2))
    with pytest.raises(pw.ValidationError, match="out is a Copied"):
        pw.max_pool(x, 2, out=Copied(np.zeros((4, 5), "float32")))


def test_a_result_that_dlpack_cannot_share_is_refused(x):
    class Choosy(Shared):
        def __array_namespace__(self):
            return mock.Mock(**{"from_dlpack.side_effect": BufferError})

    with pytest.raises(pw.ValidationError, match="bfloat16"):
        pw.avg_pool(Choosy(x), 2, dtype="bfloat16")


def test_lists_and_subclasses_give_plain_arrays(x, tmp_path):
    np.save(tmp_path / "x.npy", x)
    for source in (np.load(tmp_path / "x.npy", mmap_mode="r"), memoryview(x), list(x)):
        result = pw.max_pool(source, 2)
        assert type(result) is np.ndarray
        assert_same(result, reference.max_pool(x, 2))


@pytest.mark.parametrize("name", ["uint8", ">i2", "int64", "float32"])
def test_nothing_of_one_arrays_type_passes_to_the_results_of_another(name):
    plain = np.ones((6, 14), name)
    tagged = np.dtype(np.longlong if name == "int64" else name, metadata={"unit": "m"})
    (
        pw.max_pool(plain.view(tagged), 2),
        pw.sum_pool(plain, 2, dtype=tagged.newbyteorder("=")),
        pw.im2col(plain.view(tagged), 2),
    )
    for result in (
        pw.max_pool(plain, 2),
        pw.sum_pool(plain, 2, dtype=plain.dtype.type),
        pw.im2col(plain, 2),
    ):
        assert (result.dtype.metadata, result.dtype.type) == (None, plain.dtype.type)


def test_a_lazy_result_keeps_the_arguments_of_its_call(x):
    x = np.round(100 * x)  # sums are then exact, whichever kernel a chunk gets
    chunked = pytest.importorskip("dask.array").from_array(x, 4)
    kernel, marker = [2, 2], np.array(x[0, 0])
    lazy = pw.avg_pool(chunked, kernel, nodata=marker)
    kernel[0], marker[()] = 4, x[0, 1]
    assert_same(lazy.compute(), pw.avg_pool(x, 2, nodata=x[0, 0]))


def test_importing_loads_no_compiler_and_no_optional_library():
    code = "import sys, poolwright; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "poolwright" in loaded
    slow = {"llvmlite.binding", "ml_dtypes", "numpy.ma", "torch", "dask", "xarray", "pyopencl"}
    assert not slow & set(loaded)
