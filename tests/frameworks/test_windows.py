"""Pad modes, footprints, weights and axes on tensors that PyTorch keeps track of."""

from functools import partial

import numpy as np
import pytest

import poolwright as pw
from poolwright.core.geometry import PAD_MODES

torch = pytest.importorskip("torch")

from tests.frameworks.calls import cells  # noqa: E402
from tests.frameworks.test_derivatives import check_against_differences  # noqa: E402
from tests.frameworks.test_graphs import TRACERS  # noqa: E402

assert_close = torch.testing.assert_close
SAME = {"stride": 1, "padding": "same", "layout": "CHW"}
HOOK = np.array([[1, 1, 0], [0, 1, 0]])
TILTED = [[1.0, 2.0], [0.0, 0.5]]
AREAS = np.arange(1.0, 6.0)[:, None]

CALLS = {
    "wrapped max": partial(pw.max_pool, kernel=3, pad_mode=["wrap", "reflect"], **SAME),
    "constant max": partial(pw.max_pool, footprint=HOOK, pad_mode="constant", pad_value=1, **SAME),
    "long pads": partial(pw.avg_pool, kernel=3, padding=[(11, 2)], pad_mode="symmetric", axes=1),
    "axes": partial(pw.min_pool, kernel=(3, 2), axes=(2, 0)),
    "footprint": partial(pw.avg_pool, footprint=HOOK, dilation=2, **SAME),
    "counted": partial(pw.avg_pool, footprint=HOOK, count_include_pad=True, **SAME),
    "weights": partial(pw.sum_pool, weights=TILTED, stride=1, padding=3, axes=(2, 1)),
    "factors": partial(pw.avg_pool, weights=([1, 2], [3, 1, 1]), pad_mode="edge", **SAME),
    "blocks": partial(pw.avg_pool, weights=TILTED, ceil_mode=True, layout="CHW"),
    "strided": partial(pw.avg_pool, weights=np.arange(6), stride=2, padding=2, divisor=3, axes=2),
    "areas": partial(pw.avg_pool, kernel=2, cell_weights=AREAS, ceil_mode=True, layout="CHW"),
    "counted areas": partial(
        pw.avg_pool, kernel=3, cell_weights=AREAS, count_include_pad=True, **SAME
    ),
    "both": partial(pw.avg_pool, weights=TILTED, cell_weights=AREAS, pad_mode="wrap", **SAME),
    "adaptive": partial(pw.adaptive_avg_pool, size=(4, 3), axes=(2, 1), cell_weights=AREAS),
    "l2": partial(pw.lp_pool, footprint=HOOK, mean=True, pad_mode="constant", pad_value=2, **SAME),
    "l3": partial(pw.lp_pool, footprint=HOOK, p=3, **SAME),
    "median": partial(pw.median_pool, footprint=HOOK, pad_mode="constant", pad_value=0.1, **SAME),
    "std": partial(pw.std_pool, weights=TILTED, cell_weights=AREAS, pad_mode="constant", **SAME),
    "patches": partial(pw.im2col, footprint=HOOK, pad_mode="reflect", **SAME),
    "lines": partial(pw.im2col, kernel=(2, 3), axes=(2, 0), padding=1, pad_mode=("wrap", None)),
    "resample": partial(pw.resample, size=(4, 3), axes=(2, 1), cell_weights=AREAS),
    "totals": partial(pw.resample, size=(3, 8), op="sum", layout="CHW", cell_weights=AREAS),
    "linf": partial(pw.lp_pool, footprint=HOOK, p=np.inf, **SAME),
}


@pytest.fixture
def x(place):
    return cells(2, 5, 6).to(place).requires_grad_()


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", CALLS)
def test_derivatives_against_finite_differences(x, name):
    assert_close(CALLS[name](x), CALLS[name](x.detach()))
    check_against_differences(CALLS[name], x)


@pytest.mark.parametrize("name", ["wrapped max", "strided", "both"])
def test_batches_of_gradients(x, name):
    points = torch.stack([x.detach(), x.detach().cos()])
    batched = torch.vmap(torch.func.grad(lambda x: CALLS[name](x).square().sum()))(points)
    for point, gradient in zip(points, batched, strict=True):
        loss = CALLS[name](point := point.clone().requires_grad_()).square().sum()
        assert_close(gradient, torch.autograd.grad(loss, point)[0])


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", ["constant max", "both"])
def test_a_traced_call_follows_new_input(name, tracer):
    other = cells(2, 5, 6, seed=1)
    traced = TRACERS[tracer](lambda x: CALLS[name](x) + 0, cells(2, 5, 6))
    assert_close(traced(other), CALLS[name](other))


@pytest.mark.parametrize("mode", PAD_MODES)
def test_the_gradient_goes_to_the_cells_that_the_indices_name(x, mode):
    options = {"padding": 2, "pad_mode": mode, "axes": (1, 2), "return_indices": True}
    values, indices = pw.max_pool(x, 3, **options)
    assert_close((values, indices), pw.max_pool(x.detach(), 3, **options))
    values.sum().backward()
    named = indices.flatten(1, 2)[..., None] == torch.arange(30, device=x.device)
    assert_close(x.grad.flatten(1), named.sum(1).double())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_weighted_sum_is_a_depthwise_convolution(dtype):
    x, weights = cells(3, 5, 6).to(dtype).requires_grad_(), torch.tensor(TILTED)
    pw.sum_pool(x, weights=weights, stride=1, layout="CHW").sum().backward()
    wide = x.detach().float().requires_grad_()
    torch.nn.functional.conv2d(wide[:, None], weights[None, None]).sum().backward()
    assert_close(x.grad, wide.grad.to(dtype))


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("name", ["weights", "cell_weights"])
def test_weights_that_want_gradients_are_refused_by_name(name, tracked):
    window = {"kernel": 2} if name == "cell_weights" else {}
    x, weights = torch.ones(4, requires_grad=tracked), torch.ones(4, requires_grad=True)
    with pytest.raises(pw.ValidationError, match=f"^{name} requires gradients"):
        pw.avg_pool(x, **window, **{name: weights})


def test_weights_that_change_in_place_are_read_again():
    x, weights = torch.ones(2), torch.ones(2)
    assert pw.sum_pool(x, weights=weights) == 2
    assert pw.sum_pool(x, weights=weights.mul_(2)) == 4
