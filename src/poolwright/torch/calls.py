"""Running a request: straight to its kernel where that is safe, else through the dispatcher."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from poolwright.arrays.tensors import is_bare, is_watched, wants_derivatives
from poolwright.arrays.torch_internals import (
    below_autograd,
    dual_level,
    is_jit_tracing,
    is_transformed,
    is_transforming,
    matcher,
    untransformed_apply,
)
from poolwright.autodiff.step import Composition, Linear, Recording, Refused, Request, Step
from poolwright.core.arguments import refusal, snapshot
from poolwright.core.errors import ValidationError
from poolwright.torch.encoding import decode, encode
from poolwright.torch.launch import Launch, Launcher, launcher
from poolwright.torch.namespace import Tensors, empty
from poolwright.torch.steps import build

_PLAIN = (Tensor, torch.nn.Parameter)
_is_compiling = torch.compiler.is_dynamo_compiling


def run(request: Request, *tensors: Tensor) -> Tensors:
    """The results of a request, with derivatives by the first tensor."""
    x = tensors[0]
    if _is_compiling():
        return _dispatch(request, tensors)
    if is_transforming():
        request = snapshot(request)
        return _record(_Transformed.apply, request, build(request, _checked(tensors)), tensors)
    if type(x) not in _PLAIN or type(tensors[-1]) not in _PLAIN or is_watched(x):
        return _dispatch(request, _checked(tensors))
    tracked = (x.requires_grad or dual_level() >= 0) and wants_derivatives(x)
    try:
        found = launcher(request, tensors, "differentiated" if tracked else None)
    except ValidationError:
        if not any(map(is_transformed, tensors)):
            raise
        return _dispatch(request, tensors)  # which unwraps what `torch.func.vjp` has saved
    return (differentiable(found, request, tensors) if tracked else found.launch)(*tensors)


def differentiable(found: Launcher, request: Request, tensors: Tensors) -> Launch:
    """`found.launch`, with derivatives, for tensors like these."""
    if found.differentiable is None:
        step, derivatives = found.step, found.step.derivatives
        if isinstance(derivatives, Recording):
            recording = Launcher(build(derivatives.request, tensors))
            recording.prepare(tensors)
            found.differentiable = lambda *given: _apply(recording, *given)[:1]
        elif isinstance(derivatives, Composition | Refused):
            request = snapshot(request)
            found.differentiable = lambda *given: _record(_apply, request, step, given)
        else:
            found.prepare(tensors)
            found.differentiable = partial(_apply, found)
    return found.differentiable


def _checked(tensors: Tensors) -> Tensors:
    for name, tensor in zip(("input", "indices"), tensors, strict=False):
        if not isinstance(tensor, Tensor | torch.fx.Proxy):
            raise refusal(
                name, tensor, "it must be a tensor; poolwright's own functions take arrays"
            )
    return tensors


def _record(apply: Callable[..., Any], request: Request, step: Step, tensors: Tensors) -> Tensors:
    """Runs a request through an autograd function, which finds the kernel by itself."""
    derivatives, x = step.derivatives, tensors[0]
    if isinstance(derivatives, Recording):
        request = derivatives.request
        return _record(apply, request, build(request, tensors), tensors)[:1]
    if isinstance(derivatives, Composition):
        bare = replace(step, derivatives=Refused("a detached input"))
        (value,) = apply(_Below(bare, request), x.detach(), *tensors[1:])
        if not x.is_floating_point():
            return (value,)
        wide = x.to(torch.promote_types(x.dtype, value.dtype))
        composed = derivatives.rule(run, wide, *tensors[1:])
        return (_Valued.apply(composed.to(value.dtype), value),)  # type: ignore[no-untyped-call]
    # Under `torch.func` it shows only later whether any are wanted.
    if isinstance(derivatives, Refused) and not is_transforming():
        raise derivatives.error()
    results: Tensors = apply(_Below(step, request), *tensors)
    return results


class _Valued(torch.autograd.Function):
    """The kernel's own `value`, with the derivatives of the `composed` one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(composed: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Any) -> Tensor:
        return tangent.clone()


class _Below:
    """Runs a request once its derivatives are taken care of."""

    transpose = None

    def __init__(self, step: Step, request: Request) -> None:
        self.step, self.request = step, request

    def launch(self, *tensors: Tensor) -> Tensors:
        numbers: list[Any] = []
        text = encode(self.request, numbers)
        return tuple(_dispatch_below_autograd(list(tensors), text, numbers))


def _save(ctx: Any, below: Launcher | _Below, inputs: Tensors, results: Tensors) -> None:
    ctx.below = below
    ctx.set_materialize_grads(False)
    if saved := below.step.derivatives.saved(inputs, results):
        ctx.save_for_backward(*saved)
        if dual_level() >= 0:
            ctx.save_for_forward(*saved)


def _backward(below: Launcher | _Below, *tensors: Tensor) -> Tensor:
    """A linear step keeps the launch of its transpose, for the next gradient of the same form."""
    derivatives = below.step.derivatives
    is_plain = not (_is_compiling() or torch.is_grad_enabled() or dual_level() >= 0)
    if type(derivatives) is not Linear or not is_plain:
        return cast(Tensor, derivatives.backward(run, *tensors))
    if (known := below.transpose) and known[0](*tensors) and all(map(Tensor.data_ptr, tensors)):
        return known[1](*tensors)[0]
    (result,) = run(derivatives.adjoint, *tensors)
    if type(below) is Launcher and all(map(is_bare, tensors)):
        below.transpose = matcher(*tensors), launcher(derivatives.adjoint, tensors).launch
    return result


class Poolwright(torch.autograd.Function):
    """Its name is what a profile and a `grad_fn` show."""

    @staticmethod
    def forward(ctx: Any, below: Launcher | _Below, *inputs: Tensor) -> Tensors:
        results = below.launch(*inputs)
        _save(ctx, below, inputs, results)
        return results

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: Any) -> Any:
        if gradient is not None:
            gradient = _backward(ctx.below, gradient, *ctx.saved_tensors)
        return None, gradient, None  # PyTorch drops a None too many

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor, *_indices: Any) -> Any:
        tangent = ctx.below.step.derivatives.tangent(run, tangent, *ctx.saved_tensors)
        return (tangent, None)[: len(ctx.below.step.results)]


_apply: Callable[..., Tensors] = untransformed_apply(Poolwright)


class _Transformed(torch.autograd.Function):
    """`Poolwright` in the form that `torch.func` needs, which is slower to call."""

    backward = staticmethod(Poolwright.backward)
    jvp = staticmethod(Poolwright.jvp)

    @staticmethod
    def forward(below: _Below, *inputs: Tensor) -> Tensors:
        return below.launch(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        _save(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], below: _Below, *inputs: Tensor) -> Any:
        size, forms = info.batch_size, below.step.results
        if not size:
            return tuple(inputs[0].new_empty((0, *f.shape), dtype=f.dtype) for f in forms), 0
        batches = [
            tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(inputs, axes[1:], strict=True)
        ]
        if below.step.stacks and len({batch.shape[1] for batch in batches}) == 1:
            results = run(below.request, *[batch.flatten(0, 1) for batch in batches])
            return tuple(y.view(size, len(y) // size, *y.shape[1:]) for y in results), 0
        each = [run(below.request, *row) for row in zip(*batches, strict=True)]
        return tuple(map(torch.stack, zip(*each, strict=True))), 0


def _dispatch(request: Request, tensors: Tensors) -> Tensors:
    numbers: list[Any] = []
    text = encode(request, numbers)
    if (
        not _is_compiling()
        and is_jit_tracing()
        and any(isinstance(number, Tensor) for number in numbers)
    ):
        sizes = [n if isinstance(n, Tensor) else torch.full((), n) for n in numbers]
        results = torch.ops.poolwright.run_sized.default(list(tensors), text, sizes)
    else:
        results = torch.ops.poolwright.run.default(list(tensors), text, numbers)
    return cast(Tensors, results)  # under torch.fx, a proxy that can only be indexed


def _dispatch_below_autograd(tensors: list[Tensor], text: str, numbers: list[int]) -> Any:
    if below_autograd is None:
        return torch.ops.poolwright.run_bare.default(tensors, text, numbers)
    with below_autograd():
        return torch.ops.poolwright.run.default(tensors, text, numbers)


def _run_kernel(tensors: list[Tensor], text: str, numbers: list[int]) -> list[Tensor]:
    return list(launcher((text, numbers), tensors, "encoded").launch(*tensors))


def _run_fake(tensors: list[Tensor], text: str, numbers: list[int]) -> list[Tensor]:
    return [empty(form, tensors[0]) for form in build(decode(text, numbers), tensors).results]


def _run_recorded(tensors: list[Tensor], text: str, numbers: list[int]) -> Any:
    if not wants_derivatives(tensors[0]):
        return _dispatch_below_autograd(tensors, text, numbers)
    request = decode(text, numbers)
    return list(_record(Poolwright.apply, request, build(request, tensors), tuple(tensors)))


def _run_sized(tensors: list[Tensor], text: str, sizes: list[Tensor]) -> Any:
    """To `torch.jit.trace` a size is a tensor, and only as one does it follow the input."""
    return torch.ops.poolwright.run.default(tensors, text, list(map(operator.index, sizes)))


_library: Any = torch.library.Library("poolwright", "DEF")  # type: ignore[no-untyped-call]
for _name in ("run", "run_bare"):
    _library.define(
        f"{_name}(Tensor[] tensors, str request, SymInt[] numbers) -> Tensor[]",
        tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag),
    )
    _library.impl(_name, _run_kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"poolwright::{_name}", _run_fake, lib=_library)
_library.impl("run", _run_recorded, "Autograd")
_library.define("run_sized(Tensor[] tensors, str request, Tensor[] sizes) -> Tensor[]")
_library.impl("run_sized", _run_sized, "CompositeImplicitAutograd")
