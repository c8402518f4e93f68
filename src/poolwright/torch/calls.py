"""Running a request: straight to its kernel where that is safe, else through the dispatcher."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from poolwright.arrays.tensors import wants_derivatives
from poolwright.core.arguments import as_integer, refusal
from poolwright.functional.apply import MOST_CACHED
from poolwright.torch.launch import Launcher, launcher
from poolwright.torch.step import Request, Step, Tensors
from poolwright.torch.steps import build

_PLAIN = (Tensor, torch.nn.Parameter)
_is_compiling = torch.compiler.is_dynamo_compiling
_is_transforming = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing


def run(request: Request, *tensors: Tensor) -> Tensors:
    """The results of a request, with derivatives by the first tensor."""
    x = tensors[0]
    if _is_compiling():
        return _dispatch(request, tensors)
    if _is_transforming():
        return _record(_Transformed.apply, request, build(request, _checked(tensors)), tensors)
    plain = type(x) in _PLAIN and type(tensors[-1]) in _PLAIN
    if not plain or _dispatch_modes() or _is_tracing():
        return _dispatch(request, _checked(tensors))
    found = launcher(request, tensors)
    if not (x.requires_grad or forward_ad._current_level >= 0) or not wants_derivatives(x):
        return found.launch(*tensors)
    if found.step.recording is None:
        return _apply(found, *tensors)
    if found.recording is None:
        found.recording = Launcher(build(found.step.recording, tensors), tensors)
    return _apply(found.recording, *tensors)[:1]


def _checked(tensors: Tensors) -> Tensors:
    for name, tensor in zip(("input", "indices"), tensors, strict=False):
        if not isinstance(tensor, Tensor | torch.fx.Proxy):
            raise refusal(
                name, tensor, "it must be a tensor; poolwright's own functions take arrays"
            )
    return tensors


def _record(apply: Callable[..., Any], request: Request, step: Step, tensors: Tensors) -> Tensors:
    """Runs a request through an autograd function, which finds the kernel by itself."""
    wanted = len(step.results)
    if step.recording is not None:
        request, step = step.recording, build(step.recording, tensors)
    results: Tensors = apply(_Below(step, request), *tensors)
    return results[:wanted]


class _Below:
    """Runs a request once its derivatives are taken care of."""

    def __init__(self, step: Step, request: Request) -> None:
        self.step, self.request = step, request

    def launch(self, *tensors: Tensor) -> Tensors:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(_dispatch(self.request, tensors))


def _save(ctx: Any, step: Step, inputs: Tensors, results: Tensors) -> None:
    if step.derivatives is None:
        return
    ctx.step = step
    ctx.set_materialize_grads(False)
    if saved := step.derivatives.saved(inputs, results):
        ctx.save_for_backward(*saved)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*saved)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, below: Launcher | _Below, *inputs: Tensor) -> Tensors:
        results = below.launch(*inputs)
        _save(ctx, below.step, inputs, results)
        return results

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: Any) -> Any:
        if gradient is not None:
            gradient = ctx.step.derivatives.backward(run, gradient, *ctx.saved_tensors)
        return (None, gradient, None)[: len(ctx.needs_input_grad)]

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *_indices: Any) -> Any:
        tangent = ctx.step.derivatives.tangent(run, tangent, *ctx.saved_tensors)
        return (tangent, None)[: len(ctx.step.results)]


# `Function.apply` spends microseconds on finding that no transform is active.
_apply: Callable[..., Tensors] = super(torch.autograd.Function, _Recorded).apply


class _Transformed(torch.autograd.Function):
    """`_Recorded` in the form that `torch.func` needs, which is slower to call."""

    backward = staticmethod(_Recorded.backward)
    jvp = staticmethod(_Recorded.jvp)

    @staticmethod
    def forward(below: _Below, *inputs: Tensor) -> Tensors:
        return below.launch(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        _save(ctx, inputs[0].step, inputs[1:], output)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], below: _Below, *inputs: Tensor) -> Any:
        size, forms = info.batch_size, below.step.results
        if not size:
            return tuple(inputs[0].new_empty((0, *f.shape), dtype=f.dtype) for f in forms), 0
        batches = [
            tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(inputs, axes[1:], strict=True)
        ]
        if below.step.stacks:
            results = run(below.request, *[batch.flatten(0, 1) for batch in batches])
            return tuple(y.view(size, len(y) // size, *y.shape[1:]) for y in results), 0
        each = [run(below.request, *row) for row in zip(*batches, strict=True)]
        return tuple(map(torch.stack, zip(*each, strict=True))), 0


def _dispatch(request: Request, tensors: Tensors) -> Tensors:
    numbers: list[int] = []
    text = _encode(request, numbers)
    results: Tensors = torch.ops.poolwright.run.default(list(tensors), text, numbers)
    return results


def _encode(value: Any, numbers: list[int]) -> str:
    """JSON, with each integer moved to `numbers`, where a compiler may keep it symbolic."""
    if isinstance(value, tuple | list | range):
        return "[" + ",".join([_encode(entry, numbers) for entry in value]) + "]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN")
    if isinstance(value, str) and value.isidentifier():
        return f'"{value}"'
    number = value if isinstance(value, int | torch.SymInt | torch.fx.Proxy) else as_integer(value)
    if number is None:
        raise refusal("an argument", value, "it must be a number, a name, or a sequence of those")
    numbers.append(number)  # type: ignore[arg-type]
    return "0"


def _decode(text: str, numbers: Sequence[int]) -> Request:
    following = iter(numbers)
    request: Request = json.loads(text, parse_int=lambda _: next(following))
    return request


_decode_known = functools.lru_cache(MOST_CACHED)(_decode)


def _run_kernel(tensors: list[Tensor], text: str, numbers: list[int]) -> list[Tensor]:
    return list(launcher(_decode_known(text, tuple(numbers)), tensors).launch(*tensors))


def _run_fake(tensors: list[Tensor], text: str, numbers: list[int]) -> list[Tensor]:
    return [form.empty(tensors[0]) for form in build(_decode(text, numbers), tensors).results]


def _run_recorded(tensors: list[Tensor], text: str, numbers: list[int]) -> list[Tensor]:
    if not wants_derivatives(tensors[0]):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.poolwright.run.default(tensors, text, numbers)  # type: ignore[no-any-return]
    request = _decode(text, numbers)
    return list(_record(_Recorded.apply, request, build(request, tensors), tuple(tensors)))


_library: Any = torch.library.Library("poolwright", "DEF")  # type: ignore[no-untyped-call]
_library.define(
    "run(Tensor[] tensors, str request, SymInt[] numbers) -> Tensor[]",
    tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag),
)
_library.impl("run", _run_kernel, "CompositeExplicitAutograd")
_library.impl("run", _run_recorded, "Autograd")
torch.library.register_fake("poolwright::run", _run_fake, lib=_library)
