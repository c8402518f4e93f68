"""Layers, `convert`, and the rest of PyTorch: compiling, autocast, meta tensors and workers."""

import copy
import logging
import pickle
import subprocess
import sys
from functools import partial

import pytest

import poolwright as pw

torch = pytest.importorskip("torch")

import poolwright.torch as ours  # noqa: E402
from tests.frameworks.calls import KINDS, cells, channels_last, draw, outcome  # noqa: E402

nn, theirs = torch.nn, torch.nn.functional
assert_close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def network(layers):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 4, 3),
        layers.MaxPool2d(3, 2, 1),
        nn.Sequential(layers.AvgPool2d(3, 1, 1), layers.LPPool2d(2, 2, 1)),
        layers.AdaptiveAvgPool2d(3),
        layers.Unfold(2),
    ).double()


@pytest.fixture
def model():
    return network(nn)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    yield
    torch.compiler.reset()


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", [name for name in ours.__all__ if hasattr(nn, name)])
def test_each_layer_is_pytorchs(name):
    rank = int(name[-2]) if name[-2].isdigit() else 2
    inputs, arguments = [cells(2, 4, *[7] * rank)], (3, 2, 1)
    if name.startswith(("Adaptive", "LP")):
        arguments = (3,) if name.startswith("Adaptive") else (2, 3, 2, True)
    elif name.startswith("MaxUnpool"):
        inputs = getattr(nn, f"MaxPool{rank}d")(*arguments, return_indices=True)(*inputs)
    elif name == "Fold":
        inputs, arguments = [nn.Unfold(*arguments)(*inputs)], ((7, 7), *arguments)
    layer, wanted = getattr(ours, name)(*arguments), getattr(nn, name)(*arguments)
    assert isinstance(layer, type(wanted))
    expected = wanted(*inputs)
    assert_close(layer(*inputs), expected)
    assert_close(ours.convert(wanted)(*inputs), expected)


def test_convert_logs_shows_and_is_undone(model, caplog):
    x, calls = cells(2, 3, 14, 14), []
    wanted, state, text = outcome(model, x), copy.deepcopy(model.state_dict()), repr(model)
    kinds = [type(layer) for layer in model.modules()]
    with caplog.at_level(logging.INFO, "poolwright.torch"):
        assert ours.convert(ours.convert(model)) is model
    assert [text.partition(":")[0] for text in caplog.messages] == ["1", "2.0", "2.1", "3", "4"]
    assert [type(layer) for layer in model.modules()] == kinds
    assert repr(model).count("kernels=poolwright") == 5
    assert_close(model.state_dict(), state)
    assert_close(outcome(pickle.loads(pickle.dumps(model)), x), wanted)
    model[1].register_forward_hook(lambda *_: calls.append(1))
    assert repr(ours.revert(model)) == text
    assert_close(outcome(model, x), wanted)
    assert calls == [1]
    assert type(ours.revert(ours.MaxPool2d(2))) is nn.MaxPool2d


def test_revert_leaves_a_model_alone_if_pytorch_lacks_one_of_its_layers():
    model = nn.Sequential(ours.MaxPool2d(2), ours.AvgPool2d(2, dilation=2))
    with pytest.raises(pw.ValidationError, match="dilated"):
        ours.revert(model)
    assert type(model[0]) is ours.MaxPool2d


def test_a_model_compiles_with_inductor(place, model):
    x = channels_last(cells(2, 3, 14, 14)).to(place)
    wanted = outcome(model.to(place), x)
    assert_close(outcome(torch.compile(network(ours).to(place), fullgraph=True), x), wanted)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("kind", KINDS)
def test_each_function_compiles(place, kind):
    call = draw(kind, 0)
    function, x = getattr(ours, call.name), call.x.to(place)
    arguments = [a.to(place) if torch.is_tensor(a) else a for a in call.arguments]
    compiled = torch.compile(
        lambda x: function(x, *arguments, **call.options), fullgraph=True, backend="aot_eager"
    )
    assert_close(outcome(compiled, x), outcome(partial(call, theirs), x))


def test_dynamic_sizes_compile_once(model):
    compiled = torch.compile(network(ours), fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x in (cells(2, 3, 14, 18), cells(5, 3, 20, 24)):
            assert_close(outcome(compiled, x), outcome(model, x))


@pytest.mark.filterwarnings("error:Dynamo")
def test_our_own_functions_run_in_a_compiled_one_without_warnings():
    def function(x):
        level = pw.pyramid(x.sin(), levels=1, op="max", layout="NCHW")[-1]
        return pw.max_pool(level, 1, layout="NCHW") + 1

    x, compiled = cells(2, 3, 6, 6), torch.compile(function, backend="aot_eager")
    assert_close(compiled(x), theirs.max_pool2d(x.sin(), 2) + 1)
    assert_close(outcome(compiled, x), outcome(function, x))


@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: partial(torch.utils.checkpoint.checkpoint, model, use_reentrant=False),
    ],
    ids=["export", "fx", "trace", "checkpoint"],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_captured_model_runs_on_new_input(model, capture):
    x = cells(2, 3, 14, 14, seed=1)
    wanted = outcome(model, x)
    assert_close(outcome(capture(network(ours), cells(*x.shape)), x), wanted)


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_autocast_and_meta_tensors_give_pytorchs_forms(place, kind, seed):
    call = draw(kind, seed)
    with torch.autocast(place, torch.bfloat16):
        x = call.x.to(place, torch.bfloat16)
        wanted = outcome(partial(call, theirs), x)
        actual = outcome(partial(call, ours), x)
    assert [(t.dtype, t.shape) for t in actual] == [(t.dtype, t.shape) for t in wanted]
    meta = outcome(partial(call, ours), call.x.to("meta"))
    assert [(t.is_meta, t.shape) for t in meta] == [(True, t.shape) for t in wanted]


def test_a_subclass_stays_one():
    class Tagged(torch.Tensor):
        pass

    x = cells(2, 3, 6, 6)
    assert type(ours.max_pool2d(x.as_subclass(Tagged), 2)) is Tagged
    actual = outcome(lambda x: ours.max_pool2d(x.as_subclass(Tagged), 2), x)
    assert_close(actual, outcome(nn.MaxPool2d(2), x))


THREADS_AND_FORKS = """
import os, sys, poolwright as pw
assert "torch" not in sys.modules
import torch

def thread_count():
    return len(os.listdir("/proc/self/task"))

def in_a_child(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

torch.set_num_threads(3)
images = torch.randn(4, 16, 256, 256)
wanted = torch.nn.functional.max_pool2d(images, 2)
in_a_child(lambda: [pw.max_pool(images, 2, layout="NCHW") for _ in range(2)])

import poolwright.torch as ours
before = thread_count()
assert torch.equal(ours.max_pool2d(images, 2), wanted)
assert thread_count() == before, "PyTorch's threads are to do the work"
in_a_child(lambda: ours.max_pool2d(images, 2))

def pool(batch):
    before, pooled = thread_count(), ours.max_pool2d(batch[0], 2)
    assert thread_count() == before, "a worker is to keep to one thread"
    return pooled

# One batch for each worker, since sending a batch starts threads of its own.
loader = torch.utils.data.DataLoader(
    images[:2], collate_fn=pool, num_workers=2, multiprocessing_context="fork"
)
assert torch.equal(torch.stack(list(loader)), wanted[:2])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
def test_pytorchs_threads_do_the_work_and_forked_children_do_without_them():
    subprocess.run([sys.executable, "-c", THREADS_AND_FORKS], check=True, timeout=300)
