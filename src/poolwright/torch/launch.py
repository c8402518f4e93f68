"""From a request and real tensors to a kernel that is ready to run."""

import marshal
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from poolwright.arrays import cuda_tensors
from poolwright.arrays.tensors import TorchAdapter, form_of, host_allocator
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import as_dtype
from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.strides import dense_strides, same_strides
from poolwright.devices import cuda
from poolwright.functional.apply import remember, typed_key
from poolwright.ops.plan import Plan
from poolwright.torch.step import Request, Step, Tensors
from poolwright.torch.steps import build

Launch: TypeAlias = Callable[..., Tensors]

_CODES = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
_ADAPTER = TorchAdapter()


class Launcher(NamedTuple):
    """`launch(*tensors)` gives new results, and knows nothing of derivatives."""

    step: Step
    launch: Launch


_launchers: dict[Hashable, Launcher] = {}


def launcher(request: Request, tensors: Sequence[Tensor]) -> Launcher:
    key: list[Any]
    try:
        key = [marshal.dumps(request, 2)]  # quicker than `typed_key`, but for built-in types only
    except ValueError:
        key = [typed_key(request) or object()]
    try:
        for x in tensors:
            storage = x.untyped_storage().nbytes()
            key += x.shape, x.stride(), x.dtype, x.device, x.is_neg(), storage
    except (AttributeError, RuntimeError) as error:
        raise ValidationError(
            "an input is sparse, nested or batched by the old vmap, or is no tensor; "
            "pass a dense tensor, and use torch.func for batches of gradients"
        ) from error
    found = _launchers.get(known := tuple(key))
    if found is None:
        step = build(request, tensors)
        found = Launcher(step, _lazily(step))
        remember(_launchers, known, found)
    return found


def _lazily(step: Step) -> Launch:
    """Compiles at the first call, which never comes if the step's `recording` is run instead."""
    launch: Launch | None = None

    def run(*tensors: Tensor) -> Tensors:
        nonlocal launch
        if launch is None:
            launch = _quantised(step) if tensors[0].is_quantized else _prepare(step, tensors)
        return launch(*tensors)

    return run


def _prepare(step: Step, tensors: Tensors, quant: Quant | None = None) -> Launch:
    x = tensors[0]
    for other in tensors[1:]:
        if other.device != x.device:
            raise refusal("indices.device", other.device, f"it must be the input's, {x.device}")
    if x.is_meta:
        return lambda like, *_: tuple([form.empty(like) for form in step.results])
    if not all(_is_usable(tensor, step.order) for tensor in tensors):
        launch = _prepare(step, _usable(tensors, step.order), quant)
        return lambda *given: launch(*_usable(given, step.order))

    names = ("input", "indices", "result")
    views = [_ADAPTER.view(t.detach(), name) for t, name in zip(tensors, names, strict=False)]
    specs = [TensorSpec(v.shape, v.dtype, strides=v.strides) for v in views]
    specs[0] = TensorSpec(x.shape, views[0].dtype, step.layout, quant, views[0].strides)
    outputs = [dense_spec(f.shape, as_dtype(f.dtype), order=f.order) for f in step.results]
    plan = step.operator().configure(specs, outputs, device=views[0].device)
    if x.is_cpu and plan.executable is not None:
        return _on_host(plan, len(tensors))
    if isinstance(plan.executable, cuda.Executable):
        return cuda_tensors.launcher(plan.executable, list(map(form_of, outputs)), x)

    def through_plan(*given: Tensor) -> Tensors:
        results = plan.run(*[tensor.detach() for tensor in given])
        return results if isinstance(results, tuple) else (results,)

    return through_plan


def _on_host(plan: Plan, inputs: int) -> Launch:
    launch = plan.executable.launch_raw  # type: ignore[union-attr]
    allocators = list(map(host_allocator, plan.task.outputs))
    allocate, threads, address = allocators[0], torch.get_num_threads, Tensor.data_ptr

    def one_to_one(x: Tensor) -> Tensors:
        result = allocate()
        launch(threads(), x.data_ptr(), result.data_ptr())
        return (result,)

    def many_to_many(*tensors: Tensor) -> Tensors:
        results = tuple([allocate() for allocate in allocators])
        launch(threads(), *map(address, tensors + results))
        return results

    return one_to_one if inputs == len(allocators) == 1 else many_to_many


def _is_usable(tensor: Tensor, order: Sequence[int] | None) -> bool:
    if order is None or tensor.is_neg():
        return not tensor.is_neg()
    return same_strides(tensor.shape, tensor.stride(), dense_strides(tensor.shape, 1, order))


def _usable(tensors: Tensors, order: Sequence[int] | None) -> Tensors:
    """The tensors, or copies where a kernel cannot read them."""

    def copied(x: Tensor) -> Tensor:
        return x.new_empty_strided(x.shape, dense_strides(x.shape, 1, order)).copy_(x)

    return tuple([x if _is_usable(x, order) else copied(x.detach()) for x in tensors])


def _quantised(step: Step) -> Launch:
    """The result has the input's scale and zero point, so a kernel needs only the zero point."""
    first, *others = step.results
    code = _CODES.get(first.dtype)
    if code is None:
        raise refusal("input.dtype", first.dtype, "it must be quint8, qint8 or qint32")
    on_codes = replace(step, results=(first._replace(dtype=code), *others))
    launches: dict[int, Launch] = {}
    strides = first.strides

    def run(x: Tensor, *rest: Tensor) -> Tensors:
        if x.qscheme() != torch.per_tensor_affine:
            raise refusal("input.qscheme()", x.qscheme(), "it must be torch.per_tensor_affine")
        zero_point = x.q_zero_point()
        if (launch := launches.get(zero_point)) is None:
            quant = Quant(1.0, zero_point) if zero_point and step.needs_zero_point else None
            launch = launches[zero_point] = _prepare(on_codes, (_codes(x), *rest), quant)
        # The usual launch takes nothing but the address.
        codes, *indices = launch(x if x.is_cpu and x.numel() else _codes(x), *rest)
        result = torch._empty_affine_quantized(
            (0,), scale=x.q_scale(), zero_point=zero_point, dtype=x.dtype, device=x.device
        )
        return result.set_(codes.untyped_storage(), 0, first.shape, strides), *indices

    return run


def _codes(x: Tensor) -> Tensor:
    """`x.int_repr()` without the copy."""
    codes = torch.empty(0, dtype=_CODES[x.dtype], device=x.device)
    return codes.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())
