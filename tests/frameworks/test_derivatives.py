"""Derivatives of every order and mode, against finite differences and PyTorch's."""

from functools import partial

import pytest

import poolwright as pw
from tests.support.probes import forget_plans, kernels_selected

torch = pytest.importorskip("torch")

import poolwright.torch as ours  # noqa: E402
from tests.frameworks.calls import cells, channels_last  # noqa: E402

theirs = torch.nn.functional
assert_close = torch.testing.assert_close


def unpooled(library, x):
    return library.max_unpool2d(
        *library.max_pool2d(x, 2, return_indices=True), 2, output_size=(4, 5)
    )


DROP_INS = {
    "max": lambda f, x: f.max_pool2d(x, 3, 2, 1),
    "avg": lambda f, x: f.avg_pool2d(x, 3, 2, 1, True, False),
    "l2": lambda f, x: f.lp_pool2d(x, 2, 2, 1),
    "l3": lambda f, x: f.lp_pool2d(x.abs(), 3, 2),
    "adaptive_max": lambda f, x: f.adaptive_max_pool2d(x, 3),
    "adaptive_avg": lambda f, x: f.adaptive_avg_pool2d(x, 3),
    "unpool": unpooled,
    "folds": lambda f, x: f.fold(f.unfold(x, 2, padding=1) ** 2, (4, 5), 2, padding=1),
}
LAST = {"layout": "NHWC"}


def own_unpooled(x, kind):
    values, indices = pw.max_pool(x, 2, stride=1, return_indices=kind, **LAST)
    return pw.max_unpool(values.exp(), indices, x.shape, index_kind=kind, **LAST)


OWN = {
    "max": lambda x: pw.max_pool(x, (1, 2, 2, 3), stride=(1, 1, 1, 2), padding="same"),
    "min": lambda x: pw.min_pool(x, 2, ceil_mode="keep", padding=2, empty=0, **LAST),
    "indices": lambda x: pw.max_pool(x, 2, return_indices=True, index_dtype="uint32", **LAST)[0],
    "avg": lambda x: pw.avg_pool(x, 2, dilation=2, padding=[(0, 1), (2, 1)], layout="NCHW"),
    "empty": lambda x: pw.avg_pool(x, 2, padding=2, empty=3, **LAST),
    "empty l3": lambda x: pw.lp_pool(x, 2, p=3, padding=2, empty=3, mean=True, **LAST),
    "empty linf": lambda x: pw.lp_pool(x, 2, p=torch.inf, padding=2, **LAST),
    "sum": lambda x: pw.sum_pool(x, "global", **LAST),
    "l1": lambda x: pw.lp_pool(x, 2, p=1, **LAST),
    "l2.5": lambda x: pw.lp_pool(x, 2, p=2.5, mean=True, padding=1, **LAST),
    "linf": lambda x: pw.lp_pool(x, 2, p=torch.inf, **LAST),
    "adaptive": lambda x: pw.adaptive_avg_pool(x, (None, 3), **LAST),
    "pyramid": lambda x: pw.pyramid(x, **LAST)[-1],
    "unpool": partial(own_unpooled, kind="spatial"),
    "unpool_tensor": partial(own_unpooled, kind="tensor"),
    "im2col": lambda x: pw.im2col(x, 2, stride=3, ceil_mode=True, patches="columns", **LAST),
    "col2im": lambda x: pw.col2im(x[0, 0].mT, (8,), 4, overlap="mean"),
}


@pytest.fixture
def x(place):
    return cells(2, 2, 4, 5).to(place).requires_grad_()


def check_against_differences(function, x):
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", DROP_INS)
def test_drop_ins_against_finite_differences(x, name):
    check_against_differences(partial(DROP_INS[name], ours), x)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", OWN)
def test_our_own_functions_against_finite_differences(x, name):
    assert_close(OWN[name](x), OWN[name](x.detach()))
    check_against_differences(OWN[name], x)


@pytest.mark.parametrize("name", DROP_INS)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_function_transforms(x, name):
    def transformed(library):
        function, point = partial(DROP_INS[name], library), x.detach()
        batch = torch.stack([point, point.cos(), -point], 1)

        def loss(x):
            return function(x).square().sum()

        return (
            torch.func.jvp(function, (point,), (point.sin(),)),
            torch.vmap(function, 1)(batch),
            torch.vmap(torch.func.grad(loss), 1)(batch),
            torch.func.jvp(torch.func.grad(loss), (point,), (point.sin(),)),
        )

    assert_close(transformed(ours), transformed(theirs))


def test_absent_cells_get_no_gradient():
    x = torch.tensor([9.0, 1.0, 9.0, 9.0, 2.0, 3.0], requires_grad=True)
    pw.max_pool(x, 2, nodata=9).sum().backward()
    assert x.grad.tolist() == [0, 1, 0, 0, 0, 1]
    x.grad = None
    pw.max_pool(x, 2, nodata=9, min_count=2).sum().backward()
    assert x.grad.tolist() == [0, 0, 0, 0, 0, 1]


def test_a_float16_sum_gives_a_float16_gradient():
    x = torch.ones(6, dtype=torch.float16, requires_grad=True)
    total = pw.sum_pool(x, 3, stride=1)
    total.sum().backward()
    assert total.dtype == torch.float32
    assert_close(x.grad, torch.tensor([1, 2, 3, 3, 2, 1]).half())


@pytest.mark.parametrize("p", [2, 3])
def test_the_norm_of_zeros_has_a_gradient_of_zero(p):
    x = torch.zeros(1, 1, 4, requires_grad=True)
    ours.lp_pool1d(x, p, 2).sum().backward()
    assert x.grad.eq(0).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: pw.mode_pool(x, 2),
        lambda x: pw.avg_pool(x, 2, nodata=0),
        lambda x: pw.avg_pool(x, 2, dtype="int32"),
        lambda x: pw.max_pool(x, 2, out=torch.empty(2, 2)),
        lambda x: pw.im2col(x, 2, bias=True),
        lambda x: pw.col2im(x, (7,), 4, weights=[1, 2, 2, 1]),
        lambda x: pw.conv(x, torch.ones(1, 4, 2), layout="CW"),
    ],
)
def test_a_call_without_a_gradient_is_refused(call):
    with pytest.raises(pw.ValidationError, match="requires gradients"):
        call(torch.ones(4, 4, requires_grad=True))


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_gradients_have_the_same_bits_on_every_run(place, name, arrange):
    x = arrange(cells(3, 17, 31, 29, dtype=torch.float32)).to(place).requires_grad_()
    before, gradients = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            with kernels_selected():
                y = getattr(ours, name)(x, 5, 1, 2)
                gradients += torch.autograd.grad(y, x, y)
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients[1:])


@pytest.mark.parametrize("width", [2**16 - 1, 2**16, 2**16 + 1])
def test_the_last_cell_of_a_plane_gets_its_gradient_whatever_the_index_type(place, width):
    x = torch.arange(float(width), device=place).view(1, 1, -1).requires_grad_()
    ours.max_pool1d(x, 2, 1).sum().backward()
    assert x.grad[0, 0, 0] == 0 and x.grad[0, 0, 1:].eq(1).all()


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("options", [{}, {"mean": True, "padding": 1, "dilation": 2}])
@pytest.mark.parametrize("p", [0.5, 2, 4, 30])
@pytest.mark.parametrize(
    ("dtype", "extreme"), [(torch.float32, 2.0**90), (torch.float64, 2.0**600)]
)
def test_lp_derivatives_do_not_depend_on_the_scale(place, dtype, extreme, p, options):
    def derivatives(x):
        function = partial(pw.lp_pool, kernel=3, stride=2, p=p, layout="NW", **options)
        (gradient,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        assert_close(gradient, torch.autograd.grad(function(x).sum(), x)[0], **close)
        return gradient, torch.func.jvp(function, (x.detach(),), (torch.ones_like(x),))[1]

    close = {"rtol": 1e-4, "atol": 1e-5}
    x = cells(1, 9, dtype=dtype).to(place).expand(3, -1)
    scales = x.new_tensor([[1 / extreme], [1], [extreme]])
    assert_close(
        derivatives((x * scales).requires_grad_()), derivatives(x.clone().requires_grad_()), **close
    )


WIDE = {
    "clipped mean": lambda x: pw.avg_pool(x, 40, stride=1, padding=(30,), layout="CW"),
    "strided mean": lambda x: pw.avg_pool(x, 100, stride=3, ceil_mode=True, layout="CW"),
    "strided sum": lambda x: pw.sum_pool(x, 70, stride=2, dilation=2, padding=150, layout="CW"),
    "l2": lambda x: pw.lp_pool(x, 120, stride=1, padding="same", mean=True, layout="CW"),
}


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("name", WIDE)
def test_the_gradient_of_wide_windows_is_a_pooling(place, name):
    x = cells(2, 250).to(place).requires_grad_()
    forget_plans()
    with kernels_selected() as kernels:
        assert torch.autograd.gradcheck(WIDE[name], x, fast_mode=True)
    assert not {"sweep", "runs", "phases", "row_pattern"} & set(kernels.values())
    assert torch.autograd.gradgradcheck(WIDE[name], x, fast_mode=True)
