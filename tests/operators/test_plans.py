"""Configuring and running plans."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.ops.work import Window
from tests.support.compare import assert_same

SHAPE = (2, 5, 20, 22)
SPEC = pw.TensorSpec(SHAPE, "float32", layout="NCHW")
OP = pw.Pool("max", 3, stride=2, padding=1)


def expected(x, **options):
    return reference.max_pool(x, 3, stride=2, padding=1, layout="NCHW", **options)


def spec_of(array, layout="NCHW"):
    return pw.TensorSpec(array.shape, array.dtype, layout, strides=array.strides)


def packed(array):
    """A copy whose strides are no multiple of its item size."""
    field = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])["value"]
    field[...] = array
    return field


@pytest.fixture
def x(rng):
    return rng.standard_normal(SHAPE, "float32")


def test_a_plan_describes_itself():
    plan = OP.configure(SPEC)
    assert plan.output == pw.TensorSpec((2, 5, 10, 11), "float32", layout="nchw")
    assert plan.name in plan.explain()
    assert plan.name in repr(plan)
    assert "kernel_main" in plan.assembly()


def test_run_allocates_or_fills_out(x, device):
    plan = OP.configure(SPEC, device=device)
    out = np.empty(plan.output.shape, "float32")
    assert_same(plan.run(x), expected(x))
    assert plan.run(x, out=out) is out
    assert_same(out, expected(x))


def test_the_result_keeps_the_memory_order_of_the_input(x):
    for order in [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0), (2, 0, 3, 1)]:
        stored = x.transpose(order).copy().transpose(np.argsort(order))
        for view in (stored, stored[:, ::-1, 1:, ::2]):
            output = OP.configure(spec_of(view), target="cortex-a53").output
            assert output.order == order
            assert output == output.dense()


def test_a_spec_holds_the_quantisation_of_the_result():
    spec = pw.TensorSpec((4, 4), "uint8", quant=pw.Quant(0.5, 3))
    other = pw.Quant(2, 0)
    assert pw.Pool("max", 2).describe(spec).outputs[0].quant == spec.quant
    assert pw.Pool("max", 2, out_quant=other).describe(spec).outputs[0].quant == other
    assert pw.Pool("avg", 2, dtype="float32").describe(spec).outputs[0].quant is None
    status = pw.Pool("max", 2).validate(spec, pw.TensorSpec((2, 2), "uint8", quant=other))
    assert "set out_quant" in status.reason


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        (lambda x: x.astype("int32"), "x.dtype"),
        (lambda x: x.astype(">f4"), "x.dtype"),
        (lambda x: x[:1], "x.shape"),
        (np.asfortranarray, "x.strides"),
        (np.ma.array, "masked"),
    ],
)
def test_run_refuses_an_array_that_does_not_match(x, change, blamed):
    with pytest.raises(pw.ValidationError, match=blamed):
        OP.configure(SPEC).run(change(x))


def test_padded_rows_are_read_and_written_in_place(x):
    source, result = np.zeros((2, 5, 24, 32), "float32"), np.full((2, 5, 12, 16), 7, "float32")
    inner, out = source[:, :, 2:22, 4:26], result[:, :, 1:11, 2:13]
    inner[...] = x
    plan = OP.configure(spec_of(inner), spec_of(out))
    assert plan.in_place
    plan.run(inner, out=out)
    assert_same(out, expected(x))
    assert_same(plan.run(inner), expected(x))
    out[...] = 7
    assert (result == 7).all()


def test_strides_that_kernels_cannot_follow_go_through_a_copy(x):
    source, out = packed(x), packed(np.zeros((2, 5, 10, 11), "float32"))
    plan = OP.configure(spec_of(source), spec_of(out))
    assert "copy" in plan.explain()
    for part in plan.window.split(3):
        plan.run(source, out=out, window=part)
    assert_same(out, expected(x))


def test_a_result_with_negative_strides_can_be_allocated(x):
    out = np.empty((2, 5, 10, 11), "float32")[:, ::-1, ::-1]
    result = OP.configure(SPEC, spec_of(out)).run(x)
    assert result.strides == out.strides
    assert_same(result, expected(x))


def test_values_and_indices_may_differ_in_memory_order(x):
    out = np.empty((2, 5, 10, 11), "float32"), np.empty((2, 5, 10, 11), "int64", order="F")
    plan = pw.Pool(**vars(OP) | {"return_indices": True}).configure(SPEC, tuple(map(spec_of, out)))
    assert [spec.dtype for spec in plan.output] == ["float32", "int64"]
    plan.run(x, out=out)
    assert_same(out, expected(x, return_indices=True))


def test_a_second_spec_is_a_mask(x):
    mask = x > 0
    values, absent = OP.configure((SPEC, spec_of(mask))).run(x, mask)
    assert_same(np.ma.array(values, mask=absent), expected(np.ma.array(x, mask=mask)))


def test_parts_of_the_window_write_disjoint_cells_and_cover_the_result(rng):
    x = rng.standard_normal((4, 8, 100, 100), "float32")
    plan = OP.configure(spec_of(x))
    parts = plan.window.split(4)
    assert len(parts) == 4
    written = np.zeros(plan.output.shape, int)
    for part in parts:
        written += ~np.isnan(plan.run(x, out=np.full(written.shape, np.nan, "f4"), window=part))
    assert (written == 1).all()
    out = np.empty(written.shape, "float32")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda part: plan.run(x, out=out, window=part), parts))
    assert_same(out, expected(x))


def test_a_window_needs_out_and_must_lie_within_the_plan(x):
    plan = OP.configure(SPEC)
    with pytest.raises(pw.ValidationError, match="pass out="):
        plan.run(x, window=plan.window)
    for window in (Window(0, plan.window.stop + 1), Window(-1, 1), Window(0.0, 1), (0, 1)):
        with pytest.raises(pw.ValidationError, match=r"plan\.window\.split"):
            plan.run(x, out=plan.run(x), window=window)
    assert Window(3, 5).split(9) == [Window(3, 4), Window(4, 5)]


def test_a_plan_pickles_as_it_was_configured(x):
    kernel = [3, 3]
    plan = pw.Pool(**vars(OP) | {"kernel": kernel}).configure(SPEC)
    plan.run(x)
    kernel[0] = 1
    assert_same(pickle.loads(pickle.dumps(plan)).run(x), expected(x))


def test_a_plan_for_another_cpu_is_for_reading_only(x):
    plan = OP.configure(SPEC, target="cortex-a53")
    assert "fmax" in plan.assembly()
    with pytest.raises(pw.ValidationError, match="target='cortex-a53'"):
        plan.run(x)
    for target in ("no-such-cpu", 53):
        with pytest.raises(pw.ValidationError, match="target"):
            OP.configure(SPEC, target=target)


def test_an_empty_batch_needs_no_kernel():
    plan = OP.configure(replace(SPEC, shape=(0, 5, 20, 22)))
    assert (plan.name, plan.workspace_bytes, plan.assembly()) == ("empty", 0, "")
    assert plan.run(np.empty((0, 5, 20, 22), "float32")).shape == (0, 5, 10, 11)


def test_a_result_larger_than_memory_is_refused_before_it_is_touched(x, monkeypatch):
    monkeypatch.setattr(sys.modules[pw.Plan.__module__], "memory_capacity", lambda: 1000)
    plan = OP.configure(SPEC)
    with pytest.raises(pw.ValidationError, match="needs 4400 bytes"):
        plan.run(x)
    assert_same(plan.run(x, out=np.empty(plan.output.shape, "float32")), expected(x))


def test_an_absent_device_is_an_error(x):
    for name in ("opencl:999", "cuda:999"):
        assert name not in pw.devices()
        with pytest.raises(pw.DeviceError):
            pw.max_pool(x, 2, layout="NCHW", device=name)
