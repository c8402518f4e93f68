"""`poolwright.torch` against `torch.nn.functional`."""

import inspect
import random

import numpy as np
import pytest

import poolwright as pw
from tests.support.compare import assert_same
from tests.support.probes import kernels_selected

torch = pytest.importorskip("torch")

import poolwright.torch as ours  # noqa: E402
from tests.frameworks.calls import KINDS, cells, channels_last, draw  # noqa: E402

theirs = torch.nn.functional
assert_close = torch.testing.assert_close
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
pytestmark = pytest.mark.filterwarnings("ignore:.*quantiz.*")


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(7))
@pytest.mark.parametrize("kind", KINDS)
def test_results_and_gradients_are_pytorchs(place, kind, seed):
    call = draw(kind, seed)
    narrow = (torch.float32,) if kind == "lp_pool" else (torch.float16, torch.bfloat16)
    dtype = (torch.float32, torch.float64, torch.float32, *narrow)[seed % (3 + len(narrow))]
    x = call.x.to(place, dtype).requires_grad_()
    exact = x.detach().cpu().double().requires_grad_()
    with kernels_selected():
        actual, wanted = call(ours, x), call(theirs, exact)
        if isinstance(wanted, tuple):
            assert_close(actual[1].cpu(), wanted[1])
            actual, wanted = actual[0], wanted[0]
        incoming = cells(*wanted.shape, seed=1).to(dtype)
        actual.backward(incoming.to(place))
    wanted.backward(incoming.double())
    for found, expected in ((actual, wanted), (x.grad, exact.grad)):
        assert (found.dtype, found.device) == (dtype, x.device)
        close = {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}
        assert_close(found.cpu().double(), expected, **close, msg=lambda text: f"{call}: {text}")


@pytest.mark.parametrize("name", [name for name in ours.__all__ if hasattr(theirs, name)])
def test_signatures_begin_as_pytorchs(name):
    function = getattr(theirs, f"{name}_with_indices", getattr(theirs, name))
    if inspect.isbuiltin(function):
        schema = getattr(torch.ops.aten, name).default._schema
        wanted = ["input", *[argument.name for argument in schema.arguments[1:]]]
        assert list(inspect.signature(getattr(ours, name)).parameters)[: len(wanted)] == wanted
    else:
        wanted, found = (
            [(p.name, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (function, getattr(ours, name))
        )
        assert found == wanted


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"])
def test_the_memory_format_is_kept(place, name):
    x = cells(2, 5, 9, 8).to(place)
    assert getattr(ours, name)(torch._efficientzerotensor(x.shape, device=place), 2).eq(0).all()
    for view in (
        x,
        channels_last(x),
        channels_last(x)[:, 1:, 1:],
        x.mT,
        x[0],
        x._neg_view(),
        x[:0],
    ):
        for _ in range(2):
            actual, wanted = getattr(ours, name)(view, 2), getattr(theirs, name)(view, 2)
            assert_close(actual, wanted, check_stride=bool(view.numel()))


def test_a_result_is_an_ordinary_tensor():
    x = cells(1, 2, 1024, 1024, dtype=torch.float32).requires_grad_()
    result = ours.max_pool2d(x, 1).relu_()
    result.sum().backward()
    assert_close(x.grad, (x > 0).float())
    assert ours.max_pool2d(x.detach(), 1).resize_(3, 1024, 1024).shape == (3, 1024, 1024)
    with torch.inference_mode():
        assert ours.max_pool2d(x, 1).is_inference()


@pytest.mark.parametrize(
    "hold",
    [
        lambda y: y[0, 1:],
        torch.Tensor.numpy,
        np.from_dlpack,
        torch.Tensor.untyped_storage,
        lambda y: y * torch.ones(1, requires_grad=True),
    ],
    ids=["view", "numpy", "dlpack", "storage", "graph"],
)
def test_memory_is_used_again_only_once_nothing_refers_to_it(hold):
    x = torch.ones(1, 2, 400, 401)
    y = ours.max_pool2d(x, 1)
    address, held = y.data_ptr(), hold(y)
    del y
    others = [ours.max_pool2d(x, 1) for _ in range(8)]
    assert address not in [other.data_ptr() for other in others]
    del held
    for other in [ours.max_pool2d(x, 1) for _ in range(3)]:
        assert other.untyped_storage().resizable()
    address = others.pop().data_ptr()
    assert address in [y.data_ptr() for y in [ours.max_pool2d(x, 1) for _ in range(6)]]


def test_shared_memory_is_not_used_again():
    x = torch.ones(1, 2, 400, 402)
    ours.max_pool2d(x, 1).share_memory_()
    assert not ours.max_pool2d(x, 1).is_shared()


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8, torch.qint32])
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_quantised_tensors(dtype, arrange):
    real = cells(2, 5, 9, 8, dtype=torch.float32)
    for scale, zero_point in ((0.05, 0), (0.03, 0), (0.05, 0 if dtype == torch.qint32 else 40)):
        x = torch.quantize_per_tensor(arrange(real), scale, zero_point, dtype)
        for name, window in (("max_pool2d", (3, 2, 1)), ("avg_pool2d", (3, 2, 1))):
            actual = getattr(ours, name)(x, *window)
            assert_close(actual, getattr(theirs, name)(x, *window), rtol=0, atol=0)
        assert_close(
            ours.adaptive_avg_pool2d(x, 3),
            theirs.adaptive_avg_pool2d(x, 3),
            rtol=0,
            atol=scale * 1.01,
        )
        assert ours.max_pool2d(x[:0], 2).shape == (0, 5, 4, 4)
    patches = ours.unfold(x, 3, padding=1).dequantize()
    assert_close(patches, theirs.unfold(x.dequantize(), 3, padding=1))


def test_an_integer_mean_is_truncated(place):
    x = (cells(2, 3, 7, 9) * 50).long()
    wanted = theirs.avg_pool2d(x, 3, 2, 1)
    for dtype in (torch.int64, torch.int16):
        assert_close(ours.avg_pool2d(x.to(place, dtype), 3, 2, 1).cpu(), wanted.to(dtype))


def test_lp_takes_an_absolute_value_only_at_infinity():
    x = cells(2, 3, 8)
    assert_close(ours.lp_pool1d(x, torch.inf, 8), x.abs().amax(-1, True))
    assert_close(ours.lp_pool1d(x, -torch.inf, 8), x.abs().amin(-1, True))
    for p in (1, 3):
        assert_close(ours.lp_pool1d(x, p, 2), theirs.lp_pool1d(x, p, 2), equal_nan=True)


@pytest.mark.parametrize("rank", [1, 3])
def test_unfold_and_fold_in_other_ranks_and_types(place, rank):
    x = (cells(2, 3, *[6] * rank) * 20).to(torch.int16)
    layout, kernel = "NC" + "DHW"[-rank:], (3,) * rank
    columns = ours.unfold(x.to(place), kernel, padding=1, stride=2)
    wanted = pw.reference.im2col(x.numpy(), kernel, padding=1, stride=2, layout=layout)
    assert_same(columns.cpu().numpy(), wanted)
    image = ours.fold(columns, x.shape[2:], kernel, padding=1, stride=2)
    wanted = pw.reference.col2im(wanted, x.shape, kernel, padding=1, stride=2, layout=layout)
    assert_same(image.cpu().numpy(), wanted)


def test_same_and_uneven_padding_and_a_dilated_mean():
    x = cells(2, 3, 8, 8)
    padded = theirs.pad(x, (0, 1, 0, 1), value=-torch.inf)
    assert_close(ours.max_pool2d(x, 3, 2, "same"), theirs.max_pool2d(padded, 3, 2))
    wanted = theirs.avg_pool2d(theirs.pad(x, (2, 0, 0, 1)), 3, 2)
    assert_close(ours.avg_pool2d(x, 3, 2, [(0, 1), (2, 0)]), wanted)
    wanted = theirs.conv2d(x, x.new_full((3, 1, 3, 3), 1 / 9), None, 1, 1, 2, groups=3)
    assert_close(ours.AvgPool2d(3, 1, 1, dilation=2)(x), wanted)


def test_arguments_in_any_form():
    x = cells(2, 3, 8, 8)
    wanted = theirs.avg_pool2d(x, 8)
    for kernel in (x.shape[2:], [8], (8, 8), torch.tensor(8), torch.tensor([8]).numpy()[0]):
        assert_close(ours.avg_pool2d(x, kernel, []), wanted)
    for padding in (np.int64(1), np.int32([1, 0])):  # the same bytes
        wanted = theirs.max_pool2d(x, 3, 1, padding.tolist())
        assert_close(ours.max_pool2d(x, 3, 1, padding), wanted)
    assert_close(ours.adaptive_max_pool2d(x, (None, 3)), theirs.adaptive_max_pool2d(x, (None, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ours.max_pool2d(x, 2.0), "kernel=2.0"),
        (lambda x: ours.max_pool2d(x, 2, True), "stride=True"),
        (lambda x: ours.max_pool2d(x, 9), "none fits"),
        (lambda x: ours.max_pool1d(x, 2), "input.shape"),
        (lambda x: ours.max_pool2d(x.numpy(), 2), "must be a tensor"),
        (lambda x: ours.max_pool2d(x.cfloat(), 2), "supported types"),
        (lambda x: ours.max_pool2d(x.to_sparse(), 2), "dense"),
        (lambda x: ours.max_pool2d(torch.nested.nested_tensor([*x]), 2), "nested"),
        (lambda x: pw.max_pool(torch.nested.nested_tensor([*x]), 2, layout="NCHW"), "plain"),
        (lambda x: ours.avg_pool2d(x, 2, divisor_override=0), "divisor"),
        (lambda x: ours.lp_pool2d(x, 0, 2), "norm_type"),
        (lambda x: ours.adaptive_avg_pool2d(x, 0), "size=0"),
        (lambda x: ours.max_unpool2d(x, x, 2), "indices.dtype"),
        (lambda x: ours.max_unpool2d(x, x.long()[:1], 2), "indices.shape"),
        (lambda x: ours.max_unpool2d(x, x.long() * 0 + 256, 2), "own plane"),
        (lambda x: ours.max_unpool2d(x, x.long().to("meta"), 2), "indices.device"),
        (lambda x: ours.max_unpool2d(x, x.long(), 2, output_size=(30, 30)), "output_size"),
        (lambda x: ours.fold(x[0], (5, 5), 2), "patches of an image"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    x = cells(2, 3, 8, 8)
    ours.max_pool2d(x, 2), ours.max_pool2d(x, 2, 1)
    pw.max_pool(x, 2, layout="NCHW")  # near misses in the caches
    with pytest.raises(pw.ValidationError, match=message):
        call(x)


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = cells(2, 3, 8, 8)
    ours.max_pool2d(x, 2)
    x.untyped_storage().resize_(0)
    with pytest.raises(pw.ValidationError, match="storage"):
        ours.max_pool2d(x, 2)


def scrambled(rng, shape, place):
    """A view with any order of axes, gaps and broadcasts."""
    order = list(range(len(shape)))
    if rng.random() < 0.4:
        order.append(order.pop(1))
    else:
        rng.shuffle(order)
    strides, reach = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = reach * rng.choice([1, 1, 1, 1, 1, 2, 0])
        reach = max(reach, strides[axis] * shape[axis])
    return cells(reach, dtype=torch.float32).to(place).as_strided(shape, strides)


FORMATTED = {
    "max_pool": lambda pool, x: pool(x, 2, 2, 1),
    "avg_pool": lambda pool, x: pool(x, 1),
    "lp_pool": lambda pool, x: pool(x, 2, 1),
    "adaptive_max_pool": lambda pool, x: pool(x, 2),
    "adaptive_avg_pool": lambda pool, x: pool(x, x.shape[0]),
    "max_unpool": lambda pool, x: pool(x, torch.zeros_like(x, dtype=torch.long), 2),
}


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", FORMATTED)
def test_results_have_pytorchs_strides_whatever_the_inputs_are(place, kind, rank):
    rng, name = random.Random(f"{kind} {rank}"), f"{kind}{rank}d"
    for _ in range(12):
        shape = [rng.choice([1, 2, 3, 3]) for _ in range(rank + rng.choice([1, 2, 2, 2]))]
        x = scrambled(rng, shape, place).requires_grad_(rng.random() < 0.5)
        try:
            wanted = FORMATTED[kind](getattr(theirs, name), x)
        except RuntimeError:  # max_pool3d takes some unbatched strides for channels-last
            continue
        actual = FORMATTED[kind](getattr(ours, name), x)
        assert (actual.shape, actual.stride()) == (wanted.shape, wanted.stride()), x.stride()
        if kind != "max_unpool":  # whose indices here are duplicates
            assert_close(actual, wanted)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("arrange", [torch.clone, channels_last, lambda x: channels_last(x)[:, 1:]])
def test_quantised_results_have_pytorchs_strides(rank, arrange):
    real = cells(2, 4, *[6] * rank, dtype=torch.float32)
    x = arrange(torch.quantize_per_tensor(real, 0.05, 100, torch.quint8))
    for kind in ("max_pool", "avg_pool", "adaptive_avg_pool"):
        actual, wanted = (getattr(f, f"{kind}{rank}d")(x, 3) for f in (ours, theirs))
        assert actual.stride() == wanted.stride(), kind
        assert_close(actual.int_repr(), wanted.int_repr(), rtol=0, atol=int(kind[1] == "d"))


@pytest.mark.parametrize("make", [list, np.array, lambda pair: [*map(torch.tensor, pair)]])
@pytest.mark.parametrize(
    "pool",
    [
        lambda x, kernel: ours.avg_pool2d(x, kernel, 1),
        lambda x, kernel: ours.max_pool2d(x, kernel, 1),
        lambda x, kernel: ours.unfold(x, kernel),
        lambda x, kernel: pw.lp_pool(x, kernel, stride=1, layout="NCHW"),
    ],
)
def test_an_argument_that_changes_after_its_call_changes_nothing(pool, make):
    x, kernel = cells(1, 2, 7, 11).requires_grad_(), make([3, 2])
    results = [pool(x, kernel), torch.func.vjp(lambda x: pool(x, kernel), x)]
    kernel[0] -= 1
    kernel[1] += 1
    assert_close(pool(x, kernel), pool(x, (2, 3)))
    wanted = pool(x, (3, 2))
    (gradient,) = torch.autograd.grad(wanted, x, wanted)
    assert_close(torch.autograd.grad(results[0], x, wanted)[0], gradient)
    assert_close(results[1][1](wanted)[0], gradient)
    assert_close(pool(x, make([3, 2])), wanted)


def test_the_gradient_of_a_channels_last_row_that_grows(place):
    x = channels_last(cells(2, 3, 1, 4)).to(place).requires_grad_()
    for name in ("adaptive_avg_pool2d", "adaptive_max_pool2d"):
        results = [getattr(f, name)(x, 2) for f in (ours, theirs)]
        assert_close(*[torch.autograd.grad(y.square().sum(), x) for y in results])


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64])
def test_an_integer_fold_never_wraps(place, dtype):
    def fold(cell):
        return ours.fold(torch.full((1, 2, 2), cell).to(place, dtype), (3,), (2,))

    assert fold(3).tolist() == [[[3, 6, 3]]]
    with pytest.raises(pw.ValidationError, match="range of int64"):
        fold(2**62)
