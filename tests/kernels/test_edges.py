"""Every registered CPU kernel, with all buffers against unreadable pages, around each edge."""

import dataclasses
import itertools
import math

import pytest

from poolwright.reference.windows import per_axis
from poolwright.runtime.targets import host_target
from tests.kernels.examples import KERNELS, example, program_of, resized
from tests.support.cases import Case
from tests.support.memory import SIDES
from tests.support.probes import favouring, forget_plans, kernels_selected

MOST_CELLS = 300_000


def check(case):
    """Returns the names of the kernels that ran."""
    forget_plans()
    try:
        with kernels_selected() as kernels:
            case.check()
    except Exception as error:
        error.add_note(f"python -m tests.fuzz --replay '{case}'")
        raise
    return set(kernels.values())


def reaching(name):
    """A call that this kernel takes: of bytes if it can, since they have the most lanes."""
    found = example(name, "uint8", host_target()) or example(name, "float32", host_target())
    assert found, f"no call in tests/kernels/examples.py reaches {name}; add one"
    return found


def check_all(cases):
    assert cases
    for case, side in zip(cases, itertools.cycle(SIDES)):
        check(dataclasses.replace(case, side=side))


def name_of(case):
    program = program_of(case, host_target())
    return program and program.name


def thinned(case, kept):
    """With the other axes halved for as long as that leads to the same kernel."""
    name = name_of(case)
    for axis in set(range(len(case.shape))) - {kept}:
        while case.shape[axis] > 3:
            if name_of(half := resized(case, axis, case.shape[axis] // 2 + 1)) != name:
                break
            case = half
    return case


@pytest.mark.unsampled
@pytest.mark.parametrize("name", KERNELS)
def test_a_call_reaches_the_kernel_and_stays_inside_its_buffers(name):
    for side in SIDES:
        assert name in check(dataclasses.replace(reaching(name), side=side))


@pytest.mark.sampled(0.08)
@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", KERNELS)
def test_sizes_either_side_of_a_vector(name, dtype, part):
    case = example(name, dtype, host_target()) or reaching(name)
    lanes = host_target().vector_bytes // (1 if dtype == "uint8" else 4)
    # The kernel may want a longer axis, or a shorter one, than a vector: take what it does fit.
    axis = max(range(len(case.shape)), key=case.shape.__getitem__)
    edges = [vectors * lanes for vectors in (1, 2, 4)]
    short = [resized(case, axis, edge + step) for edge in edges for step in (-1, 1)]
    base = max(case.shape[axis], 4100 if case.options["layout"][axis] == "C" else 520)
    rests = [1, -1, 0, lanes - 1, lanes + 1, 2 * lanes - 1, 2 * lanes]
    base += -base % (4 * lanes)
    thin = thinned(resized(case, axis, base), axis)
    long = [resized(thin, axis, base + rest) for rest in rests[: 3 if base > MOST_CELLS else None]]
    check_all([c for c in short[part::3] if name_of(c) == name] + long[part::3])


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", KERNELS)
def test_sizes_either_side_of_a_tile(name):
    """An edge is where one more cell along an axis brings another kernel, or more units of work."""
    case, cases = reaching(name), []

    def form(axis, size):
        program = program_of(resized(case, axis, size), host_target())
        return program and (program.name, [stage.units for stage in program.stages])

    for axis, low in enumerate(case.shape):
        others = resized(case, axis, 1).shape
        high = max(low, MOST_CELLS // work_per_cell(case) // math.prod(others))
        if form(axis, low) == form(axis, high):
            continue
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if form(axis, middle) == form(axis, low) else (low, middle)
        cases += [resized(case, axis, low), resized(case, axis, high)]
    check_all(cases or [case])


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
@pytest.mark.parametrize("padding", [[0, 0], [1, 2], [3, 3]])
def test_bands_with_any_number_of_rows_clear_of_the_padding(name, padding):
    """Rows of channels-last windows are done in pairs, if a band has two that need no masking."""
    options = {"layout": "HWC", "stride": 1, "padding": [padding, [1, 1]]}
    cases = [Case(name, [rows, 7, 64], "float32", 3, options) for rows in range(3, 12)]
    with favouring("channel_vectors"):
        for case, side in itertools.product(cases, SIDES):
            assert check(dataclasses.replace(case, side=side)) == {"channel_vectors"}


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("taps", [2, 4, 5, 8, 9, 16, 17, 32, 33])
def test_adaptive_windows_either_side_of_a_narrow_vector(taps, dtype):
    windows = 150
    shape = [5, (taps - 1) * windows - 7]  # most windows have `taps` cells, and none has more
    case = Case("adaptive_avg_pool", shape, dtype, [2, windows], {"layout": "HW"})
    with favouring("separable_tiles"):
        assert check(case) == {"separable_tiles"}


def work_per_cell(case):
    """How many taps the reference gathers for a cell of the input, roughly."""
    overlaps = (
        case.options.get("stride", 1 if case.name[:3] in ("im2", "col", "con") else None)
        is not None
    )
    rank = len(set(case.options["layout"]) - {"C"})
    return math.prod(per_axis(case.window, rank)) if overlaps else 1
