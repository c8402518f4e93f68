"""Each level of a pyramid is its input, pooled once."""

import os
import random

import numpy as np
import pytest

import poolwright as pw
from poolwright.core.levels import resolve_levels
from poolwright.kernels import tuning
from poolwright.ops.pyramid import PoolLevels
from poolwright.runtime import llvm
from poolwright.runtime.targets import named_target
from tests.support import arrays
from tests.support.compare import assert_conforms, assert_same
from tests.support.memory import SIDES
from tests.support.probes import forget_plans, kernels_selected, launches_repeated

SEEDS = range(*map(int, os.environ.get("PYRAMID_SEEDS", "16").split(",")))


def regions(rng, shape, dtype, flavour):
    """Patches of one value, with stray cells of others."""
    side = int(rng.choice([1, 3, 11, 40]))
    patches = arrays.values(rng, [n // side + 1 for n in shape], dtype, flavour)
    x = patches[np.ix_(*[np.arange(n) // side for n in shape])]
    return np.where(rng.random(shape) < 0.01, arrays.values(rng, shape, dtype, flavour), x)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tuning, "level_tile_bytes", lambda target: 4096)
    monkeypatch.setattr(tuning, "TALLY_TILE", 4096)
    forget_plans()


@pytest.mark.sampled(0.2)
@pytest.mark.parametrize("seed", SEEDS)
def test_any_pyramid(seed, small_tiles):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    layout = choose.choice(["W", "HW", "HW", "HW", "DHW", "DHW", "HWC", "CHW"])
    longest = {1: 9000, 2: 200, 3: 50}[len(layout.replace("C", ""))]
    shape = [choose.choice([1, 3, 9]) if a == "C" else choose.randint(1, longest) for a in layout]
    op, dtype = (
        ["mode", "avg", "mode", choose.choice(["sum", "max", "lp", "std"])][seed % 4],
        choose.choice(arrays.DTYPES),
    )
    x = regions(rng, shape, dtype, "ties" if op == "sum" else choose.choice(arrays.FLAVOURS))
    options = {"op": op, "layout": layout}
    if choose.random() < 0.3 and dtype != "bool" and op not in ("lp", "std"):
        options["nodata"] = x.flat[0].item()
    x = choose.choice([x, x, np.asfortranarray(x), x[::-1], x[..., 1:] if shape[-1] > 1 else x])
    steps = [tuple(choose.choices([1, 2, 2, 3], k=len(layout.replace("C", "")))) for _ in range(5)]
    factor = choose.choice([2, 2, 2, 2, 3, 4, 8, steps])
    levels = pw.pyramid(x, factor, **options)
    assert_conforms(levels, "pyramid", x, factor, **options)
    assert_same(pw.pyramid(x, factor, **options), levels)
    with launches_repeated(choose.choice(SIDES)):
        out = pw.pyramid(x, factor, out=list(map(np.empty_like, levels)), **options)
    assert_conforms(out, "pyramid", x, factor, **options)


@pytest.mark.parametrize(("op", "kernel"), [("avg", "carried_states"), ("mode", "merged_tallies")])
def test_one_pass_makes_the_levels(op, kernel, small_tiles, rng):
    x = regions(rng, (100, 131), "uint8", "plain")
    with kernels_selected() as kernels:
        levels = pw.pyramid(x, op=op, levels=6)
    assert set(kernels.values()) == {kernel}
    assert_conforms(levels, "pyramid", x, op=op, levels=6)


@pytest.mark.sampled(0.25)
@pytest.mark.unemulated
@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v4", "cortex-a53"])
@pytest.mark.parametrize("op", ["avg", "mode"])
def test_its_kernels_import_nothing(op, cpu):
    spec = pw.TensorSpec((99, 99), "uint16")
    reduction = pw.Pool(op, 2).resolve(spec).reduction
    operator = PoolLevels(reduction, tuple(resolve_levels(spec.shape, None, 2, 5)))
    (stage,) = operator.configure(spec, target=cpu).program.stages
    assert llvm.undefined_symbols(llvm.object_code(stage.code.text(), named_target(cpu))) == []


def test_a_mean_is_rounded_once_and_every_cell_weighs_the_same():
    dim = np.zeros((64, 64), "uint16")
    dim[::2, ::2], dim[::4, ::4] = 2, 4  # three means of four are 0.5, and round to 0
    assert (pw.pyramid(dim)[1] == 1).all()
    edged = np.zeros((65, 65), "float32")
    edged[-1] = 255
    assert pw.pyramid(edged)[-1].item() == pytest.approx(255 / 65)


def test_a_mode_counts_the_whole_block():
    x = np.uint32([[7, 7, 7, 7], [7, 7, 0, 0], [7, 7, 7, 7], [0, 0, 0, 0]])
    assert [level.tolist() for level in pw.pyramid(x, op="mode")] == [[[7, 0], [0, 0]], [[7]]]


@pytest.mark.parametrize("masked", [False, True])
def test_deep_modes_of_too_many_labels_to_list(masked, rng):
    x = rng.integers(0, 3000, (150, 131), "uint16")
    x = np.ma.masked_less(x, 99) if masked else x
    assert_conforms(pw.pyramid(x, op="mode"), "pyramid", x, op="mode")


def test_a_sum_that_equals_nodata_stays():
    x = np.uint8([200, 55, 255, 255, 1, 2])
    levels = [level.tolist() for level in pw.pyramid(x, op="sum", nodata=255)]
    assert levels == [[255, 2**53, 3], [255, 3], [258]]
    assert pw.pyramid(x, op="sum", nodata=255, empty=0)[0].tolist() == [255, 0, 3]


def test_a_list_of_factors():
    x, steps = np.zeros((4, 9, 9), "uint8"), [(1, 2, 2), (2, 2, 2), (1, 1, 1)]
    assert [level.shape for level in pw.pyramid(x, steps)] == [(4, 5, 5), (2, 3, 3), (2, 3, 3)]
    steps[0] = 2, 2, 2
    assert pw.pyramid(x, steps, levels=1)[0].shape == (2, 5, 5)
    with pytest.raises(pw.ValidationError, match="only 3 levels"):
        pw.pyramid(x, steps, levels=4)


def test_tensors_give_tensors_and_keep_their_gradients():
    torch = pytest.importorskip("torch")
    x = torch.rand(9, 40)
    assert_conforms([level.numpy() for level in pw.pyramid(x)], "pyramid", x.numpy())
    pw.pyramid(x.requires_grad_())[-1].sum().backward()
    assert torch.allclose(x.grad, torch.tensor(1 / 360))
