"""Streams, graphs, memory and very large arrays, on an NVIDIA GPU."""

import pytest

import poolwright as pw

BUSY_CYCLES = 2 * 10**9


@pytest.fixture
def torch(cuda):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch is for CPUs")
    yield module
    module.cuda.empty_cache()


def calls(x):
    """With one result, with two, with a workspace, and off the pooling functions' way."""
    first = {"layout": "NCHW"}
    return [
        pw.max_pool(x, 3, stride=2, **first),
        *pw.max_pool(x, 2, return_indices=True, **first),
        pw.avg_pool(x, "global", **first),
        pw.col2im(pw.im2col(x, 2, **first), tuple(x.shape), 2, **first),
    ]


def assert_equal(torch, results, x):
    for result, expected in zip(results, calls(x.cpu()), strict=True):
        torch.testing.assert_close(torch.from_dlpack(result).cpu(), expected)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_work_joins_the_current_stream_and_nothing_waits(torch, library):
    x, new = torch.randn(2, 1, 2, 256, 256, device="cuda")
    stream, array = torch.cuda.Stream(), x
    current = torch.cuda.stream(stream)
    if library == "cupy":
        cupy = pytest.importorskip("cupy")
        array, current = cupy.from_dlpack(x), cupy.cuda.Stream.from_external(stream)
    with current:
        calls(array), calls(array)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES)
            x.copy_(new)
        results = calls(array)
    assert not stream.query()
    stream.synchronize()
    assert_equal(torch, results, new)


@pytest.mark.parametrize("warm", [False, True])
def test_a_graph_replays_on_new_cells(torch, warm):
    x, graph = torch.randn(1, 2, 250 + warm, 254, device="cuda"), torch.cuda.CUDAGraph()
    if warm:
        calls(x)
    with torch.cuda.graph(graph):
        results = calls(x)
        full = pw.max_unpool(*results[1:3], x.shape, layout="NCHW")
    x.normal_()
    graph.replay()
    assert_equal(torch, results, x)
    assert full.equal(torch.nn.functional.max_unpool2d(*results[1:3], 2, output_size=x.shape))


def test_jax_work_is_queued_behind_its_operand(torch):
    jax = pytest.importorskip("jax")
    x = torch.randn(1, 2, 256, 256)
    array = jax.device_put(x.numpy(), jax.devices("cuda")[0])
    late = jax.jit(lambda x: jax.lax.fori_loop(0, 2001, lambda _, x: -x, x))(array)
    expected = pw.max_pool(-x, 2, layout="NCHW")
    assert (pw.max_pool(late, 2, layout="NCHW") == expected.numpy()).all()


def test_a_result_too_large_for_the_gpu(torch):
    x = torch.zeros(1, device="cuda").expand(2**18, 2**18)
    with pytest.raises(pw.DeviceError, match="out of memory"):
        pw.max_pool(x, 1)
    assert pw.max_pool(x[:2, :2], 2).item() == 0


def test_no_launch_limit_shows(torch):
    x = torch.randn(200, 28, 28, 512, device="cuda", dtype=torch.float16)
    assert pw.max_pool(x, 2, layout="NHWC").equal(x.view(200, 14, 2, 14, 2, 512).amax((2, 4)))
    x = torch.randn(1, 1, 2**24 + 1, 2, device="cuda")
    assert pw.max_pool(x, 1, layout="NCHW").equal(x)


@pytest.mark.parametrize("width", [2**16 + 16, 2**16 + 2])
def test_more_than_2_to_the_32_cells(torch, width):
    if torch.cuda.mem_get_info()[0] < 32 << 30:
        pytest.skip("it needs 32 GB")
    x = torch.randint(0, 255, (2**16 + 2, width), device="cuda", dtype=torch.uint8)
    x[-1, -1] = 255
    values, indices = pw.max_pool(x, 2, return_indices=True)
    assert values.equal(x[::2].maximum(x[1::2]).view(-1, width // 2, 2).amax(2))
    assert indices[-1, -1].item() == pw.max_pool(x, "global", return_indices=True)[1].item()
    assert indices[-1, -1].item() == x.numel() - 1
    full = pw.max_unpool(values, indices, x.shape)
    assert full[-1, -1] == 255 and pw.max_pool(full, 2).equal(values)
    del values, indices, full
    cols = pw.im2col(x, 2, stride=2)
    assert cols[-1].equal(x[-2:, -2:].flatten())
    assert pw.col2im(cols, x.shape, 2, stride=2, overlap="mean").equal(x)
