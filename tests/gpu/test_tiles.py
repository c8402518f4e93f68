"""Tiles of an array on a GPU are cut and blended there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import poolwright as pw
from poolwright.codegen.types import F32
from poolwright.kernels import blend as kernel
from poolwright.ops.blend import blend
from poolwright.runtime import llvm
from poolwright.runtime.targets import named_target, ptx_target


@pytest.mark.parametrize(
    ("name", "division"), [("sm_80", "div.rn"), ("cortex-a53", "fdiv"), ("znver4", "vdivps")]
)
def test_the_blending_kernel_compiles_for_other_machines(name, division):
    target = ptx_target(name) if name == "sm_80" else named_target(name)
    (stage,) = kernel.plan(kernel.Blending(F32, (2, 8, 40), ((900, 50),) * 4), target).stages
    assert division in llvm.assembly(stage.code.text(), target)


def test_the_blending_kernel_gives_weighted_means(opencl):
    import pyopencl as cl
    from pyopencl.array import to_device

    queue, rng = cl.CommandQueue(cl.create_some_context(False)), np.random.default_rng(0)
    values, weights = (rng.random((2, n, 4, 5, 6), "float32") + 0.1 for n in (3, 1))
    means = to_device(queue, np.full((3, 4, 7, 9), np.nan, "float32"))
    totals = to_device(queue, np.zeros((1, 4, 7, 9), "float32"))
    for tile in zip(values, weights, strict=True):
        blend(*(to_device(queue, a) for a in tile), means[:, :, :5, :6], totals[:, :, :5, :6])
    expected = np.full(means.shape, np.nan)
    expected[:, :, :5, :6] = (values * weights).sum(0) / weights.sum(0)
    assert_allclose(means.get(), expected, 1e-5)


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize(("layout", "dtype"), [("NCDHW", "float32"), ("NDHWC", "float16")])
def test_a_device_array_gives_what_the_host_does(cuda, library, layout, dtype):
    xp = pytest.importorskip(library)
    x = np.random.default_rng(0).random((2, 13, 21, 30, 9)).astype(dtype)
    there = xp.asarray(x, device="cuda") if library == "torch" else xp.asarray(x)

    def uneven(tiles):
        return tiles * tiles[:, :1, :1, :1, :1]

    def on_device(tiles):
        assert type(tiles) is type(there) and tiles.device == there.device
        return uneven(tiles)

    options, tolerance = {"layout": layout, "batch": 3}, 1e-5 if dtype == "float32" else 2e-3
    expected = pw.map_tiles(uneven, x, 7, **options)
    result = pw.map_tiles(on_device, there, 7, **options)
    assert (result.device, result.dtype) == (there.device, there.dtype)
    assert_allclose(result.tolist(), expected, atol=tolerance)
    to_host = pw.map_tiles(on_device, there, 7, out=np.empty_like(x), **options)
    assert_allclose(to_host, expected, atol=tolerance)
