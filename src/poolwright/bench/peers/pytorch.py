"""PyTorch, with channels-last and quantised tensors where they apply."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from poolwright.bench.cases import Array, Case
from poolwright.bench.measure import Run
from poolwright.bench.peers import dense_input, transposing


@transposing
def runs(case: Case, threads: int) -> Iterator[Run]:
    return in_layout(case, threads, relayout=False)


def in_layout(case: Case, threads: int, relayout: bool) -> Iterator[Run]:
    """With `relayout`, PyTorch gets the tensor in the other layout, converted free of charge."""
    function = _function(case)
    if function is None:
        return
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x, copying = dense_input(case)
    tensor = torch.from_numpy(x.view(np.int16) if case.dtype == "bfloat16" else x)
    tensor = tensor.view(getattr(torch, case.dtype))
    tensor = tensor.movedim(-1, 1) if case.channels_last else tensor
    if relayout:
        last = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        tensor = tensor.contiguous() if case.channels_last else last
    result = partial(_result, case)
    if case.dtype in ("uint8", "int8") and case.op in ("max", "avg", "adaptive_avg"):
        with warnings.catch_warnings(action="ignore"):  # quantised tensors are deprecated
            codes = torch._make_per_tensor_quantized_tensor(tensor, 1.0, 0)
        if case.op != "avg" or len(case.windows) > 1:
            yield Run(copying(partial(function, codes)), result, "quantised")
    if not case.is_integer or _takes_integers(case, tensor):
        yield Run(copying(partial(function, tensor)), result)
    if case.is_global and case.op in ("avg", "max") and not case.is_integer:
        reduce = torch.mean if case.op == "avg" else torch.amax
        axes = tuple(range(2, tensor.ndim))
        yield Run(copying(partial(reduce, tensor, axes, True)), result, "reduction")


def _takes_integers(case: Case, tensor: torch.Tensor) -> bool:
    """Only maxima do, and channels last only where the type can number a plane's cells."""
    numbered = tensor.is_contiguous() or tensor[0, 0].numel() <= np.iinfo(case.dtype).max
    return numbered and (case.op == "max_indices" or (case.op == "max" and len(case.windows) > 1))


def _function(case: Case) -> Callable[..., Any] | None:
    rank = len(case.windows)
    if case.dtype in ("bool", "uint16", "uint32", "uint64"):
        return None
    if case.op.startswith("adaptive"):
        return partial(getattr(functional, f"{case.op}_pool{rank}d"), output_size=case.kernel)
    window = {"kernel_size": case.kernel, "stride": case.stride or case.kernel}
    padded = {**window, "padding": case.padding}
    if case.op == "im2col":
        fits = rank == 2 and not case.channels_last
        return partial(functional.unfold, **padded, dilation=case.dilation) if fits else None  # type: ignore[arg-type]
    if case.op in ("max", "max_indices"):
        name, options = "max", {**padded, "dilation": case.dilation}
        options["return_indices"] = case.op == "max_indices"
    elif case.op == "avg" and case.dilation == 1:
        name, options = "avg", {**padded, "count_include_pad": case.count_include_pad}
    elif case.op == "l2" and case.dilation == 1 and not case.padding and not case.ceil_mode:
        name, options = "lp", {**window, "norm_type": 2}
    else:
        return None
    return partial(getattr(functional, f"{name}_pool{rank}d"), **options, ceil_mode=case.ceil_mode)


def _result(case: Case, returned: Any) -> Array | tuple[Any, ...]:
    if isinstance(returned, tuple):
        return tuple(_result(case, part) for part in returned)
    tensor = returned.int_repr() if returned.is_quantized else returned
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if case.op == "im2col":
        return array
    return (np.moveaxis(array, 1, -1) if case.channels_last else array).reshape(case.pooled_shape)
