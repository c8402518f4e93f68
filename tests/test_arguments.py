"""Any argument gets a result or a ValidationError that says what to mend, and gets it quickly."""

import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pytest

import poolwright as pw
from poolwright.core.window import AxisWindow
from tests.support.compare import check

IMAGE = np.arange(30, dtype="float32").reshape(5, 6)
CODES = IMAGE.astype("uint8")
BATCH = np.zeros((1, 2, 5, 6), "float32")
Q = pw.Quant(0.5, 3)

# Function, input, keywords, then what the message must say: the argument, and the rule or mend.
REFUSALS = [
    ("max_pool", IMAGE, {"kernel": 0}, "kernel=0.*from 1"),
    ("max_pool", IMAGE, {"kernel": 2.5}, "kernel=2.5.*integer"),
    ("max_pool", IMAGE, {"kernel": 2.0}, "kernel=2.0.*integer"),
    ("max_pool", IMAGE, {"kernel": True}, "kernel=True.*integer"),
    ("max_pool", IMAGE, {"kernel": None}, "one of kernel, footprint and weights.*none"),
    ("max_pool", IMAGE, {"kernel": 10**5000}, "kernel=<.*>.*to 2147483647"),
    ("max_pool", IMAGE, {"kernel": (2, 2, 2)}, "kernel=.*each of the 2 pooled axes"),
    ("max_pool", IMAGE, {"kernel": 6}, "kernel=6.*axis 0 has 5.*more padding"),
    ("max_pool", IMAGE, {"kernel": 2**20, "padding": "same"}, "kernel=.*taps"),
    ("max_pool", IMAGE, {"stride": 0}, "stride=0.*from 1"),
    ("max_pool", IMAGE, {"dilation": -1}, "dilation=-1.*from 1"),
    ("max_pool", IMAGE, {"kernel": 9, "dilation": 2**30}, "dilation=.*span.*limit"),
    ("max_pool", IMAGE, {"padding": -1}, "padding=-1.*from 0"),
    ("max_pool", IMAGE, {"padding": 2**63 - 2}, "padding=.*to 2147483647"),
    ("max_pool", IMAGE, {"padding": 2**30}, "result would have shape.*limit"),
    ("max_pool", IMAGE, {"padding": "full"}, "padding='full'.*'same_lower'"),
    ("max_pool", IMAGE, {"padding": [(1, 1, 1), 0]}, "padding=.*pair"),
    ("max_pool", IMAGE, {"ceil_mode": "yes"}, "ceil_mode='yes'.*'keep'"),
    ("max_pool", IMAGE, {"kernel": "global", "stride": 1}, "stride=1.*drop stride"),
    ("max_pool", IMAGE, {"kernel": "global", "padding": "same"}, "padding=.*drop padding"),
    ("max_pool", IMAGE, {"kernel": "global", "dilation": 2}, "dilation=2.*drop dilation"),
    ("max_pool", BATCH, {}, "kernel=2.*'NCHW' or 'NHWC'"),
    ("max_pool", BATCH, {"kernel": "global"}, "kernel='global'.*'NCHW'"),
    ("max_pool", BATCH, {"layout": "HWC"}, "layout='HWC'.*4 axes"),
    ("max_pool", BATCH, {"layout": "NChH"}, "layout=.*once"),
    ("max_pool", BATCH, {"layout": "BCHW"}, "layout=.*NCTS"),
    ("max_pool", BATCH, {"layout": "NCTS"}, "layout=.*must be pooled"),
    ("max_pool", IMAGE[:0], {}, "x.shape=.*axis 0 is empty"),
    ("max_pool", 3.0, {}, "x.shape=.*scalar"),
    ("max_pool", np.zeros((1,) * 33), {"kernel": (1,) * 33}, "x.shape=.*up to 32"),
    ("max_pool", np.broadcast_to(CODES[0, 0], (2**23, 2**23)), {}, "x.shape=.*at most"),
    ("max_pool", IMAGE.astype("complex64"), {}, "x.dtype=.*complex64.*supported types"),
    ("max_pool", [[1, 2], [3]], {}, "x=.*cannot make an array"),
    ("max_pool", IMAGE, {"return_indices": "flat"}, "return_indices='flat'.*'spatial'"),
    ("max_pool", IMAGE, {"index_dtype": "int16"}, "index_dtype='int16'.*'int32'"),
    ("max_pool", CODES, {"empty": -1}, "empty=-1.*uint8"),
    ("max_pool", CODES, {"nodata": 256}, "nodata=256.*uint8"),
    ("max_pool", CODES, {"nodata": 0.5}, "nodata=0.5.*uint8"),
    ("max_pool", CODES, {"nodata": math.nan}, "nodata=nan.*uint8"),
    ("max_pool", IMAGE, {"nodata": 1e39}, "nodata=1e.*float32"),
    ("max_pool", IMAGE, {"nodata": 1e-60}, "nodata=1e-60.*float32"),
    ("max_pool", IMAGE, {"nodata": 0, "min_count": 0}, "min_count=0.*from 1"),
    ("max_pool", IMAGE, {"min_count": 2}, "min_count=2.*pass nodata="),
    ("max_pool", IMAGE, {"quant": Q}, "quant=.*not float32"),
    ("max_pool", CODES, {"quant": (0.5, 3)}, "quant=.*Quant"),
    ("max_pool", CODES, {"quant": pw.Quant(0)}, "quant.scale=0"),
    ("max_pool", CODES, {"quant": pw.Quant(math.nan)}, "quant.scale=nan"),
    ("max_pool", CODES, {"quant": pw.Quant(1, -1)}, "quant.zero_point=-1.*0 to 255"),
    ("max_pool", CODES, {"out_quant": Q}, "out_quant=.*pass quant="),
    ("max_pool", IMAGE, {"device": "gpu"}, "device='gpu'.*'cuda'"),
    ("avg_pool", IMAGE, {"nodata": -9999.5, "dtype": "float16"}, "nodata=.*float16.*wider"),
    ("avg_pool", IMAGE, {"nodata": math.nan, "dtype": "uint8"}, "nodata=nan.*uint8"),
    ("avg_pool", IMAGE, {"dtype": "bool"}, "dtype='bool'"),
    ("avg_pool", IMAGE, {"rounding": "up"}, "rounding='up'.*'half_even'"),
    ("avg_pool", IMAGE, {"divisor": 0}, "divisor=0"),
    ("avg_pool", IMAGE, {"count_include_pad": "no"}, "count_include_pad='no'.*True or False"),
    ("avg_pool", CODES, {"padding": 2}, "NaN.*uint8.*nodata="),
    ("avg_pool", CODES, {"quant": Q, "dtype": "int32"}, "dtype='int32'.*out_quant="),
    ("avg_pool", CODES, {"quant": Q, "out_quant": Q, "dtype": "float32"}, "out_quant=.*float32"),
    ("avg_pool", IMAGE.astype("int64"), {"kernel": 2**16, "padding": "same"}, "taps.*int64"),
    ("mode_pool", CODES, {"padding": 2}, "NaN.*uint8"),
    ("sum_pool", CODES, {"quant": Q}, "quant=.*out_quant=, or a float dtype="),
    ("lp_pool", CODES, {"quant": Q}, "quant=.*out_quant=, or a float dtype="),
    ("lp_pool", IMAGE, {"p": 0}, "p=0.*above 0"),
    ("lp_pool", IMAGE, {"p": math.nan}, "p=nan.*above 0"),
    ("adaptive_avg_pool", IMAGE, {"kernel": 0}, "size=0.*from 1"),
    ("adaptive_avg_pool", BATCH, {}, "size=2.*'NCHW'"),
    ("adaptive_max_pool", IMAGE, {"return_indices": "window"}, "return_indices='window'"),
    ("pyramid", IMAGE, {"kernel": 0}, "factor=0.*from 1"),
    ("pyramid", IMAGE, {"levels": -1}, "levels=-1"),
    ("pyramid", IMAGE, {"op": "mean"}, "op='mean'.*'mode'"),
]


@pytest.mark.parametrize(
    ("name", "x", "keywords", "message"), REFUSALS, ids=[row[3] for row in REFUSALS]
)
def test_a_refusal_names_the_argument_and_the_mend(name, x, keywords, message):
    keywords = dict(keywords)
    with pytest.raises(pw.ValidationError, match=message):
        getattr(pw, name)(x, keywords.pop("kernel", 2), **keywords)


@pytest.mark.parametrize(("index_dtype", "largest"), [("int32", 2**31 - 1), ("uint32", 2**32 - 2)])
def test_an_index_type_is_refused_exactly_when_it_is_too_small(index_dtype, largest):
    op = pw.Pool("max", 2, return_indices=True, index_dtype=index_dtype)
    assert op.validate(pw.TensorSpec((9, largest + 1), "uint8", "NW"))
    assert "use 'int64'" in op.validate(pw.TensorSpec((largest + 2,), "uint8")).reason


def test_equal_looking_arguments_are_told_apart_after_a_cached_call():
    for _ in range(3):
        pw.max_pool(IMAGE, 1)
        pw.max_pool(IMAGE, (1, 2))
    for kernel in (True, 1.0, (True, 2), (1, 2.0)):
        with pytest.raises(pw.ValidationError):
            pw.max_pool(IMAGE, kernel)


def test_a_list_that_changes_between_calls_is_read_afresh():
    kernel = [2, 2]
    assert [pw.max_pool(IMAGE, kernel).shape for _ in range(3)] == [(2, 3)] * 3
    kernel[1] = 1
    assert pw.max_pool(IMAGE, kernel).shape == (2, 6)


def test_numpy_scalars_and_arrays_serve_as_arguments():
    plain = pw.max_pool(IMAGE, (2, 3), padding=[(0, 1), (1, 0)], ceil_mode=True, nodata=7)
    result = pw.max_pool(
        IMAGE,
        np.array([2, 3]),
        stride=(np.uint8(2), np.int64(3)),
        padding=np.array([[0, 1], [1, 0]]),
        ceil_mode=np.True_,
        nodata=np.float16(7),
    )
    np.testing.assert_array_equal(result, plain)


def test_an_option_of_another_operation_is_refused():
    spec = pw.TensorSpec((4, 4), "float32")
    assert "p=3: 'max' pooling has no such option" in pw.Pool("max", 2, p=3).validate(spec).reason
    assert "stride=1" in pw.Pool("adaptive_avg", 2, stride=1).validate(spec).reason
    assert pw.Pool("max", 2, p=2.0, rounding="half_away").validate(spec)


def test_empty_windows_are_found_without_listing_them():
    for size, count, kernel, stride, dilation, before in itertools.product(
        (1, 2, 3, 5), (1, 2, 4, 7), (1, 2, 3), (1, 2, 3, 6), (1, 2, 4, 7), range(12)
    ):
        starts = np.arange(count)[:, None] * stride - before
        cells = starts + np.arange(kernel) * dilation
        window = AxisWindow(size, count, kernel, stride, dilation, before)
        assert window.has_empty_windows == (not ((cells >= 0) & (cells < size)).any(1).all())
    size = 2**30
    assert not AxisWindow(size, size, 2, 1, size, size).has_empty_windows
    assert AxisWindow(size - 1, size + 5, 2, 1, size, size // 2).has_empty_windows


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("count_include_pad", [False, True])
@pytest.mark.parametrize(("padding", "ceil_mode"), [(2, False), (0, "keep")])
def test_a_mean_is_refused_only_where_it_is_nan(dtype, count_include_pad, padding, ceil_mode):
    options = {"padding": padding, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    result = check("avg_pool", np.arange(5, dtype=dtype), 1, stride=3, **options)
    has_nan = not count_include_pad or ceil_mode == "keep"
    assert (result is None) == (has_nan and dtype == "uint8")


ODD = [
    *(0, 1, 2, 3, -1, 2**31 - 1, 2**31, 2**63, -(2**64), 10**400, True, False, None),
    *(0.0, 2.0, 0.5, -0.5, 1e308, 5e-324, math.inf, -math.inf, math.nan, 1j),
    *("", "2", "global", "same", "keep", "window", "floor", "int32", "float16", ">f4", "HW", b"2"),
    *((), (2,), (2, 2), [1, None], [(1, 2), (0, 2**31 - 1)], [[[1]], 1], (2.0, 2), {1: 2}, {2}),
    *(
        np.int8(-1),
        np.uint64(2**64 - 1),
        np.float32(2),
        np.True_,
        np.timedelta64(2, "s"),
        np.ma.masked,
    ),
    *(np.array(2), np.array([2, 2]), np.array([]), np.eye(2), np.broadcast_to(1, (2**40,))),
    *(Q, pw.Quant(1e-300), pw.Quant("1", None), pw.Quant(np.ones(2)), object(), int, np.dtype("O")),
]
OPERATIONS = ["max", "min", "avg", "sum", "lp", "mode", "adaptive_avg", "adaptive_max"]
KEYWORDS = [name for name in vars(pw.Pool("max", 2)) if name != "op"]


def test_validate_never_raises_and_configure_agrees():
    draw = random.Random(0)
    sound = {"shape": (5, 6), "dtype": "uint8", "layout": None, "quant": None, "strides": None}
    cases = [(op, {name: odd}, {}) for op in OPERATIONS for name in KEYWORDS for odd in ODD]
    cases += [("max", {}, {name: odd}) for name in sound for odd in ODD]
    cases += [(odd, {}, {}) for odd in ODD]
    for _ in range(3000):
        keywords = {name: draw.choice(ODD[:13]) for name in draw.sample(KEYWORDS[:5], 3)}
        cases.append((draw.choice(OPERATIONS), keywords, {}))
    accepted = 0
    for name, keywords, fields in cases:
        op, spec = pw.Pool(name, **{"kernel": 2, **keywords}), pw.TensorSpec(**{**sound, **fields})
        if status := op.validate(spec):
            accepted += 1
            assert op.configure(spec, target="cortex-a53").name  # selects, but compiles nothing
        else:
            with pytest.raises(pw.ValidationError) as refusal:
                op.configure(spec)
            assert str(refusal.value) == status.reason
    assert 500 < accepted < len(cases) / 2


def test_anything_in_place_of_a_spec_is_reported():
    op, spec = pw.Pool("max", 2), pw.TensorSpec((4, 4), "float32")
    for odd in ODD:
        assert "TensorSpec" in op.validate(odd).reason
        assert odd is None or "TensorSpec" in op.validate(spec, odd).reason


def call_with_odd_arguments():
    """Run in a process of its own by the test below."""
    import resource

    pw.max_pool(IMAGE, 2)
    with open("/proc/self/statm") as statm:
        used = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
    calls = [(f, {n: odd}) for f in (pw.max_pool, pw.avg_pool) for n in KEYWORDS[:5] for odd in ODD]
    calls += [(pw.max_pool, {n: odd}) for n in ("x", "layout", "out", "device") for odd in ODD]
    calls += [(pw.max_pool, {"padding": pad}) for pad in (10**5, [2**31 - 1, 0])]
    for function in (pw.max_pool, pw.avg_pool, pw.mode_pool):
        calls += [
            (function, {"kernel": (1, 2**31 - 1), "stride": 1, "padding": "same"}),
            (function, {"kernel": 10**6, "ceil_mode": True}),
            (function, {"dilation": 2**30, "padding": "same"}),
            (function, {"kernel": 1, "stride": 2**31 - 1, "padding": 2**31 - 1}),
        ]
    results = 0
    for function, keywords in calls:
        try:
            results += function(**{"x": IMAGE, "kernel": 2, **keywords}).size > 0
        except pw.ValidationError:
            continue
    print(results)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_odd_arguments_neither_crash_nor_hang_under_a_memory_cap(pytestconfig):
    code = "from tests.test_arguments import call_with_odd_arguments as run; run()"
    child = subprocess.run(
        [sys.executable, "-c", code],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert child.returncode == 0, child.stderr
    assert int(child.stdout) > 50


def chw(*shape, dtype="float32", quant=None):
    return pw.TensorSpec(shape, dtype, "CHW", quant)


def nhwc(*shape):
    return pw.TensorSpec(shape, "float32", "NHWC")


CODED = {"dtype": "uint8", "quant": Q}
STEM = pw.Pool("max", 3, stride=2, padding=1)

# The Arm Compute Library's validation cases in NumPy's axis order, and one more that passes.
ACL_CASES = [
    (pw.Pool("avg", 3, stride=1), chw(2, 13, 27), chw(2, 11, 25, dtype="float16"), "out.dtype"),
    (pw.Pool("avg", 3, stride=1), chw(2, 13, 27), chw(2, 10, 25), "out.shape"),
    (pw.Pool("avg", 2, stride=1, padding=(0, 2)), chw(2, 13, 27), chw(2, 11, 30), "out.shape"),
    (pw.Pool("avg", 2, stride=1, padding=(2, 0)), chw(2, 13, 27), chw(2, 16, 25), "out.shape"),
    (pw.Pool("avg", "global"), chw(5, 13, 15), chw(5, 1, 1), ""),
    (pw.Pool("max", "global"), chw(5, 13, 13), chw(5, 2, 2), "out.shape"),
    (pw.Pool("avg", 2, stride=1), chw(5, 13, 13, **CODED), chw(5, 12, 12, **CODED), ""),
    (pw.Pool("avg", "global"), chw(5, 13, 13), chw(2, 11, 25), "out.shape"),
    (pw.Pool("max", 2, stride=1), chw(1, 16, 1), chw(1, 15, 1), "kernel"),
    (STEM, nhwc(1, 64, 112, 112), nhwc(1, 64, 56, 56), "out.shape"),
    (STEM, nhwc(1, 64, 112, 112), nhwc(1, 64, 51, 56), "out.shape"),
    (STEM, nhwc(1, 112, 112, 64), nhwc(1, 56, 56, 64), ""),
]


@pytest.mark.parametrize(("op", "spec", "out_spec", "blamed"), ACL_CASES)
def test_acl_validation_cases(op, spec, out_spec, blamed):
    status = op.validate(spec, out_spec)
    assert bool(status) == (not blamed)
    assert status.reason.partition("=")[0] == blamed


def test_the_masked_constant_is_no_number():
    with pytest.raises(pw.ValidationError, match="nodata"):
        pw.avg_pool([0.0, 2.0], 2, nodata=np.ma.masked)
