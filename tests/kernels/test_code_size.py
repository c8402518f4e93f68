"""Compile time and memory follow the length of a kernel's text, which no argument may blow up."""

import random

import pytest

from poolwright.runtime.targets import named_target
from tests.kernels.examples import program_of
from tests.runtime.child import posix_only, run_child
from tests.support.arrays import DTYPES, FLOATS
from tests.support.cases import Case

pytestmark = pytest.mark.unemulated

MOST_LINES = 20_000
LAYOUTS = ["W", "CW", "WC", "HW", "CHW", "HWC", "DHW", "DHWC", "CDHWZYX"]
CALLS = [
    *((f"{op}_pool", {}) for op in ("max", "avg", "mode", "adaptive_avg")),
    ("max_pool", {"return_indices": True}),
    ("lp_pool", {"p": 1.5, "nodata": 0}),
    ("im2col", {}),
    ("col2im", {}),
    ("gradient", {"op": "avg"}),
    ("gradient", {"op": "max"}),
]


def enormous(seed):
    """A call whose every number is anything from 1 to its share of the limits."""
    draw = random.Random(seed)
    (name, options), layout = draw.choice(CALLS), draw.choice(LAYOUTS)
    rank = len(layout.replace("C", ""))

    def number(chance=1):
        bits = draw.choice([3, 6, 10, 30]) if draw.random() < chance else 0
        return round(2 ** draw.uniform(0, min(bits, 36 / len(layout))))

    kernel, stride, dilation = ([number(c) for _ in range(rank)] for c in (1, 0.7, 0.3))
    padding = [number(0.5) - 1 for _ in range(rank)]
    spans = iter(
        max(0, d * (k - 1) - 2 * p) for k, d, p in zip(kernel, dilation, padding, strict=True)
    )
    shape = [number() + (0 if letter == "C" else next(spans)) for letter in layout]
    if not name.startswith("adaptive"):
        options = options | {"stride": stride, "padding": padding, "dilation": dilation}
    dtype = draw.choice(FLOATS if name == "gradient" else DTYPES)
    return Case(name, shape, dtype, kernel, options | {"layout": layout})


def longest_text(seed):
    target = named_target(("x86-64-v3", "x86-64-v4", "cortex-a53")[seed % 3])
    if (program := program_of(enormous(seed), target)) is None:
        return 0
    codes = [code for stage in program.stages for code in (stage.code, stage.exact) if code]
    return max(code.text().count("\n") for code in codes)


@posix_only
def test_no_window_makes_a_long_kernel_or_takes_much_memory_to_plan():
    accepted = run_child("""
        import resource
        from tests.kernels.test_code_size import *
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        lengths = {seed: longest_text(seed) for seed in range(120)}
        worst = max(lengths, key=lengths.get)
        assert lengths[worst] <= MOST_LINES, (lengths[worst], str(enormous(worst)))
        print(sum(map(bool, lengths.values())))
    """)
    assert int(accepted) > 60
