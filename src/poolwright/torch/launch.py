"""From a request and real tensors to a kernel that is ready to run."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from poolwright.arrays import cuda_tensors
from poolwright.arrays.tensors import TorchAdapter, form_of, host_allocator, signature
from poolwright.arrays.torch_internals import empty_quantised, is_zero_tensor
from poolwright.autodiff.step import Form, Request, Step
from poolwright.core.arguments import refusal, snapshot
from poolwright.core.dtypes import as_dtype
from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.strides import dense_strides, memory_order, same_strides
from poolwright.ops.checked import FLAG, Checked
from poolwright.ops.plan import Plan
from poolwright.ops.pool import Pool
from poolwright.runtime.calls import calls
from poolwright.torch.encoding import decode
from poolwright.torch.namespace import Tensors, empty
from poolwright.torch.steps import build

Launch: TypeAlias = Callable[..., Tensors]

_CODES = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
_CHANNELS_LAST = {(0, 2, 3, 1): torch.channels_last, (0, 2, 3, 4, 1): torch.channels_last_3d}
_LEAST_TURNED = 32  # channels, and cells in each
_NOT_DENSE = (
    "an input is sparse, nested, MKL-DNN or batched by the old vmap, or is no tensor; "
    "pass a dense tensor, and use torch.func for batches of gradients"
)


class Launcher:
    """`launch(*tensors)` gives new results for tensors of one signature, with no derivatives."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.launch: Launch = self._first_launch
        self.differentiable: Launch | None = None  # the same with them, once they were wanted
        # What the latest backward pass was given, as a test, and the launch that it took.
        self.transpose: tuple[Callable[..., bool], Launch] | None = None

    def prepare(self, tensors: Tensors) -> Launch:
        """Compiles the kernel, and gives `launch`."""
        if self.launch == self._first_launch:
            launch = (_quantised if tensors[0].is_quantized else _prepare)(self.step, tensors)
            self.launch = TorchAdapter().labelled(self.step.operator(), launch)
        return self.launch

    def _first_launch(self, *tensors: Tensor) -> Tensors:
        return self.prepare(tensors)(*tensors)


def launcher(request: Request, tensors: Sequence[Tensor], use: str | None = None) -> Launcher:
    """`use` is "encoded" for what `encode` gave, or "differentiated", which can change a format."""
    try:
        forms = signature(tensors[0]) if len(tensors) == 1 else tuple(map(signature, tensors))
    except (AttributeError, RuntimeError) as error:
        raise ValidationError(_NOT_DENSE) from error
    found: Launcher | None = calls.find(forms, request, use)
    if found is None:
        # The step outlives the call, and the caller may change a list in the meantime.
        own = decode(*request) if use == "encoded" else snapshot(request)
        calls.keep(found := Launcher(build(own, tensors)), forms, request, use)
    return found


def _prepare(step: Step, tensors: Tensors) -> Launch:
    x = tensors[0]
    for other in tensors[1:]:
        if other.device != x.device:
            raise refusal("indices.device", other.device, f"it must be the input's, {x.device}")

    def allocate_only(like: Tensor, *_: Tensor) -> Tensors:
        return tuple([empty(form, like) for form in step.results])

    if x.is_meta:
        return allocate_only
    shape, _, order = step.results[0]
    # As the operator will see it: an axis of one cell has no place of its own in the order.
    wanted = memory_order(shape, dense_strides(shape, 1, order)) if step.dense else None
    if not all(_is_usable(tensor, wanted) for tensor in tensors):
        launch = _prepare(step, _usable(tensors, wanted))
        return lambda *given: launch(*_usable(given, wanted))
    if len(tensors) == 1 and _is_better_turned_after(step, x):
        return _turned_after(step, x)
    plan = _plan(step, tensors)
    if plan.executable is None:  # the results are empty
        return allocate_only
    return _on_host(plan) if x.is_cpu else _on_cuda(plan, x)


def _is_better_turned_after(step: Step, x: Tensor) -> bool:
    """Whether channels-last cells are pooled into a contiguous result, which no vector suits."""
    (shape, _, order), *others = step.results
    if others or not x.is_cpu or not isinstance(step.operator(), Pool) or not step.layout:
        return False
    if not re.fullmatch("N?C[DHW]{1,3}", step.layout) or list(order) != sorted(order):
        return False
    axis = step.layout.index("C")
    is_roomy = min(shape[axis], math.prod(shape[axis + 1 :])) >= _LEAST_TURNED
    return x.stride(axis) == 1 and is_roomy


def _turned_after(step: Step, x: Tensor) -> Launch:
    """Pools into channels-last, and then transposes, as the patches of single cells do."""
    (form,), axis = step.results, str(step.layout).index("C")
    last = form._replace(order=(*range(axis), *range(axis + 1, x.ndim), axis))
    pool = _prepare(replace(step, results=(last,)), (x,))
    like, single = (empty(last, x),), [1] * (x.ndim - axis - 1)
    turn = _prepare(build(("unfold", single, 1, 0, 1), like), like)
    return lambda x: (turn(*pool(x))[0].resize_(form.shape),)


def _plan(step: Step, tensors: Tensors, quant: Quant | None = None) -> Plan:
    named = zip(tensors, ("input", "indices", "result"), strict=False)
    first, *rest = [TorchAdapter().view(tensor.detach(), name) for tensor, name in named]
    specs = [TensorSpec(first.shape, first.dtype, step.layout, quant, first.strides)]
    specs += [TensorSpec(view.shape, view.dtype, strides=view.strides) for view in rest]
    outputs = [dense_spec(f.shape, as_dtype(f.dtype), order=f.order) for f in step.results]
    return step.operator().configure(specs, outputs, device=first.device)


def _on_host(plan: Plan) -> Launch:
    """A negative count of threads asks for PyTorch's own."""
    launch = plan.executable.launch_raw  # type: ignore[union-attr]
    allocate, *others = map(host_allocator, plan.task.outputs)
    threads, address = torch.get_num_threads, Tensor.data_ptr

    def one_to_one(x: Tensor) -> Tensors:
        result = allocate()
        launch(-threads(), x.data_ptr(), result.data_ptr())
        return (result,)

    def many_to_one(*tensors: Tensor) -> Tensors:
        result = allocate()
        launch(-threads(), *map(address, tensors), result.data_ptr())
        return (result,)

    def one_to_two(x: Tensor) -> Tensors:
        result, indices = allocate(), others[0]()
        launch(-threads(), x.data_ptr(), result.data_ptr(), indices.data_ptr())
        return result, indices

    return one_to_two if others else one_to_one if len(plan.task.inputs) == 1 else many_to_one


def _on_cuda(plan: Plan, like: Tensor) -> Launch:
    executable: Any = plan.executable
    forms = list(map(form_of, plan.task.outputs))
    if not isinstance(executable, Checked):
        return cuda_tensors.launcher(executable, forms, like)
    launch = cuda_tensors.launcher(executable.executable, [*forms, form_of(FLAG)], like)  # type: ignore[arg-type]

    def checked(*tensors: Tensor) -> Tensors:
        *results, flag = launch(*tensors)
        if not torch.cuda.is_current_stream_capturing():  # a graph cannot wait for the flag
            executable.require_clear(flag.item())
        return tuple(results)

    return checked


def _is_usable(tensor: Tensor, order: Sequence[int] | None) -> bool:
    if tensor.is_neg() or is_zero_tensor(tensor):
        return False
    if order is None:
        return True
    return same_strides(tensor.shape, tensor.stride(), dense_strides(tensor.shape, 1, order))


def _usable(tensors: Tensors, order: Sequence[int] | None) -> Tensors:
    """The tensors, or copies where a kernel cannot read them."""

    def copied(x: Tensor) -> Tensor:
        return x.new_empty_strided(x.shape, dense_strides(x.shape, 1, order)).copy_(x)

    return tuple([x if _is_usable(x, order) else copied(x.detach()) for x in tensors])


def _quantised(step: Step, tensors: Tensors) -> Launch:
    """The result has the input's scale and zero point, so a kernel needs only the zero point."""
    first, *others = step.results
    if first.dtype not in _CODES or len(tensors) > 1:
        rule = "only pooling and unfold take quantised tensors: quint8, qint8 or qint32"
        raise refusal("input.dtype", first.dtype, rule)
    on_codes = replace(step, results=(first._replace(dtype=_CODES[first.dtype]), *others))
    allocate = _quantised_allocator(first, tensors[0].device)
    is_direct = tensors[0].is_cpu and tensors[0].numel() and not others
    plans: dict[int, Plan] = {}

    def run(x: Tensor) -> Tensors:
        if x.qscheme() != torch.per_tensor_affine:
            raise refusal("input.qscheme()", x.qscheme(), "it must be torch.per_tensor_affine")
        zero_point = x.q_zero_point()
        plan: Any = plans.get(zero_point)
        if plan is None:
            quant = Quant(1.0, zero_point) if zero_point and step.needs_zero_point else None
            plan = plans[zero_point] = _plan(on_codes, (_codes(x),), quant)
        result = allocate(scale=x.q_scale(), zero_point=zero_point)
        if is_direct:
            plan.executable.launch_raw(-torch.get_num_threads(), x.data_ptr(), result.data_ptr())
            return (result,)
        indices = [empty(form, _codes(x)) for form in others]
        plan.run(_codes(x), out=(_codes(result), *indices))
        return result, *indices

    return run


def _quantised_allocator(form: Form, device: torch.device) -> Callable[..., Tensor]:
    """It takes `scale=` and `zero_point=`."""
    allocate = functools.partial(empty_quantised, dtype=form.dtype, device=device)
    order = tuple(form.order)
    if order in _CHANNELS_LAST or order == tuple(sorted(order)):
        return functools.partial(allocate, form.shape, memory_format=_CHANNELS_LAST.get(order))
    stored, strides = [form.shape[axis] for axis in order], dense_strides(form.shape, 1, order)
    return lambda **scaling: allocate(stored, **scaling).as_strided(form.shape, strides)


def _codes(x: Tensor) -> Tensor:
    """`x.int_repr()` without the copy."""
    codes = torch.empty(0, dtype=_CODES[x.dtype], device=x.device)
    return codes.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())
