"""Arrays that live on a device stay there, and give results of their own kind."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import poolwright as pw
from poolwright import reference
from tests.gpu.conftest import present
from tests.support.arrays import values
from tests.support.compare import assert_conforms, assert_same

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Library(NamedTuple):
    name: str
    put: Callable
    get: Callable


@pytest.fixture(scope="module")
def queue(request):
    present(request, "opencl")
    import pyopencl as cl

    return cl.CommandQueue(cl.create_some_context(interactive=False))


@pytest.fixture(params=["pyopencl", "torch", "cupy", "jax"])
def library(request):
    if (name := request.param) == "pyopencl":
        queue, arrays = request.getfixturevalue("queue"), pytest.importorskip("pyopencl.array")
        tools = pytest.importorskip("pyopencl.tools")
        pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
        return Library(name, lambda x: arrays.to_device(queue, x, pool), lambda x: x.get())
    present(request, "cuda")
    module = pytest.importorskip(name)
    if name == "torch":
        return Library(name, lambda x: module.from_numpy(x).cuda(), lambda x: x.cpu().numpy())
    if name == "cupy":
        return Library(name, module.asarray, module.asnumpy)
    return Library(name, lambda x: module.device_put(x, module.devices("cuda")[0]), np.asarray)


@pytest.fixture
def with_views(library):
    if library.name == "jax":
        pytest.skip("JAX has no views, and its arrays cannot be written")
    return library


@pytest.mark.parametrize(
    ("name", "window", "options"),
    [
        ("max_pool", 3, {"stride": 2, "padding": 1}),
        ("max_pool", 2, {"return_indices": True, "index_dtype": "int32"}),
        ("avg_pool", "global", {}),
        ("im2col", 2, {}),
    ],
)
def test_results_have_the_kind_of_the_input(library, rng, name, window, options):
    options = options | {"layout": "NCHW"}
    for _ in range(3):  # later calls take a quicker way
        x = values(rng, (1, 2, 128, 160), "float32")
        result = getattr(pw, name)(array := library.put(x), window, **options)
        parts = result if isinstance(result, tuple) else (result,)
        assert {type(part) for part in parts} == {type(array)}
        hosted = tuple(map(library.get, parts))
        assert_conforms(hosted if parts is result else hosted[0], name, x, window, **options)
        assert_same(library.get(array), x)


def test_unpooling_and_col2im(library, rng):
    x = values(rng, (6, 8), "float32")
    pair = reference.max_pool(x, 2, return_indices=True, index_dtype="int32")
    full = pw.max_unpool(*map(library.put, pair), x.shape)
    assert_same(library.get(full), reference.max_unpool(*pair, x.shape))
    with pytest.raises(pw.ValidationError, match="indices"):
        pw.max_unpool(library.put(pair[0]), library.put(pair[1] + x.size), x.shape)
    cols, blend = library.put(reference.im2col(x, 2)), {"overlap": "mean", "weights": [[1, 2]] * 2}
    np.testing.assert_allclose(library.get(pw.col2im(cols, x.shape, 2, **blend)), x, 1e-5)


def test_default_indices_an_empty_batch_and_a_pyramid(library, rng):
    x = values(rng, (8, 8), "float32")
    indices = pw.max_pool(library.put(x), 2, return_indices=True)[1]
    assert (library.get(indices) == reference.max_pool(x, 2, return_indices=True)[1]).all()
    empty = pw.max_pool(array := library.put(x[:0]), 2, layout="NW")
    assert (type(empty), tuple(empty.shape)) == (type(array), (0, 4))
    levels = pw.pyramid(library.put(x), op="max")
    assert_same(list(map(library.get, levels)), reference.pyramid(x, op="max"))


def test_views_that_start_anywhere(with_views, rng):
    x = values(rng, 8 * 64 + 8, "float16")
    array = with_views.put(x)
    for start in (0, 1, 4, 8, 1):
        view, host = (a[start : start + 8 * 64].reshape(8, 64) for a in (array, x))
        assert_same(with_views.get(pw.max_pool(view, 2)), reference.max_pool(host, 2))
    assert_same(with_views.get(pw.max_pool(view[1:, ::3], 2)), reference.max_pool(host[1:, ::3], 2))


def test_out_is_filled_and_nothing_round_it(with_views, rng):
    x, expected = values(rng, (8, 64), "float32"), np.full((6, 40), 7, "float32")
    array, room = with_views.put(x), with_views.put(expected)
    assert pw.max_pool(array, 2, out=(out := room[1:5, 3:35])) is out
    expected[1:5, 3:35] = reference.max_pool(x, 2)
    assert_same(with_views.get(room), expected)
    with pytest.raises(pw.ValidationError, match="shares memory"):
        pw.max_pool(array, 2, out=array[:4, :32])


def test_arrays_are_never_moved_unasked(library):
    array = library.put(np.ones(4, "float32"))
    for options in ({"device": "cpu"}, {"out": np.ones(2, "float32")}):
        with pytest.raises(pw.ValidationError, match="move them all to one device"):
            pw.max_pool(array, 2, **options)


def test_many_threads_share_a_plan(library, rng):
    inputs = [values(rng, (16, 16), "int32") for _ in range(64)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: pw.max_pool(a, 2), list(map(library.put, inputs))))
    assert_same(list(map(library.get, results)), [reference.max_pool(x, 2) for x in inputs])


def test_pyopencl_on_host_memory_that_is_not_aligned(queue, rng):
    import pyopencl as cl
    import pyopencl.array

    x = values(rng, 64 * 64 + 1, "float32")[1:].reshape(64, 64)
    memory = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=x)
    array = cl.array.Array(queue, x.shape, x.dtype, data=memory)
    assert_same(pw.max_pool(array, 2).get(), reference.max_pool(x, 2))


def test_pyopencl_keeps_its_queue_allocator_and_order(queue, rng):
    import pyopencl as cl
    import pyopencl.array
    import pyopencl.tools

    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    x, other = values(rng, (8, 8), "int32"), cl.CommandQueue(queue.context)
    array = cl.array.to_device(queue, np.zeros_like(x), allocator=pool)
    for _ in range(2):
        gate = cl.UserEvent(queue.context)
        late = cl.enqueue_copy(other, array.data, x, wait_for=[gate], is_blocking=False)
        array.events.append(late)
        result = pw.max_pool(array, 2)  # it would never return if it waited
        gate.set_status(cl.command_execution_status.COMPLETE)
        assert (result.queue, pool.active_blocks) == (queue, 2)
        assert_same(result.get(), reference.max_pool(x, 2))
        x = x[::-1].copy()
    with pytest.raises(pw.ValidationError, match="with_queue"):
        pw.max_pool(array.with_queue(None), 2)


def test_scipys_functions_keep_arrays_on_their_device(library, rng):
    if library.name == "pyopencl":
        pytest.skip("ndimage does not take PyOpenCL's arrays")
    x, cross = values(rng, (40, 70), "float32"), np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
    for name, keywords in {
        "gaussian_filter": {"sigma": 2},
        "median_filter": {"size": 3},
        "white_tophat": {"footprint": cross},
        "grey_dilation": {"structure": cross.astype("float32")},
        "binary_opening": {"structure": cross, "iterations": 2},
    }.items():
        function, given = getattr(pw.ndimage, name), library.put(x)
        on_device = {k: library.put(v) if np.ndim(v) else v for k, v in keywords.items()}
        result = function(given, **on_device)
        assert type(result) is type(given)
        np.testing.assert_allclose(library.get(result), function(x, **keywords), 1e-5, 1e-4)
