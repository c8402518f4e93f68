"""PyTorch tensors in host memory."""

import numpy as np
import pytest

import poolwright as pw

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def pool(x, **options):
    return pw.max_pool(x, 2, layout="NCHW", **options)


@pytest.fixture
def x():
    return torch.randn(2, 3, 6, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_tensor_gives_a_tensor_in_its_format(x, dtype, memory_format):
    for scale in (10, 20, 30):  # later calls take the shortcut
        source = (x * scale).abs().to(dtype, memory_format=memory_format)
        result = pool(source)
        assert result.is_contiguous(memory_format=memory_format)
        torch.testing.assert_close(result, functional.max_pool2d(source, 2), rtol=0, atol=0)


def test_indices_and_result_types_are_pytorchs(x):
    for _ in range(2):
        wanted = functional.max_pool2d(x, 2, return_indices=True)
        torch.testing.assert_close(pool(x, return_indices=True), wanted)
    mean = pw.avg_pool(x, torch.Size([2, 2]), layout="NCHW", dtype=torch.float64, device=x.device)
    torch.testing.assert_close(mean, functional.avg_pool2d(x.double(), 2), rtol=0, atol=1e-6)


def test_views_and_empty_batches(x):
    for view in (x[1:, :, 1:, ::2], x[:1].expand(4, -1, -1, -1), x[:0], x._neg_view()):
        pool(x)
        for _ in range(2):
            torch.testing.assert_close(pool(view), functional.max_pool2d(view, 2))


def test_a_plan_runs_on_tensors_and_leaves_them_resizable(x):
    plan = pw.Pool("max", 2).configure(pw.TensorSpec(x.shape, x.dtype, "NCHW"))
    result = plan.run(x)
    torch.testing.assert_close(result, functional.max_pool2d(x, 2))
    torch.testing.assert_close(plan.run(-x), functional.max_pool2d(-x, 2))  # by the shortcut
    assert x.resize_(1000).numel() == result.resize_(1000).numel()


def test_autograd_notices_a_write_to_out(x):
    out, weight = torch.ones(2, 3, 3, 4), torch.ones(1, requires_grad=True)
    loss = (out * weight).sum()
    assert pool(x, out=out) is out
    torch.testing.assert_close(out, functional.max_pool2d(x, 2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_plan_never_drops_a_gradient_or_a_tangent(x):
    plan = pw.Pool("max", 2).configure(pw.TensorSpec(x.shape, x.dtype, "NCHW"))
    tracked = x.clone().requires_grad_()
    with pytest.raises(pw.ValidationError, match="x requires gradients"):
        plan.run(tracked)
    with pytest.raises(pw.ValidationError, match="out requires gradients"):
        plan.run(x, out=torch.zeros(2, 3, 3, 4, requires_grad=True))
    with torch.autograd.forward_ad.dual_level():
        with pytest.raises(pw.ValidationError, match="x requires gradients"):
            plan.run(torch.autograd.forward_ad.make_dual(x, x))
    with torch.no_grad():
        torch.testing.assert_close(plan.run(tracked), functional.max_pool2d(x, 2))


def test_a_tensor_without_plain_memory_is_refused(x):
    plan = pw.Pool("max", 2).configure(pw.TensorSpec(x.shape, x.dtype, "NCHW"))
    for odd in (x.to_sparse(), x.to("meta"), x.to(torch.complex64)):
        with pytest.raises(pw.ValidationError):
            plan.run(odd)
    with pytest.raises(pw.ValidationError, match="plain"):
        torch.vmap(plan.run)(x[None])


def test_a_tensor_whose_storage_was_shrunk_is_refused(x):
    pool(x)
    plan = pw.Pool("max", 2).configure(pw.TensorSpec(x.shape, x.dtype, "NCHW"))
    for nbytes, run in ((16, plan.run), (0, pool)):
        x.untyped_storage().resize_(nbytes)
        with pytest.raises(pw.ValidationError, match="storage"):
            run(x)


def test_numpy_numbers_with_the_same_bytes_are_different_options():
    x = torch.tensor([-1, 255, 1], dtype=torch.int16)
    for _ in range(2):
        assert pw.sum_pool(x, 3, nodata=np.int8(-1)).item() == 256
        assert pw.sum_pool(x, 3, nodata=np.uint8(255)).item() == 0
        assert pw.sum_pool(x, 3, nodata=1).item() == 254
