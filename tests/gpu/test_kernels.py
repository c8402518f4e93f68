"""Every GPU kernel: on each device, in groups of any size, as PTX, and under Oclgrind."""

import contextlib
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import poolwright as pw
from poolwright.devices import accelerator, find_device, tuner
from poolwright.kernels import registry, selector
from poolwright.kernels.expand import gpu as expand
from poolwright.kernels.reduce import gpu as reduce
from poolwright.kernels.spread import gpu as spread
from poolwright.runtime import llvm
from poolwright.runtime.calls import calls
from poolwright.runtime.targets import ptx_target
from tests.gpu.kernels import CALLS, Forced, Gradient
from tests.support.arrays import DTYPES, FLAVOURS, values
from tests.support.cases import Case
from tests.support.probes import favouring

ONE_OF_EACH = ("max rows", "mean slabs", "global teams", "mode local", "im2col columns", "unpool")


@contextlib.contextmanager
def stages_changed(change):
    """Plans that are made meanwhile launch `change(stage)`, and are then forgotten."""
    with (
        mock.patch.object(tuner, "saved_stages", lambda _, p: [*map(change, p.stages)]),
        mock.patch.dict(calls._entries, clear=True),
    ):
        yield


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("name", CALLS)
def test_matches_the_oracle(gpu, name):
    CALLS[name].check(gpu)


@pytest.mark.sampled(0.15)
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_variant_for_unaligned_arrays_and_the_smallest_groups(gpu, name):
    with stages_changed(lambda stage: stage.variant(min(stage.choices), False)):
        CALLS[name].check(gpu)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", ["mean planes", "global in parts", "mode global", "duplicates"])
def test_work_beyond_the_limit_of_one_launch(gpu, name):
    with stages_changed(lambda stage: stage), mock.patch.object(accelerator, "MOST_GROUPS", 1):
        CALLS[name].check(gpu)


def test_random_long_windows(gpu, seed):
    draw = random.Random(seed).choice
    name, dtype = draw(["max_pool", "min_pool", "avg_pool", "sum_pool", "lp_pool"]), draw(DTYPES)
    layout = draw(["HW", "NCHW", "NHWC", "HWC"])
    shape = [draw([2, 4]) if letter in "NC" else draw([21, 24, 32]) for letter in layout]
    options = {
        "layout": layout,
        "stride": draw([1, 1, 2, [1, 3]]),
        "ceil_mode": draw([False, True]),
    }
    options |= {"padding": draw([0, "same", 3, 16]), "dilation": draw([1, 1, [1, 2]])}
    if name in ("max_pool", "min_pool"):
        options["return_indices"] = draw([False, True, "window", "tensor"])
    elif name == "avg_pool":
        options["count_include_pad"] = draw([False, True])
    window, flavour = [draw([17, 21]), draw([10, 11, 21])], draw(FLAVOURS)
    options["pad_mode"] = draw([None, None, "reflect", "constant"])
    case = Case(name, shape, dtype, window, options, masked=seed % 4 == 3, flavour=flavour)
    with Forced(draw(["separable_tiles", "axis_passes"]), case, seed % 2).forcing():
        case.check(gpu)


def test_random_gradients(gpu, seed):
    draw = random.Random(seed).choice
    layout = draw(["NCHW", "NHWC", "NCW", "NWC", "NCDHW", "HW"])
    op = draw(["max", "max", "min", "avg", "avg", "sum", "lp", "adaptive_avg", "adaptive_max"])
    sizes = {"N": [1, 3], "C": [1, 3, 8, 16], "D": [7, 8], "H": [7, 8, 13], "W": [7, 16, 20, 520]}
    shape = tuple(draw(sizes[letter]) for letter in layout)

    def each(*choices):
        return [draw(choices) for letter in layout if letter in "DHW"]

    options = {"layout": layout}
    if not op.startswith("adaptive"):
        options |= {"stride": each(1, 1, 2, 2, 3, 9), "dilation": each(1, 1, 1, 2)}
        options |= {"padding": each(0, 0, 1, 1, (0, 2), 5), "ceil_mode": draw([False, True])}
    if op == "avg":
        options["count_include_pad"] = draw([False, True])
    dtype = draw(["float16", "bfloat16", "float32", "float64"])
    Gradient(op, shape, dtype, each(1, 2, 2, 3, 3, 4), options).check(gpu)


@pytest.fixture(scope="module")
def problems():
    """What the calls ask of the kernels."""
    found, select = {}, registry.select

    def selecting(problem, target):
        found[problem] = None
        return select(problem, target)

    calls.clear()
    with stages_changed(None), mock.patch.object(registry, "select", selecting):
        for call in CALLS.values():
            call.check("cpu")
    return list(found)


@pytest.mark.sampled(0.125)
@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize("architecture", ["sm_50", "sm_90"])
def test_every_kernel_becomes_ptx_that_calls_nothing(problems, architecture, part):
    target = ptx_target(architecture)
    programs = [registry.select(problem, target) for problem in problems]
    for name in {call.kernel for call in CALLS.values() if isinstance(call, Forced)}:
        with favouring(name):
            forced = (registry.select(problem, target) for problem in problems)
            programs.append(next(program for program in forced if program.name == name))
    reached = {program.name for program in programs}
    for program in programs[part::4]:
        for stage in program.stages:
            ptx = llvm.assembly(stage.code.text(), target)
            assert ".entry kernel_main" in ptx
            assert not re.search(r"\bcall\b|\.extern|\.local", ptx), program.name
    tables = reduce.KERNELS, expand.KERNELS, spread.KERNELS, spread.INDEXED
    assert reached == {selector.name_of(kernel) for table in tables for kernel in table}


def test_a_device_without_float64_takes_float32_and_refuses_float64(opencl, rng):
    device = find_device(opencl)
    with (
        stages_changed(lambda stage: stage),
        mock.patch.object(device, "target", replace(device.target, float64=False)),
    ):
        x = values(rng, (300, 200), "float32")
        plan = pw.Pool("avg", "global").configure(pw.TensorSpec(x.shape, x.dtype), device=opencl)
        assert "double" not in plan.assembly()
        np.testing.assert_allclose(plan.run(x), [[x.mean(dtype=float)]], atol=1e-5 * abs(x).mean())
        with pytest.raises(pw.DeviceError, match=r"float64.*use float32"):
            pw.avg_pool(x.astype("float64"), 2, device=opencl)


@pytest.mark.sampled(0.1)
@pytest.mark.parametrize("part", range(10))
def test_oclgrind_finds_no_race_or_stray_access_on_a_small_device(opencl, request, tmp_path, part):
    if not shutil.which("oclgrind") and opencl not in request.config.option.require_devices:
        pytest.skip("no oclgrind")
    script = f"""
from poolwright.devices import find_device
from tests.gpu.kernels import CALLS
assert "Oclgrind" in find_device("opencl").model
for call in list(CALLS.values())[{part}::10]:
    call.check("opencl")
"""
    limits = ["--max-wgsize", "64", "--local-mem-size", "16384"]
    checks = ["--data-races", "--check-api", "--log", log := tmp_path / "log"]
    subprocess.run(["oclgrind", *limits, *checks, sys.executable, "-c", script], check=True)
    assert log.read_text() == ""
