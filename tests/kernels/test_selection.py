"""The choice of a kernel: what it falls on, and that it never decides whether a result is right."""

import re

import pytest

import poolwright as pw
from poolwright.kernels import registry, selector
from poolwright.runtime.targets import host_target, named_target
from tests.kernels.examples import program_of
from tests.support.cases import Case
from tests.support.draw import family
from tests.support.probes import favouring, forget_plans, kernels_selected, misjudging

STEM, SAME = {"stride": 2, "padding": 1}, {"stride": 1, "padding": "same"}
# On each of these, the kernel that is named was measured to be well ahead.
CLEAR_CASES = [
    ("small_window_rows", "max_pool", "CHW", [64, 112, 112], "uint8", 3, STEM),
    ("channel_vectors", "avg_pool", "HWC", [35, 35, 288], "uint8", 3, SAME),
    ("narrow_channels", "avg_pool", "HWC", [2160, 3840, 3], "uint8", 2, {}),
    ("window_vectors", "avg_pool", "CHW", [2048, 7, 7], "float32", "global", {}),
    ("small_planes", "max_pool", "CHW", [4096, 4, 4], "uint8", 2, {}),
    ("separable_tiles", "max_pool", "HW", [1024, 1024], "float32", 51, SAME),
    ("mode_rounds", "mode_pool", "HW", [1024, 1024], "uint8", 8, {}),
    ("mode_tiles", "mode_pool", "HW", [1024, 1024], "uint8", 21, SAME),
    ("im2col_lines", "im2col", "CHW", [64, 56, 56], "float32", 3, {"padding": 1}),
    ("im2col_unrolled", "im2col", "HWC", [240, 320, 3], "uint8", 3, {"padding": 1}),
    ("row_pattern", "col2im", "CHW", [64, 56, 56], "float32", 3, {"padding": 1}),
    ("runs", "col2im", "HWC", [56, 56, 64], "float32", 3, {"padding": 1}),
]


@pytest.mark.parametrize("cpu", ["znver3", "znver5", "neoverse-n1", "cortex-a53"])
def test_clear_cases_get_their_kernel_on_every_target(cpu):
    for expected, name, layout, shape, dtype, window, placing in CLEAR_CASES:
        case = Case(name, shape, dtype, window, {"layout": layout, **placing})
        assert program_of(case, named_target(cpu)).name == expected, case


def test_explain_gives_each_kernel_its_estimate_or_its_reason():
    plan = pw.Pool("max", 5, stride=1).configure(pw.TensorSpec((300, 300), "float32"))
    able = dict(re.findall(r"^  (\w+): about ([\d,]+) cycles$", plan.explain(), re.MULTILINE))
    unable = re.findall(r"^  not (\w+): \w", plan.explain(), re.MULTILINE)
    kernels = registry.table(plan.program.problem, host_target())
    assert sorted([*able, *unable]) == sorted(map(selector.name_of, kernels))
    cycles = {name: int(number.replace(",", "")) for name, number in able.items()}
    assert len(cycles) > 2
    assert cycles[plan.name] <= 1.05 * min(cycles.values())


def test_a_named_cpu_has_its_own_caches():
    small, large = (named_target(cpu).caches for cpu in ("cortex-a53", "sapphirerapids"))
    assert small.second < named_target("x86-64-v3").caches.second < large.second


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(16))
def test_a_kernel_that_is_not_the_cheapest_is_right_too(seed):
    forget_plans()
    with misjudging(seed):
        for case in family(seed, members=2):
            case.check()
    forget_plans()


def test_a_sweep_along_channels_gives_a_gradient_to_its_own_channel_alone():
    forget_plans()
    with favouring("sweep"), kernels_selected() as kernels:
        Case("gradient", [6, 7, 20], "float32", 2, {"layout": "HWC", "op": "max"}).check()
    assert "sweep" in kernels.values()
