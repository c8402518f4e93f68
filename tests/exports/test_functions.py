"""What `run` does around a plan's program, and what an entry does with bad arguments."""

import dataclasses
from unittest import mock

import numpy as np

import poolwright as pw
from poolwright import reference
from poolwright.exports import entries
from poolwright.runtime import hazards
from tests.exports.loaded import Loaded, last_first
from tests.support.arrays import AWKWARD
from tests.support.memory import guarded_bytes
from tests.support.probes import favouring


def spec_of(array, **more):
    return pw.TensorSpec(array.shape, array.dtype, strides=array.strides, **more)


def test_a_second_stage_follows_the_first(tmp_path, rng):
    x = rng.integers(0, 256, 1_000_000, "uint8")
    with favouring("global_chunks"):
        plan = pw.Pool("sum", "global").configure(spec_of(x, layout="W"))
    loaded = Loaded({"f": plan}, tmp_path)
    assert len(plan.program.stages) == 2 and loaded.macro("f_most_threads") > 1
    loaded.assert_gives("f", [x], [x.sum(keepdims=True, dtype="uint64")])


def test_the_exact_kernel_does_everything_where_flags_are_not_kept(tmp_path):
    x = np.full(8, 3e38, "float32")
    plan = pw.Pool("avg", 2).configure(spec_of(x))
    # A bit that no processor sets stands in for an emulator that sets none.
    with (
        mock.patch.object(hazards, "status_bits", return_value=1 << 20),
        mock.patch.object(entries, "status_bits", return_value=1 << 20),
    ):
        loaded = Loaded({"f": plan}, tmp_path)
    loaded.assert_gives("f", [x], [x[:4]])


def test_arrays_that_kernels_cannot_follow_go_through_the_workspace(tmp_path, rng):
    x = AWKWARD["record-field"](rng.integers(0, 999, (4, 6)).astype(">i2"))
    mask = AWKWARD["reversed"](np.asfortranarray(rng.random((4, 6)) < 0.7))
    expected = reference.max_pool(np.ma.MaskedArray(x, mask), 2)
    outputs = np.empty((2, 3), "int16"), np.empty((3, 2), bool).T
    plan = pw.Pool("max", 2).configure(tuple(map(spec_of, (x, mask))), tuple(map(spec_of, outputs)))
    plan.run(x, mask, out=outputs)
    assert np.ma.MaskedArray(*outputs).tolist() == expected.tolist()
    loaded = Loaded({"f": plan}, tmp_path)
    loaded.assert_gives("f", [x, mask], outputs)
    assert "f(const void *x, const uint8_t *mask, int16_t *y, uint8_t *y_mask," in loaded.header


def test_held_weights_are_in_the_object(tmp_path, rng):
    x, areas = rng.random((4, 4), "float32"), rng.random((4, 1), "float32")
    plans = {
        "mean": pw.Pool("avg", 2, cell_weights=areas).configure(spec_of(x)),
        "blend": pw.Col2Im((7,), 4, overlap="mean", weights=areas[:, 0]).configure(spec_of(x)),
    }
    loaded = Loaded(plans, tmp_path)
    for name, plan in plans.items():
        loaded.assert_gives(name, [x], [plan.run(x)])


def test_a_stray_index_is_refused_and_the_next_call_is_not(tmp_path):
    values, stray, sound = np.float32([5, 7]), np.int64([1, 4]), np.int64([1, 2])
    plan = pw.Unpool((4,)).configure((spec_of(values), spec_of(stray)))
    loaded, y = Loaded({"f": plan}, tmp_path), np.float32([0, 5, 7, 0])
    loaded.assert_refuses("f", [values, stray], [y], "indices: each must be -1")
    loaded.assert_gives("f", [values, sound], [y])


def test_weights_that_come_at_run_time_are_checked_to_the_last_unit(tmp_path):
    x, weights = np.int8([[[1, 2]]]), np.int8([[[3, -2]], [[5, 1]]])
    highest = 2**31 - 1 - 4 * 120  # codes lie from 135 below their zero point to 120 above
    op = pw.Conv(weight_quant=pw.Quant(1.0, np.int32([0, 1])))
    specs = spec_of(x, layout="NWC", quant=pw.Quant(1.0, 7)), spec_of(weights)
    plan = op.configure((*specs, pw.TensorSpec((2,), ">i8")))
    loaded, refused = Loaded({"f": plan}, tmp_path), []
    lowest = -(2**31 - 1 - (3 * 135 + 2 * 120))
    for bias in ([0, highest], [0, highest + 1], [lowest, 0], [lowest - 1, 0]):
        inputs = [x, weights, np.array(bias, ">i8")]
        try:
            loaded.assert_gives("f", inputs, [plan.run(*inputs)])
        except pw.ValidationError:
            refused.append(bias)
            loaded.assert_refuses("f", inputs, [np.empty((1, 1, 2), "int32")], "some input")
    assert refused == [[0, highest + 1], [lowest - 1, 0]]


def test_an_empty_result_needs_no_memory(tmp_path):
    plan = pw.Pool("max", 2).configure(pw.TensorSpec((0, 4), "int8", "NW"))
    assert Loaded({"f": plan}, tmp_path).call("f", None, None, None) == 0


def test_bad_arguments_are_refused_before_any_write(tmp_path):
    plan = pw.Pool("max", 2).configure(pw.TensorSpec((64,), "int16", strides=(3,)))
    dense = pw.Pool("max", 2).configure(dataclasses.replace(plan.task.inputs[0], strides=None))
    loaded, memory = Loaded({"f": plan, "g": dense}, tmp_path), guarded_bytes(4096, "start")
    x, y, room, before = memory[:192], memory[512:576], memory[1024:], memory.copy()
    for arguments in ((None, y, room), (x, None, room), (x, y, None), (x, y, room[32:])):
        assert loaded.call("f", *arguments) == loaded.macro("poolwright_bad_argument")
    for lent in ((0, last_first, None), (2, None, None)):
        assert loaded.call("f_parallel", x, y, room, *lent) == -1
    for arguments in ((x, x, room), (x, memory[127:], room), (memory[63:], memory, room)):
        assert loaded.call("g", *arguments) == loaded.macro("poolwright_overlap")
    assert loaded.call("f", x, room[64:], room) == -2
    assert (memory == before).all()
    assert loaded.call("g", x, memory[128:], room) == loaded.call("g", memory[64:], x, room) == 0
    assert loaded.call("f_parallel", x, y, room, 1, None, None) == 0
