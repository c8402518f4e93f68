"""The native entries run exactly the calls that they were made for, and pass on the rest."""

import pickle
import sys

import numpy as np
import pytest

import poolwright as pw
from poolwright.codegen.program import Stage
from poolwright.codegen.types import F32
from poolwright.runtime.calls import CallCache
from tests.runtime.programs import code, executable, square, squarer

X = np.arange(12, dtype=np.float32).reshape(3, 1, 4)


def fallback(*arguments, **keywords):
    return "fallback", arguments, keywords


def unaligned():
    return np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)


MISFITS = {
    "type": X.astype(np.int32),
    "byte order": X.astype(X.dtype.newbyteorder()),
    "shape": X.reshape(4, 1, 3),
    "rank": X.reshape(3, 4),
    "strides": np.asfortranarray(X),
    "reversed": X[::-1],
    "unaligned": unaligned(),
    "subclass": np.ma.array(X),
    "list": X.tolist(),
    "tuple": (X.copy(),),
    "number": 3,
}


def test_run_allocates_or_fills_out():
    run = squarer(X).entry(fallback)
    assert np.array_equal(run(X), X * X)
    assert np.array_equal(run(X, out=None), X * X)
    out = np.zeros_like(X)
    assert run(X, out=out) is out
    assert np.array_equal(out, X * X)


def test_an_equal_dtype_and_any_stride_of_a_unit_axis_fit():
    run = squarer(X).entry(fallback)
    for x in (pickle.loads(pickle.dumps(X)), X[:, 0][:, None]):
        assert np.array_equal(run(x), X * X)


@pytest.mark.parametrize("name", MISFITS)
def test_a_misfit_goes_to_python(name):
    exe, calls, misfit = squarer(X), CallCache(), MISFITS[name]
    calls.keep_launch(exe.described, X)
    assert exe.entry(fallback)(misfit)[0] == "fallback"
    assert exe.entry(fallback)(X, out=misfit)[0] == "fallback"
    assert calls.call(misfit, None) is None
    assert calls.call(X, misfit) is None


def test_other_arguments_go_to_python_as_they_came():
    run = squarer(X).entry(fallback)
    assert run() == ("fallback", (), {})
    assert run(1, 2, 3) == ("fallback", (1, 2, 3), {})
    assert run(out=1) == ("fallback", (), {"out": 1})
    assert run(X, window=np.zeros_like(X))[0] == "fallback"
    assert run(X, out=np.zeros_like(X), window=None)[0] == "fallback"


def test_a_read_only_out_goes_to_python():
    out = np.zeros_like(X)
    out.flags.writeable = False
    assert squarer(X).entry(fallback)(X, out=out)[0] == "fallback"
    assert not out.any()


@pytest.mark.parametrize("step", [1, -1])
def test_out_may_touch_the_input_but_not_overlap_it(step):
    memory = np.ones(12, np.float32)
    x = memory[4:8][::step]
    run = executable([Stage(code(square), (), 0, 1)], [x], [memory[:4]]).entry(fallback)
    ran = [isinstance(run(x, out=memory[start : start + 4]), np.ndarray) for start in range(9)]
    assert ran == [True, *[False] * 7, True]


def square_and_copy(k, unit):
    square(k, unit)
    (k.buffer(2, F32) + unit).store((k.buffer(0, F32) + unit).load())


def test_two_results_are_a_pair():
    run = executable([Stage(code(square_and_copy), (), X.size, 1)], [X], [X, X]).entry(fallback)
    a, b = np.zeros_like(X), np.zeros_like(X)
    for squares, copy in (run(X), run(X, out=(a, b))):
        assert np.array_equal(squares, X * X)
        assert np.array_equal(copy, X)
    for out in (a, (a,), (a, b, b), (a, a), (a, None), [a, b]):
        assert run(X, out=out)[0] == "fallback"


def test_launch_takes_addresses_and_refuses_anything_else():
    exe, out = squarer(X), np.zeros_like(X)
    exe.launch_raw(0, X.ctypes.data, out.ctypes.data)
    assert np.array_equal(out, X * X)
    for buffers in [(X,), (X, out, out), (X, "out"), (X, None)]:
        with pytest.raises(TypeError):
            exe.launch(*buffers)


def distinct_options():
    return [
        *(None, False, True, 0, 1, -1, 2**62, 0.0, -0.0, 1.0, float("nan"), "", "1", "é", "NCHW"),
        *(
            (),
            [],
            (1,),
            [1],
            (1, 2),
            ((1,), 2),
            ((1, 2),),
            (1, (2,)),
            (1.0, 2),
            ("a", "b"),
            ("ab",),
        ),
        *(float, np.float32, np.dtype("<f4"), np.dtype(">f4"), np.dtype("i4")),
        *(np.float32(1), np.float32("nan"), np.float64(1), np.int64(1), np.int8(1), np.True_),
        *(
            2**64,
            2**64 + 1,
            hex(2**64),
            np.int32([1, 0]),
            np.int64([1]),
            np.int64([[1]]),
            np.array(1),
        ),
        *({}, {"a": 1}, {"a": 1.0}, {"b": 1}, ("a", 1), {"a": 1, "b": 1}, {"a": {"b": 1}}),
        *(pw.Quant(0.1, 1), pw.Quant(0.1, 2), pw.Quant(0.1, 1.0), pw.Quant(np.float32(0.1), 1)),
    ]


@pytest.fixture(params=["native", "plain"])
def keys(request, monkeypatch):
    """Both ways to spell a key."""
    monkeypatch.setattr("poolwright.runtime.calls.layouts_hold", lambda: request.param == "native")


def test_options_are_equal_only_in_type_and_value(keys):
    calls = CallCache()
    for number, option in enumerate(distinct_options()):
        calls.keep(number, ("signature",), "max", option)
    found = [calls.find(("signature",), "max", option) for option in distinct_options()]
    assert found == list(range(len(found)))
    assert calls.find(("another",), "max", 1) is None


def test_an_option_that_changes_is_another_option(keys):
    calls, padding, weights = CallCache(), [[0, 1]], np.ones((40, 40))
    calls.keep("plan", (), padding, weights)
    unseen = []
    assert sys.getrefcount(padding) == sys.getrefcount(weights) == sys.getrefcount(unseen)
    padding[0][1], weights[30, 30] = 2, 0
    assert calls.find((), padding, np.ones((40, 40))) is None
    assert calls.find((), [[0, 1]], weights) is None
    assert calls.find((), [[0, 1]], np.ones((40, 40))) == "plan"


def test_options_that_cannot_be_keys_are_never_remembered(keys):
    endless = []
    endless.append(endless)
    calls = CallCache()
    for option in (object(), set(), np.array([[], None], object), endless):
        calls.keep("plan", (), option)
        assert calls.find((), option) is None
    assert len(calls) == 0


def test_options_too_long_for_a_key_are_never_remembered():
    exe, calls = squarer(X), CallCache()
    for option in ("x" * 5000, "\ud800", [0] * 5000):
        calls.keep_launch(exe.described, X, option)
        assert calls.call(X, None, option) is None
    assert len(calls) == 0


def test_ctrl_c_in_a_look_up_is_passed_on(keys):
    class Slow:
        def __index__(self):
            raise KeyboardInterrupt

    calls = CallCache()
    calls.keep("plan", (), 1)
    with pytest.raises(KeyboardInterrupt):
        calls.find((), Slow())


def test_the_call_cache_is_bounded():
    exe, calls = squarer(X), CallCache(limit=16)
    for option in range(100):
        calls.keep_launch(exe.described, X, option)
        assert len(calls) <= 16
    assert calls.call(X, None, 0) is None
    assert calls.call(X, None, 99) is not None


def test_calls_keep_no_references():
    exe, calls, out, quant = squarer(X), CallCache(), np.zeros_like(X), pw.Quant(0.5)
    run = exe.entry(fallback)
    calls.keep_launch(exe.described, X, quant)
    watched = (X, out, quant, quant.scale, fallback)
    before = [sys.getrefcount(thing) for thing in watched]
    for _ in range(100):
        run(X), run(X, out=out), run(X, out=X), exe.launch(X, out)
        calls.call(X, None, quant), calls.call(X, out, quant), calls.call(X, X, quant)
    assert [sys.getrefcount(thing) for thing in watched] == before
