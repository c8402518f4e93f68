"""A converted model: whose kernels run, wherever it is taken and whatever looks at it."""

import copy
import gc
import io
import logging
import threading
import weakref
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch.nn.functional import avg_pool2d as mean  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import poolwright as pw  # noqa: E402
import poolwright.torch as ours  # noqa: E402
from poolwright.runtime.calls import calls  # noqa: E402
from poolwright.torch import choice  # noqa: E402
from tests.frameworks.calls import KINDS, Call, cells, channels_last, draw, outcome  # noqa: E402

nn, theirs = torch.nn, torch.nn.functional
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*(quant|observer)"
)
X = cells(2, 3, 10, 10, dtype=torch.float32)
BOTH = ["max_pool", "avg_pool"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.pool = nn.Conv2d(3, 4, 3), nn.MaxPool2d(2)

    def forward(self, x):
        return theirs.avg_pool2d(self.pool(self.conv(x)), 2)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def plain():
    torch.manual_seed(0)
    return nn.Sequential(Block(), nn.Flatten(), nn.Linear(16, 2)).eval()


@pytest.fixture
def model(plain):
    return ours.convert(copy.deepcopy(plain))


@pytest.fixture(autouse=True)
def _tiny_inputs_count(monkeypatch):
    monkeypatch.setattr(choice, "_LEAST_CPU_INPUT", 200)


@pytest.fixture
def always_ours(monkeypatch):
    calls.clear()
    monkeypatch.setattr(choice, "prefers_ours", lambda *_: True)
    for least in ("_LEAST_CPU_INPUT", "_LEAST_GPU_INPUT"):
        monkeypatch.setattr(choice, least, 0)
    yield
    calls.clear()


@pytest.fixture
def kernels(monkeypatch):
    """`kernels(function, x)` names those of ours that a call runs, as a profile would."""
    from poolwright.arrays import tensors

    def run(function, *arguments, grad=False):
        names = []

        def profiled(label):
            names.append(label.removeprefix("poolwright::"))
            return torch.no_grad()

        with monkeypatch.context() as patch, torch.set_grad_enabled(grad):
            patch.setattr(tensors, "is_profiling", lambda: True)
            patch.setattr(tensors, "profiled", profiled)
            function(*arguments)
        return names

    return run


def test_the_profiler_names_our_calls(model, always_ours):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(X).sum().backward()
        pw.min_pool(X, 2, layout="NCHW"), pw.min_pool(X, 2, layout="NCHW")
    names = [event.name for event in profile.events() if event.name.startswith("poolwright::")]
    expected = [*BOTH, "avg_pool_backward", "max_pool_backward", "min_pool", "min_pool"]
    assert names == [f"poolwright::{name}" for name in expected]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_each_function_in_a_forward_is_ours(place, kind, seed, always_ours, kernels):
    call = draw(kind, seed)
    call.options.pop("divisor_override", None)
    function, x = getattr(theirs, call.name), call.x.to(place)
    arguments = [a.to(place) if torch.is_tensor(a) else a for a in call.arguments]
    model = ours.convert(Calling(lambda x: function(x, *arguments, **call.options)))
    assert len(kernels(model, x)) == 1
    assert_close(model(x), call(theirs, x), check_stride=True)
    assert_close(outcome(model, x), outcome(partial(call, theirs), x.cpu()), check_device=False)
    with torch.autocast(place, torch.bfloat16):
        half = x.bfloat16()
        assert outcome(model, half)[0].dtype == outcome(partial(call, theirs), half)[0].dtype


def helper(x):
    return mean(x, 2)


class Derived(nn.AvgPool2d):
    def forward(self, x):
        return super().forward(x)


class Indirect(nn.Module):
    @staticmethod
    def _shrink(x):
        return helper(x)

    @torch.no_grad()
    def forward(self, x):
        return self._shrink(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Derived(2),
        Indirect,
        lambda: Calling(partial(mean, kernel_size=2)),
        lambda: Calling(lambda x: torch.ops.aten.avg_pool2d(x, [2, 2])),
        lambda: Calling(lambda x: getattr(theirs, f"avg_pool{x.ndim - 2}d")(x, 2)),
        lambda: torch.fx.symbolic_trace(Calling(helper)),
    ],
)
def test_any_spelling_of_a_call_is_found(make, kernels):
    assert kernels(ours.convert(make()), X) == ["avg_pool"]


def test_only_modules_that_pool_are_touched(model):
    shown = [name for name, m in model.named_modules() if "poolwright" in m.extra_repr()]
    assert shown == ["0", "0.pool"]


def test_other_models_and_threads_are_untouched(model, plain, kernels):
    assert kernels(model, X) == kernels(model[0], X) == BOTH
    assert kernels(plain, X) == []

    def meanwhile(*_):
        thread = threading.Thread(target=torch.no_grad()(plain), args=(X,))
        thread.start()
        thread.join()

    model[0].conv.register_forward_hook(meanwhile)
    assert kernels(model, X) == BOTH


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_nothing_switched_on(model, plain, kernels, error):
    def fail(*_):
        raise error

    model[0].conv.register_forward_hook(fail)
    with pytest.raises(error):
        model(X)
    assert kernels(plain, X) == []


def test_a_layer_follows_its_hooks_and_attributes(kernels):
    layer = ours.convert(nn.MaxPool2d([2, 2]))
    assert kernels(layer, X) == kernels(lambda x: layer(input=x), X) == ["max_pool"]
    layer.kernel_size[0] = 3
    assert_close(layer(X), theirs.max_pool2d(X, (3, 2)))
    layer.register_forward_pre_hook(lambda _, inputs: -inputs[0])
    assert kernels(layer, X) == ["max_pool"]
    assert_close(layer(X), theirs.max_pool2d(-X, (3, 2)))
    layer = ours.convert(nn.MaxPool2d(2))
    for layer.stride in (2, 2, 1):
        assert_close(layer(X), theirs.max_pool2d(X, 2, layer.stride))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(X, X)
        assert_close(*torch.autograd.forward_ad.unpack_dual(layer(dual)))
    layer.forward = torch.neg
    assert_close(layer(X), -X)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


def replicated(block):
    """As DataParallel does."""
    replica = block._replicate_for_data_parallel()
    replica.conv = copy.deepcopy(block.conv)
    return replica


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, saved_and_loaded, replicated])
def test_a_copy_is_converted_and_its_own(duplicate, kernels):
    gc.disable()
    try:
        block = ours.convert(Block())
        twin, alive = duplicate(block), weakref.ref(block)
        del block
        assert alive() is None
    finally:
        gc.enable()
    assert kernels(twin, X) == BOTH
    assert_close(twin(X), mean(theirs.max_pool2d(twin.conv(X), 2), 2))
    assert kernels(ours.revert(twin), X) == []


def test_a_class_that_copies_itself(kernels):
    block = ours.convert(Block())
    nn.utils.parametrize.register_parametrization(block.conv, "weight", nn.Identity())
    block.scale = nn.Parameter(torch.ones(1))
    nn.utils.parametrize.register_parametrization(block, "scale", nn.Identity())
    twin = copy.deepcopy(block)
    twin.conv = nn.Identity()
    assert_close(twin(X), mean(theirs.max_pool2d(X, 2), 2))
    graph = ours.convert(torch.fx.symbolic_trace(Calling(helper)))
    assert kernels(saved_and_loaded(graph), X) == ["avg_pool"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_around_and_inside_a_forward(model, plain, always_ours, kernels, reentrant):
    def part(x):
        return theirs.max_pool2d(x.sin(), 2)

    around = partial(checkpoint, model, use_reentrant=reentrant)
    inside = ours.convert(Calling(lambda x: checkpoint(part, x, use_reentrant=reentrant)))
    for function, wanted in ((around, plain), (inside, part)):
        x = X.clone().requires_grad_()
        function(x).square().sum().backward()
        assert_close(x.grad, outcome(wanted, X)[1])
    assert kernels(around, x, grad=True) == BOTH


def test_pytorch_keeps_what_we_refuse_and_raises_its_own_errors():
    assert ours.convert(nn.AdaptiveAvgPool2d(0))(X).shape == (2, 3, 0, 0)
    layer = ours.convert(nn.MaxPool2d(2))
    assert_close(layer(X.to_mkldnn()).to_dense(), theirs.max_pool2d(X, 2))
    assert layer(X.to("meta")).shape == (2, 3, 5, 5)
    assert_close(torch.vmap(layer)(X), layer(X))
    assert_close(layer(X._neg_view()), layer(-X))
    with pytest.raises(RuntimeError, match="too small"):
        layer(X[..., :1])
    with pytest.raises(RuntimeError, match="invalid max index"):
        ours.convert(nn.MaxUnpool2d(2))(X, torch.full(X.shape, 400))


def test_small_calls_that_would_lose_are_pytorchs(place, kernels):
    sides = 8, {"cpu": 256, "cuda": 8192}[place]
    small, large = (torch.ones(1, 2, n, n, device=place) for n in sides)
    for model in (ours.convert(nn.AvgPool2d(2)), ours.convert(Calling(helper))):
        for _ in range(2):
            is_ours = place == "cpu" and isinstance(model, nn.AvgPool2d)
            assert kernels(model, small) == ["avg_pool"] * is_ours
            assert kernels(model, large) == ["avg_pool"]
        assert kernels(model, small.clone().requires_grad_(), grad=True) == []
        assert kernels(model, large.clone().requires_grad_(), grad=True) == ["avg_pool"]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.AvgPool2d(3, 1, 1), (2, 3, 6, 6)),
        (nn.AdaptiveAvgPool2d(4), (2, 3, 6, 6)),
        (nn.AdaptiveMaxPool1d(2), (2, 3, 6)),
        (nn.MaxPool3d(2), (2, 3, 4, 4, 4)),
        (nn.AvgPool3d(2, 1), (2, 3, 4, 4, 4)),
    ],
)
def test_small_gradients_are_right_and_allowed_where_they_must_repeat(place, layer, shape):
    x = channels_last(cells(*shape))
    wanted = outcome(layer, x)
    torch.use_deterministic_algorithms(True)
    try:
        actual = outcome(ours.convert(copy.deepcopy(layer)), x.to(place))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(actual, wanted, check_device=False)


def test_gradients_of_changing_form(always_ours):
    layer, x = ours.convert(nn.MaxPool2d(2)), X.clone().requires_grad_()
    dense = cells(2, 3, 5, 5, dtype=torch.float32)
    for incoming in (dense, -dense, dense.mT, dense._neg_view(), dense[:1].expand_as(dense), dense):
        assert_close(*[torch.autograd.grad(f(x), x, incoming) for f in (layer, nn.MaxPool2d(2))])


@pytest.mark.parametrize("shape", [(2, 33, 70), (40, 70), (1, 32, 8, 8, 6)])
def test_channels_last_cells_with_a_contiguous_result(shape):
    x = cells(*shape).mT.contiguous().mT if len(shape) == 2 else channels_last(cells(*shape))
    call = Call("avg_pool3d" if len(shape) == 5 else "max_pool1d", x, (2,), {})
    assert_close(call(ours, x), call(theirs, x), check_stride=True)
    assert_close(*[outcome(lambda x, f=f: call(f, x).relu_(), x) for f in (ours, theirs)])


def test_higher_order_operators_run_in_a_forward(kernels):
    def forward(x):
        branches = (lambda x: x + 1), (lambda x: x - 1)
        return mean(torch.ops.higher_order.cond(x.sum() > 0, *branches, (x,)), 2)

    model = ours.convert(Calling(forward))
    assert kernels(model, X) == ["avg_pool"]
    assert_close(model(X), forward(X))


def compiled(model):
    graphs = []
    torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)(X)
    torch.compiler.reset()
    return [[node.target for node in graph.graph.nodes if node.op[0] == "c"] for graph in graphs]


def as_onnx(model):
    pytest.importorskip("onnx")
    torch.onnx.export(model, (X,), file := io.BytesIO(), dynamo=False)
    return file.getvalue()


def quantised(model):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    prepared = quantize_fx.prepare_fx(model, get_default_qconfig_mapping(), (X,))
    prepared(X)
    result = quantize_fx.convert_fx(prepared)
    return result.code, result(X).tolist()


def operators(graph):
    return [node.kind() for node in graph.inlined_graph.nodes()]


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize(
    "capture",
    [
        lambda model: operators(torch.jit.script(model)),
        lambda model: operators(torch.jit.trace(model, X)),
        lambda model: torch.fx.symbolic_trace(model).code,
        lambda model: torch.export.export(model, (X,)).module().code,
        compiled,
        as_onnx,
        quantised,
    ],
    ids=["script", "trace", "fx", "export", "compile", "onnx", "quantise"],
)
def test_a_tracer_sees_what_it_saw_before(model, plain, capture, kernels):
    assert kernels(model, X) == BOTH  # so that its layer knows this input
    assert capture(model) == capture(plain)
    assert kernels(model, X) == BOTH


def test_a_graph_break_and_a_compiled_part_change_nothing(model, plain):
    for each in (model, plain):
        each[0].conv.register_forward_hook(torch.compiler.disable(lambda *_: None))
    assert compiled(model) == compiled(plain)
    model[0].conv = torch.compile(
        nn.Sequential(model[0].conv, nn.MaxPool2d(1)), backend="aot_eager"
    )
    assert_close(outcome(model, X), outcome(plain, X))
    torch.compiler.reset()


def test_a_rocm_tensor_gets_a_true_message(monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    x = torch.ones(1, 2, 6, 26)
    for call in (partial(pw.max_pool, layout="NCHW"), ours.max_pool2d):
        with pytest.raises(pw.DeviceError, match=r"AMD GPU \(ROCm\)"):
            call(x, 2)
    with caplog.at_level(logging.WARNING, "poolwright.torch"):
        assert [ours.convert(nn.AvgPool2d(k))(x).mean() for k in (2, 3)] == [1, 1]
    assert ["ROCm" in message for message in caplog.messages] == [True]
