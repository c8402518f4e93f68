"""poolwright's own functions as requests, for an array that its framework must keep track of."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from poolwright.autodiff.borders import padded
from poolwright.autodiff.namespace import (
    Array,
    dtype_name,
    is_floating,
    namespace_of,
    widened,
)
from poolwright.autodiff.stencils import STENCILS, as_names, leaves_alone
from poolwright.autodiff.step import Arrays, Options, Runner
from poolwright.core.arguments import choice
from poolwright.core.dtypes import as_dtype, native
from poolwright.core.errors import ValidationError
from poolwright.core.layout import checked_layout, lettered, pooled_axes
from poolwright.core.spec import TensorSpec, checked_shape
from poolwright.core.window import AxisWindow
from poolwright.ops.indices import checked_kind
from poolwright.ops.operator import Operator
from poolwright.ops.patches.col2im import Col2Im
from poolwright.ops.patches.geometry import Patches
from poolwright.ops.patches.im2col import Im2Col
from poolwright.ops.placing import host_array, spelt_out
from poolwright.ops.pool import Pool
from poolwright.ops.unpool import Unpool

_PLAIN_PATCHES = ("stride", "padding", "dilation", "ceil_mode", "patches", "axes")
_SHAPING = {"axes", "pad_mode", "pad_value", "cell_weights", *STENCILS}


class NoRequest(Exception):
    """Names the part of a call that has no request, and so no derivatives."""


def through_requests(
    run: Runner, operator: Operator, arrays: Sequence[Any], layout: str | None, quant: Any
) -> Any:
    """The results of a public function."""
    if quant is not None:
        raise NoRequest("quant=")
    if (function := _FUNCTIONS.get(type(operator))) is None:
        raise NoRequest(type(operator).__name__.lower())
    layout = None if layout is None else checked_layout(layout, arrays[0].ndim)
    return function(run, operator, *arrays, layout)


def _pool(run: Runner, operator: Pool, x: Array, layout: str | None) -> Any:
    options = changed_keywords(operator)
    for name in sorted({"out_quant", "activation"} & options.keys()):
        raise NoRequest(f"{name}=")
    for name in {"dtype", "index_dtype"} & options.keys():
        options[name] = as_dtype(options[name], name).name
    kind = checked_kind(operator.return_indices, adaptive=False)
    if options.keys() & _SHAPING:
        return _pool_shaped(run, operator, options, x, layout, kind)
    if kind in (None, "spatial"):
        return (
            tuple(_pooled(run, options, layout, x)) if kind else _pooled(run, options, layout, x)[0]
        )
    values = _pooled(run, options | {"return_indices": False}, layout, x)[0]
    return values, _pooled(run, options, layout, namespace_of(x).detach(x))[1]


def _pooled(
    run: Runner, options: dict[str, Any], layout: str | None, x: Array, *areas: Array
) -> Arrays:
    return run(("pool", tuple(options.items()), layout, _order(x)), x, *areas)


def _pool_shaped(
    run: Runner,
    operator: Pool,
    options: dict[str, Any],
    x: Array,
    layout: str | None,
    kind: str | None,
) -> Any:
    """Derivatives know footprints and weights. Axes become a layout, and a pad mode a copy."""
    areas, checked = cell_weights_of(options.pop("cell_weights", None), x), copy.copy(operator)
    vars(checked)["cell_weights"] = _spec(areas[0]) if areas else None
    call = checked.resolve(_spec(x, layout))
    axes = pooled_axes(call.layout, x.ndim)
    # An axis that is carried keeps its place in a sharded batch, and makes for shorter indices.
    busy = [a for a in axes if call.weights or not leaves_alone(call.windows[a])] or axes
    plain = layout if operator.axes is None else lettered([a in busy for a in range(x.ndim)])
    options = {key: value for key, value in options.items() if key not in _SHAPING}
    if "count_include_pad" in options and not call.reduction.count_include_pad:
        del options["count_include_pad"]
    if isinstance(operator.padding, str):
        options.pop("ceil_mode", None)

    def spelt(windows: Sequence[AxisWindow], axes: Sequence[int]) -> dict[str, Any]:
        if "stride" not in operator.operation[1]:
            return options | {"kernel": [windows[axis].count for axis in axes]}
        return _named(options | spelt_out(windows, call.weights, axes))

    unpadded = spelt([w.padded for w in call.windows], pooled_axes(plain, x.ndim))
    unpadded.pop("return_indices", None)
    cells = padded(x, call.windows, call.reduction.pad_value)
    values = _pooled(run, unpadded, plain, cells, *[padded(a, call.windows, None) for a in areas])[
        0
    ]
    if kind is None:
        return values
    indexed = spelt(call.windows, axes) | ({} if operator.axes is None else {"axes": axes})
    if any(w.mode for w in call.windows):
        indexed["pad_value"] = call.reduction.pad_value
    return values, _pooled(run, indexed, layout, namespace_of(x).detach(x))[1]


def cell_weights_of(cell_weights: Any, x: Array) -> Arrays:
    if cell_weights is None:
        return ()
    if (xp := namespace_of(x)) is not namespace_of(cell_weights):
        cells = host_array("cell_weights", cell_weights)
        dtype = native(as_dtype(cells.dtype, "cell_weights.dtype"))
        cell_weights = np.array(cells, dtype, order="C")
    elif xp.wants_derivatives(cell_weights):
        raise ValidationError("cell_weights requires gradients, and gets none; detach it")
    return (xp.asarray(cell_weights, x)[(None,) * (x.ndim - cell_weights.ndim)],)


def _spec(x: Array, layout: str | None = None) -> TensorSpec:
    return TensorSpec(tuple(map(int, x.shape)), as_dtype(x.dtype, "input.dtype"), layout)


def _named(options: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None}
    return given | {key: as_names(given[key]) for key in STENCILS if key in given}


def _unpool(
    run: Runner, operator: Unpool, values: Array, indices: Any, layout: str | None
) -> Array:
    xp = namespace_of(values)
    indices, order = xp.asarray(indices, values), _order(values)
    request = (
        "unpool",
        _result_shape(operator, values, indices, layout=layout),
        layout,
        operator.index_kind,
        order,
    )
    # Of duplicates only the last reaches the result, so only it gets a gradient.
    numbers = xp.arange(1, math.prod(values.shape) + 1, values).reshape(values.shape)
    (placed,) = run((*request, True), numbers, indices)
    (winners,) = run(("take", layout, operator.index_kind, order, None), placed, indices)
    kept = xp.where(winners == numbers, xp.cast(indices, numbers.dtype), -1)
    return run((*request, True), values, kept)[0]


def _im2col(run: Runner, operator: Im2Col, x: Array, layout: str | None) -> Array:
    options = _patch_options(operator, ("pad_mode", "pad_value", "footprint"))
    if operator.pad_mode is None and operator.footprint is None:
        return run(("im2col", options, layout, _order(x)), x)[0]
    operator.describe(spec := _spec(x, layout))
    patches = Patches.of(
        spec.shape, layout, operator.kernel, operator, operator.ceil_mode, operator.patches
    )
    plain = dict(options) | spelt_out([w.padded for w in patches.windows], (), patches.pooled)
    plain |= {} if operator.axes is None else {"axes": patches.pooled}
    plain["ceil_mode"] = not isinstance(operator.padding, str) and operator.ceil_mode
    x = padded(x, patches.windows, operator.pad_value)
    (matrix,) = run(("im2col", tuple(_named(plain).items()), layout, _order(x)), x)
    if not patches.footprint:
        return matrix
    flags, channels = np.frombuffer(patches.footprint, bool), patches.patch_length // patches.taps
    flags = np.tile(flags, channels) if patches.channels_first else np.repeat(flags, channels)
    xp = namespace_of(x)
    return xp.take(matrix, xp.asarray(np.flatnonzero(flags), x), -2 if patches.columns else -1)


def _col2im(run: Runner, operator: Col2Im, columns: Array, _: None) -> Array:
    if not is_floating(columns.dtype):
        raise NoRequest(f"columns of type {columns.dtype}")
    shape = _result_shape(operator, columns)
    layout = None if operator.layout is None else checked_layout(operator.layout, len(shape))
    options = _patch_options(operator, ("layout", "overlap"))
    request = ("col2im", options, layout, tuple(range(len(shape))), shape)
    xp, wide = namespace_of(columns), widened(columns)
    if choice("overlap", operator.overlap, ("sum", "mean")) == "sum":
        return run(request, wide if dtype_name(columns.dtype) == "float16" else columns)[0]
    operator.describe(TensorSpec(columns.shape, columns.dtype).checked())  # is each cell covered?
    (counts,) = run(request, xp.ones_like(wide))
    return xp.cast(run(request, wide)[0] / counts, columns.dtype)


def _result_shape(
    operator: Unpool | Col2Im, x: Array, *others: Array, layout: str | None = None
) -> tuple[int, ...]:
    """A step that stacks follows its input's first axis, so a wrong one is refused here."""
    shape = checked_shape("shape", operator.shape)
    if shape[:1] != tuple(x.shape[:1]):
        operator.describe(_spec(x, layout), *map(_spec, others))
    return shape


_FUNCTIONS: dict[type, Callable[..., Any]] = {
    Pool: _pool,
    Unpool: _unpool,
    Im2Col: _im2col,
    Col2Im: _col2im,
}


def _patch_options(operator: Im2Col | Col2Im, handled: Collection[str] = ()) -> Options:
    given = _given(operator, _defaults(operator))
    if unknown := given.keys() - {*_PLAIN_PATCHES, *handled}:
        raise NoRequest(f"{min(unknown)}=")
    return ("kernel", operator.kernel), *[(k, v) for k, v in given.items() if k not in handled]


def changed_keywords(operator: Operator) -> dict[str, Any]:
    """The arguments that make such an operator again."""
    if isinstance(operator, Pool):
        defaults = {name: keyword.default for name, keyword in operator.operation[1].items()}
        return {"op": operator.op, "kernel": operator.kernel} | _given(operator, defaults)
    defaults = _defaults(operator)
    positional = {name: value for name, value in vars(operator).items() if name not in defaults}
    return positional | _given(operator, defaults)


def _defaults(operator: Operator) -> dict[str, Any]:
    return type(operator).__init__.__kwdefaults__ or {}


def _given(operator: Operator, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that were not left alone."""
    values = vars(operator)
    changed = [name for name, default in defaults.items() if values[name] is not default]
    return {name: values[name] for name in changed if not _equals(values[name], defaults[name])}


def _equals(value: Any, default: Any) -> bool:
    """Of the same type too, so that 1.0 for an integer still reaches its check."""
    return type(value) is type(default) and bool(value == default)


def _order(x: Array) -> tuple[int, ...]:
    return namespace_of(x).order(x)
