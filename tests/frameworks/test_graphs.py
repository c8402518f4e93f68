"""What a tracer or a compiler records follows new input, of any size that PyTorch's would."""

from functools import partial

import pytest

import poolwright as pw

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import poolwright.torch as ours  # noqa: E402
from tests.frameworks.calls import cells, channels_last  # noqa: E402

theirs = torch.nn.functional
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
FIRST = {"layout": "NCHW"}


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "jit": lambda function, x: torch.jit.trace(function, x),
    "make_fx": lambda function, x: make_fx(function)(x),
    "pre_dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "export": lambda function, x: torch.export.export(Model(function), (x,)).module(),
}
RECORDED = {
    "max": lambda x: pw.max_pool(x, 2, **FIRST),
    "lp": lambda x: pw.lp_pool(x, [2, 3], p=3, **FIRST),
    "unpool": lambda x: pw.max_unpool(
        *pw.max_pool(x, 2, return_indices=True, **FIRST), (2, 3, 6, 6), **FIRST
    ),
    "patches": lambda x: pw.col2im(
        pw.im2col(x, 3, **FIRST), (2, 3, 6, 6), 3, overlap="mean", **FIRST
    ),
    "indices": lambda x: pw.max_pool(x, 2, return_indices="window", **FIRST)[1],
    "labels": lambda x: pw.mode_pool((x > 0).byte(), 3, nodata=0, **FIRST),
    "counts": lambda x: pw.sum_pool(x > 0, 3, **FIRST),
    "pyramid": lambda x: pw.pyramid(x, **FIRST)[1],
    "drop-in": lambda x: ours.avg_pool2d(x, 2),
}
PLAN = pw.Pool("max", 2).configure(pw.TensorSpec((2, 3, 6, 6), "float64", "NCHW"))
UNRECORDED = {
    "plan": lambda x: PLAN.run(x),
    "out": lambda x: pw.max_pool(x, 2, out=x.new_empty(2, 3, 3, 3), **FIRST),
    "conv": lambda x: pw.conv(x, x.new_ones(2, 3, 2, 2), **FIRST),
    "weights": lambda x: torch.as_tensor(pw.conv(cells(1, 3, 6, 6).numpy(), x, **FIRST)),
}


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", RECORDED)
def test_a_traced_call_follows_new_input(name, tracer):
    function, x, other = RECORDED[name], cells(2, 3, 6, 6), cells(2, 3, 6, 6, seed=1)
    function(x)  # so that the call cache knows it
    assert_close(TRACERS[tracer](lambda x: function(x) + 0, x)(other), function(other))


@pytest.mark.parametrize("tracer", ["jit", "make_fx", "pre_dispatch"])
@pytest.mark.parametrize("name", UNRECORDED)
def test_a_call_that_cannot_be_recorded_is_refused(name, tracer):
    function, x = UNRECORDED[name], cells(2, 3, 6, 6)
    function(x)
    with pytest.raises(pw.ValidationError, match="being traced"):
        TRACERS[tracer](function, x)


@pytest.mark.parametrize("name", RECORDED | UNRECORDED)
def test_a_mode_that_only_watches_changes_nothing(name):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    function, x = (RECORDED | UNRECORDED)[name], cells(2, 3, 6, 6)
    with Watching():
        watched = function(x)
    assert_close(watched, function(x))


SIZED = {
    "max": lambda f, x: f.max_pool2d(x, 3, 2, 1),
    "lp": lambda f, x: f.lp_pool2d(x, 2, 3, 2),
    "one axis": lambda f, x: f.avg_pool1d(x[:, :, 0], 3, 2),
    "adaptive": lambda f, x: f.adaptive_avg_pool2d(x, (7, None)),
    "adaptive max": lambda f, x: f.adaptive_max_pool3d(x, 2),
    "adaptive to a size": lambda f, x: f.adaptive_avg_pool2d(x, [n // 4 for n in x.shape[2:]]),
    "fold": lambda f, x: f.fold(f.unfold(x, 3, 1, 1), x.shape[2:], 3, 1, 1),
    "chosen batch": lambda f, x: f.unfold(f.max_pool2d(x[x[:, 0, 0, 0] > 0], 2), 2),
    "ceil": lambda f, x: f.max_pool2d(x, 2, 3, ceil_mode=True),
}


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", SIZED)
def test_an_exported_call_takes_any_size_in_its_range(name):
    x = channels_last(cells(2, 4, 64, 48)).requires_grad_()
    least = {"n": 2, "c": 4, "h": 32, "w": 32}
    sizes = [torch.export.Dim(axis, min=size, max=768) for axis, size in least.items()]
    model = Model(partial(SIZED[name], ours))
    graph = torch.export.export(model, (x,), dynamic_shapes=(sizes,)).module()
    other = channels_last(cells(3, 5, 35, 49).abs())
    assert_close(graph(other), SIZED[name](theirs, other))


@pytest.mark.parametrize(
    "function",
    [lambda f, x: f.avg_pool2d(x, x.shape[2:]), SIZED["adaptive to a size"], SIZED["fold"]],
)
def test_sizes_read_under_jit_trace_follow_the_input(function):
    graph, other = (
        torch.jit.trace(lambda x: function(ours, x), cells(1, 2, 8, 8)),
        cells(2, 2, 12, 17),
    )
    assert_close(graph(other), function(theirs, other))


def test_training_compiles_once_for_planes_of_any_size():
    def function(x):
        return ours.adaptive_avg_pool2d(ours.max_pool2d(x, 2), 3)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    try:
        with torch._dynamo.config.patch(error_on_recompile=True):
            for x in (cells(2, 3, 12, 18), cells(2, 3, 260, 262)):
                x.requires_grad_()
                assert_close(*[torch.autograd.grad(f(x).sum(), x) for f in (compiled, function)])
    finally:
        torch.compiler.reset()


def test_a_graph_refuses_a_gradient_that_its_call_lacks():
    x = cells(2, 3, 6, 6)
    graph = make_fx(lambda x: pw.mode_pool(x, 2, **FIRST))(x)
    with pytest.raises(pw.ValidationError, match="none with mode_pool"):
        graph(x.requires_grad_())
