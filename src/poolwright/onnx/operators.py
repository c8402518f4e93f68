"""ONNX's operators as calls of poolwright's functions."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto

from poolwright.core.arguments import choice, refusal
from poolwright.core.errors import ValidationError
from poolwright.core.quant import Quant
from poolwright.functional.patches import col2im, conv
from poolwright.functional.pooling import avg_pool, lp_pool, max_pool
from poolwright.functional.unpool import max_unpool

Attributes: TypeAlias = Mapping[str, Any]
# Takes a node's inputs, and gives its outputs.
Kernel: TypeAlias = Callable[..., tuple[Any, ...]]

_AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
_LAYOUTS = {rank + 2: "NC" + "ZYXDHW"[-rank:] for rank in range(1, 7)}


def kernel_for(node: NodeProto, attributes: Attributes, device: str | None = None) -> Kernel:
    """The attributes are read once, here. Those that are None count as absent."""
    given = {name: value for name, value in attributes.items() if value is not None}
    if node.op_type == "MaxPool" and any(node.output[1:]):
        return _max_with_indices(given, device)
    return OPERATORS[node.op_type](given, device)


def _pooling(function: Callable[..., Any], kernel: Any, **options: Any) -> Kernel:
    calls: dict[int, Callable[..., Any]] = {}

    def run(x: Any) -> tuple[Any, ...]:
        if (call := calls.get(x.ndim)) is None:
            call = calls[x.ndim] = partial(function, layout=_layout(x.shape), **options)
        return (call(x, kernel),)

    return run


def _max(given: Attributes, device: str | None) -> Kernel:
    return _pooling(max_pool, **_window(given), device=device)


def _max_with_indices(given: Attributes, device: str | None) -> Kernel:
    options: dict[str, Any] = _window(given) | {"return_indices": "tensor", "device": device}

    def run(x: Any) -> tuple[Any, ...]:
        values, indices = max_pool(x, layout=_layout(x.shape), **options)
        if not given.get("storage_order") or not x.size:
            return values, indices
        planes, *cells = np.unravel_index(indices.clip(0), (math.prod(x.shape[:2]), *x.shape[2:]))
        by_columns = np.ravel_multi_index(
            (planes, *cells[::-1]), (planes.max() + 1, *x.shape[:1:-1])
        )
        return values, np.where(indices < 0, -1, by_columns)

    return run


def _average(given: Attributes, device: str | None) -> Kernel:
    padded = bool(given.get("count_include_pad"))
    return _pooling(avg_pool, **_window(given), count_include_pad=padded, device=device)


def _lp(given: Attributes, device: str | None) -> Kernel:
    return _pooling(lp_pool, **_window(given), p=given.get("p", 2), device=device)


def _global_lp(given: Attributes, device: str | None) -> Kernel:
    return _pooling(lp_pool, "global", p=given.get("p", 2), device=device)


def _max_unpool(given: Attributes, device: str | None) -> Kernel:
    kernel = _kernel(given)
    strides, pads = _each(given, "strides", len(kernel)), _pads(given, len(kernel))

    def run(x: Any, indices: Any, output_shape: Any = None) -> tuple[Any, ...]:
        if x.ndim != len(kernel) + 2:
            raise refusal("X.shape", x.shape, f"it must be N, C and {len(kernel)} pooled axes")
        windows = zip(x.shape[2:], kernel, strides, pads, strict=True)
        usual = (*x.shape[:2], *[(n - 1) * s + k - sum(pad) for n, k, s, pad in windows])
        shape = usual if output_shape is None else output_shape.tolist()
        options: dict[str, Any] = {"index_kind": "tensor", "device": device}
        try:
            return (max_unpool(x, indices, shape, layout=_layout(x.shape), **options),)
        except ValidationError:  # ONNX lets an index name any plane; one thread then does them all
            return (max_unpool(x, indices, shape, **options),)

    return run


def _col2im(given: Attributes, device: str | None) -> Kernel:
    def run(columns: Any, image_shape: Any, block_shape: Any) -> tuple[Any, ...]:
        image, block = image_shape.tolist(), block_shape.tolist()
        if columns.ndim != 3 or min(block, default=0) < 1 or columns.shape[1] % math.prod(block):
            rule = f"it must be (N, C * taps, L), for blocks of shape {block}"
            raise refusal("input.shape", columns.shape, rule)
        shape = (len(columns), columns.shape[1] // math.prod(block), *image)
        summed = col2im(
            columns,
            shape,
            block,
            **_placing(given, len(block)),
            layout=_layout(shape),
            device=device,
        )
        narrow = summed.astype(columns.dtype, copy=False)
        if narrow.dtype.kind in "iu" and narrow is not summed and (narrow != summed).any():
            rule = "a sum passes its range; cast the input to a wider type"
            raise refusal("input.dtype", columns.dtype.name, rule)
        return (narrow,)

    return run


def _convolution(given: Attributes, device: str | None) -> Callable[..., Any]:
    def run(x: Any, weights: Any, bias: Any = None, **numbers: Any) -> Any:
        kernel = tuple(given.get("kernel_shape") or weights.shape[2:])
        if kernel != weights.shape[2:]:
            raise refusal("kernel_shape", kernel, f"the weights have shape {weights.shape}")
        options = _placing(given, len(kernel)) | _auto_pad(given) | numbers
        groups, layout = given.get("group", 1), _layout(x.shape)
        return conv(x, weights, bias, groups=groups, layout=layout, device=device, **options)

    return run


def _conv(given: Attributes, device: str | None) -> Kernel:
    convolve = _convolution(given, device)
    return lambda *arrays: (convolve(*arrays),)


def _conv_integer(given: Attributes, device: str | None) -> Kernel:
    convolve = _convolution(given, device)

    def run(x: Any, weights: Any, zero: Any = None, weight_zero: Any = None) -> tuple[Any, ...]:
        return (convolve(x, weights, quant=_quant(1, zero), weight_quant=_quant(1, weight_zero)),)

    return run


def _quantised_conv(given: Attributes, device: str | None) -> Kernel:
    convolve = partial(_convolution(given, device), rounding="onnxruntime")

    def run(*inputs: Any) -> tuple[Any, ...]:
        x, scale, zero, weights, weight_scale, weight_zero, out_scale, out_zero, *bias = inputs

        def as_type(codes: Any, dtype: Any) -> Any:
            """The same places in the range of the other 8-bit type."""
            return codes if codes.dtype == dtype else (codes.view("uint8") ^ 0x80).view(dtype)

        quants = {"quant": _quant(scale, zero), "weight_quant": _quant(weight_scale, weight_zero)}
        out_quant = _quant(out_scale, as_type(out_zero.ravel(), x.dtype))
        y = convolve(x, weights, *bias, **quants, out_quant=out_quant)
        return (as_type(y, out_zero.dtype),)

    return run


def _quantised_average(given: Attributes, device: str | None, is_global: bool = False) -> Kernel:
    options = {"kernel": "global"} if is_global else _window(given)
    options |= {"count_include_pad": bool(given.get("count_include_pad")), "device": device}

    def run(x: Any, scale: Any, zero: Any, out_scale: Any, out_zero: Any = None) -> tuple[Any, ...]:
        layout = _layout(x.shape)
        layout = f"N{layout[2:]}C" if given.get("channels_last") else layout
        quants = {"quant": _quant(scale, zero), "out_quant": _quant(out_scale, out_zero)}
        keywords: dict[str, Any] = options | quants
        return (avg_pool(x, layout=layout, rounding="onnxruntime", **keywords),)

    return run


def _quant(*arrays: Any) -> Quant:
    """From a scale and any zero point, each for all channels or for each."""
    numbers = [np.ravel(0 if array is None else array) for array in arrays]
    return Quant(*(each.item() if each.size == 1 else each for each in numbers))


OPERATORS: dict[str, Callable[[Attributes, str | None], Kernel]] = {
    "MaxPool": _max,
    "AveragePool": _average,
    "LpPool": _lp,
    "GlobalMaxPool": lambda _, device: _pooling(max_pool, "global", device=device),
    "GlobalAveragePool": lambda _, device: _pooling(avg_pool, "global", device=device),
    "GlobalLpPool": _global_lp,
    "MaxUnpool": _max_unpool,
    "Col2Im": _col2im,
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "QLinearConv": _quantised_conv,
    "QLinearAveragePool": _quantised_average,
    "QLinearGlobalAveragePool": partial(_quantised_average, is_global=True),
}
# Those that are not in ONNX's own domain.
DOMAINS = dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), "com.microsoft")


def _window(given: Attributes) -> dict[str, Any]:
    kernel = _kernel(given)
    options = {"kernel": kernel, **_placing(given, len(kernel))}
    return options | (_auto_pad(given) or {"ceil_mode": bool(given.get("ceil_mode"))})


def _auto_pad(given: Attributes) -> dict[str, Any]:
    named = _AUTO_PADS[choice("auto_pad", given.get("auto_pad") or "NOTSET", _AUTO_PADS)]
    return {"padding": named} if named else {}


def _placing(given: Attributes, rank: int) -> dict[str, Any]:
    stride, dilation = _each(given, "strides", rank), _each(given, "dilations", rank)
    return {"stride": stride, "dilation": dilation, "padding": _pads(given, rank)}


def _kernel(given: Attributes) -> tuple[int, ...]:
    if not given.get("kernel_shape"):
        raise ValidationError("the node has no kernel_shape; give one length for each pooled axis")
    return tuple(given["kernel_shape"])


def _pads(given: Attributes, rank: int) -> tuple[tuple[int, int], ...]:
    pads = _each(given, "pads", 2 * rank, default=0)
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def _each(given: Attributes, name: str, count: int, default: int = 1) -> tuple[int, ...]:
    values = tuple(given.get(name) or (default,) * count)
    if len(values) != count:
        raise refusal(name, values, f"it must have {count} entries")
    return values


def _layout(shape: Sequence[int]) -> str:
    if (layout := _LAYOUTS.get(len(shape))) is None:
        raise refusal("X.shape", shape, "it must be N, C and from 1 to 6 pooled axes")
    return layout
