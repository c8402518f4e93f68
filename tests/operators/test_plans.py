"""Configuring and running plans."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from poolwright.devices import find_device
from poolwright.ops.work import Window
from tests.support.compare import assert_same
from tests.support.probes import favouring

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


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "op", "kernel", "parts"),
    [
        ((1, 7, 7, 100), "NHWC", "float32", "avg", "channel_vectors", 6),
        ((1, 112, 112, 72), "NHWC", "float32", "avg", "global_chunks", 4),
        ((2, 112, 112, 130), "NHWC", "uint8", "max", "global_chunks", 4),
        ((2, 3, 400, 400), "NCHW", "float32", "avg", "global_chunks", 6),
        ((2, 400, 400, 3), "NHWC", "float32", "sum", "global_chunks", 2),
    ],
    ids=str,
)
def test_a_global_pooling_divides_by_channels(rng, shape, layout, dtype, op, kernel, parts):
    x = (rng.random(shape, "float32") * 250 + 1).astype(dtype)
    with favouring(kernel):
        plan = pw.Pool(op, "global").configure(spec_of(x, layout))
    whole, written = plan.run(x), 0
    assert (plan.name, len(plan.window.split(parts))) == (kernel, parts)
    for part in plan.window.split(parts):
        workspace = np.full(plan.workspace_bytes, 255, "uint8")
        out = plan.run(x, out=np.zeros_like(whole), window=part, workspace=workspace)
        assert out.any()
        assert_same(out[out != 0], whole[out != 0])
        written += out != 0
    assert (written == 1).all()


@pytest.mark.parametrize("offset", [0, 1, 63])
def test_a_run_keeps_to_the_workspace_that_it_is_given(rng, offset):
    x = rng.standard_normal((1, 1, 900, 900), "float32")
    with pw.MemoryGroup() as group:
        plan = pw.Pool("avg", 25, stride=1).configure(spec_of(x))
    arena = np.full(plan.workspace_bytes + 256, 165, "uint8")
    start = -arena.ctypes.data % 64 + 64 + offset
    workspace = arena[start:][: plan.workspace_bytes]
    threads = pw.get_num_threads()
    pw.set_num_threads(threads + 2)  # more than it has room for
    try:
        result = plan.run(x, workspace=workspace)
    finally:
        pw.set_num_threads(threads)
    assert (workspace != 165).sum() > 1000
    workspace[:] = 165
    assert (arena == 165).all()
    assert group.address == 0
    assert_same(result, plan.run(x))


def test_every_kind_of_plan_takes_a_workspace(x):
    filters, labels = np.ones((4, 5, 3, 3), "float32"), (x * 9).astype("int64")
    calls = [(pw.Conv(filters), x), (pw.Im2Col(3), x), (OP, packed(x)), (OP, x[:0])]
    calls += [(pw.Pool("sum", 2), labels), (pw.Pool("avg", 2, cell_weights=abs(x)), x)]
    workspace = np.empty(1 << 21, "float64")
    for operator, array in calls:
        plan = operator.configure(spec_of(array))
        out = np.zeros_like(plan.run(array, workspace=workspace))
        for part in plan.window.split(2):
            plan.run(array, out=out, window=part, workspace=workspace)
        assert_same(out, plan.run(array))


def test_a_gpu_uses_a_workspace_in_its_own_memory(rng, device):
    if not device.startswith("opencl"):
        pytest.skip("it makes an OpenCL array")
    import pyopencl.array

    x = rng.standard_normal((1, 1, 900, 900), "float32")
    plan = pw.Pool("avg", "global").configure(spec_of(x), device=device)
    queue = find_device(device).stream().queue
    workspace = pyopencl.array.zeros(queue, plan.workspace_bytes + 16, "uint8")
    assert_same(plan.run(x, workspace=workspace), plan.run(x))
    assert workspace.get().any()
    with pytest.raises(pw.ValidationError, match=f"multiple of {plan.workspace_alignment} bytes"):
        plan.run(x, workspace=workspace[4:])
    with pytest.raises(pw.ValidationError, match="workspace is on cpu"):
        plan.run(x, workspace=workspace.get())


@pytest.mark.parametrize(
    ("workspace", "blamed"),
    [
        (lambda x, size: np.empty(size - 1, "uint8"), r"has \d+ bytes"),
        (lambda x, size: np.empty(2 * size, "uint8")[::2], "strides"),
        (lambda x, size: np.empty((size, size), "uint8"), "shape"),
        (lambda x, size: np.empty(size, object), "objects"),
        (lambda x, size: np.frombuffer(bytes(size), "uint8"), "written"),
        (lambda x, size: [0] * size, "written"),
        (lambda x, size: size, "written"),
        (lambda x, size: x.ravel(), "shares memory"),
    ],
)
def test_a_workspace_that_will_not_do_is_refused(x, workspace, blamed):
    plan, out = OP.configure(SPEC), np.zeros((2, 5, 10, 11), "float32")
    with pytest.raises(pw.ValidationError, match=f"^workspace.*{blamed}"):
        plan.run(x, out=out, workspace=workspace(x, plan.workspace_bytes))
    assert not out.any()


def test_validate_answers_for_a_device(device):
    assert OP.validate(SPEC, device=device)
    assert pw.Conv(np.ones((5, 1, 3, 3), "float32"), groups=5).validate(SPEC, device=device)
    dense = pw.Conv(np.ones((4, 5, 3, 3), "float32")).validate(SPEC, device=device)
    assert dense if device == "cpu" else "depthwise" in dense.reason


@pytest.mark.parametrize(
    "where",
    [{"device": "opencl:999"}, {"device": "npu"}, {"device": 3}, {"target": "z80"}, {"target": 53}],
    ids=str,
)
def test_validate_gives_the_reason_that_configure_raises(where):
    with pytest.raises((pw.ValidationError, pw.DeviceError)) as raised:
        OP.configure(SPEC, **where)
    assert OP.validate(SPEC, **where).reason == str(raised.value)


def test_the_list_of_kernels_has_those_that_plans_name(device):
    kernels = pw.available_kernels(device)
    plan = OP.configure(SPEC, device=device)
    assert f"{plan.name}: {kernels['pool'][plan.name]}" in plan.explain()
    assert pw.Im2Col(3).configure(SPEC, device=device).name in kernels["im2col"]
    depthwise = pw.Conv(np.ones((5, 1, 3, 3), "float32"), groups=5)
    assert depthwise.configure(SPEC, device=device).name in kernels["conv"]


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
