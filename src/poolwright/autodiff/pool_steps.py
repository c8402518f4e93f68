"""The steps of pooling and unpooling, for any layout, with their derivatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from poolwright.autodiff.namespace import (
    Array,
    Namespace,
    dtype_name,
    is_floating,
    is_quantised,
    namespace_of,
)
from poolwright.autodiff.ranks import by_ranks
from poolwright.autodiff.slopes import Slopes, factors_fit
from poolwright.autodiff.stencils import STENCILS, Taps, Weighed, leaves_alone, with_arrays
from poolwright.autodiff.step import (
    Composition,
    Derivatives,
    Form,
    Linear,
    Options,
    Recording,
    Refused,
    Request,
    Runner,
    Step,
)
from poolwright.core.arguments import as_integer, as_sequence, is_default
from poolwright.core.dtypes import as_dtype
from poolwright.core.geometry import resolve_adaptive
from poolwright.core.layout import CARRIED, pooled_axes
from poolwright.core.spec import TensorSpec, dense_spec
from poolwright.core.window import AxisWindow
from poolwright.kernels.statistics import statistic as statistics
from poolwright.ops.gradient import PoolGradient, TrainingPool, narrowest_index
from poolwright.ops.indices import checked_kind
from poolwright.ops.operator import Job
from poolwright.ops.placing import layout_of, placed
from poolwright.ops.pool import Pool
from poolwright.ops.unpool import Take, Unpool
from poolwright.ops.weights import total_dtype

# The options that derivatives allow for. With any other, such as a new one, they are refused.
_KNOWN = {"op", "kernel", "stride", "padding", "dilation", "ceil_mode", "empty", "dtype"}
_KNOWN |= {"count_include_pad", "divisor", "rounding", *STENCILS}
_KNOWN_IF_PICKED = {"nodata", "min_count", "return_indices", "index_dtype", "narrow"}
# For one cell. More take longer than a pooling between some array arithmetic does.
_MOST_SHARES, _MOST_SLOPES = 32, 100


def pool(x: Array, *arguments: Any) -> Step:
    """The cells' weights may come before the options, the layout and the order."""
    *areas, options, layout, order = arguments
    operator = (_WeighingPool if areas else TrainingPool)(**with_arrays(options))
    (statistic, keywords), xp = operator.operation, namespace_of(x)
    if "stride" in keywords:
        windows, named, weights = placed(operator, x.shape, layout)
    else:
        windows, weights = _adaptive_windows(xp, x.shape, layout, operator), ()
        named = layout_of(operator.axes, layout, x.ndim)[0]
    shape, dtype = tuple([window.count for window in windows]), x.dtype
    if operator.dtype is not None:
        dtype = xp.dtype_of(as_dtype(operator.dtype).name)
    elif not is_quantised(dtype):
        source = as_dtype(dtype, "input.dtype")
        is_shared = operator.by_area and statistic.additive and not is_floating(dtype)
        dtype = xp.dtype_of(total_dtype(source) if is_shared else statistic.result_type(source))
    results = [Form(shape, dtype, order)]
    if operator.return_indices:
        index = as_dtype(operator.narrow or operator.index_dtype, "index_dtype")
        results.append(Form(shape, xp.dtype_of(index), order))
    return Step(
        tuple(results),
        lambda: operator,
        layout,
        _derivatives(
            x,
            operator,
            dict(options),
            layout,
            dtype,
            Taps(xp, windows, weights, order),
            bool(areas),
        ),
        needs_zero_point=not statistic.picks,
        stacks=pooling_stacks(operator, named, windows[0]),
    )


class _WeighingPool(TrainingPool):
    """Its second input is the cells' weights."""

    def describe(self, spec: TensorSpec, /, *more: TensorSpec) -> Job:
        (self.cell_weights,) = more
        return super().describe(spec, *more)


def _derivatives(
    x: Array,
    operator: Pool,
    given: dict[str, Any],
    layout: str | None,
    result: Any,
    taps: Taps,
    has_areas: bool,
) -> Derivatives:
    """The statistic's derivative, in requests."""
    (statistic, keywords), order = operator.operation, taps.order
    own = _own_values(operator)
    rule = statistic.derivative(own)
    if rule is None:
        return Refused(f"{operator.op}_pool")
    if not is_floating(result):
        return Refused(f"dtype={dtype_name(result)}")
    if isinstance(rule, statistics.Ranked):
        return Composition(partial(by_ranks, given | rule._asdict(), layout, taps))
    is_picked = isinstance(rule, statistics.AtIndex)
    if unknown := given.keys() - own.keys() - _KNOWN - (_KNOWN_IF_PICKED if is_picked else set()):
        return Refused(f"{min(unknown)}=")
    options, shape, pooled = tuple(given.items()), tuple(x.shape), pooled_axes(layout, x.ndim)
    boxed = options
    if taps.weights:  # an index names its cell, whichever taps took part
        others = [option for option in options if option[0] not in (*STENCILS, "kernel")]
        boxed = (*others, ("kernel", [taps.windows[axis].kernel for axis in pooled]))
    adjoint = ("pool_gradient", boxed, layout, order, shape, dtype_name(x.dtype))

    def alike(name: str) -> Options:
        """Another statistic of the same windows. One without cells is a constant, whichever."""
        op = operator.op.removesuffix(statistic.name) + name
        taken = Pool(op, 1).operation[1].keys() - own.keys() - {"dtype"}
        shared = {key: value for key, value in given.items() if key in taken or key == "kernel"}
        return tuple((shared | {"op": op, "empty": 0}).items())

    # A gradient's kernel visits each window of a cell, or for a sum or mean each on each axis.
    is_wide = not operator.count_include_pad and (
        sum(taps.overlaps) > _MOST_SHARES
        if isinstance(rule, statistics.Linear)
        else math.prod(taps.overlaps) > _MOST_SLOPES
    )

    def weighed(forward: Options) -> Weighed:
        total = alike("sum" if "stride" in keywords or operator.by_area else "avg")

        def transposed(run: Runner, gradient: Array) -> Array:
            dtype = dtype_name(gradient.dtype)
            return run(("pool_gradient", total, layout, order, shape, dtype), gradient)[0]

        return Weighed(
            ("pool", forward, layout, order),
            ("pool", total, layout, order),
            taps.spread_weighted if taps.weights or is_wide else transposed,
            operator.divisor if statistic.divides(own) else 1,
            tuple(size if axis in pooled else 1 for axis, size in enumerate(shape)),
        )

    if isinstance(rule, statistics.Linear):
        # With one divisor and no stride, the kernel is a pooling already.
        counts = statistic.divides(own) and not operator.divisor
        is_wide = is_wide and any(
            w.stride > 1 or (counts and w.before + w.after) for w in taps.windows
        )
        if taps.weights or has_areas or is_wide:
            return weighed(_without_constant(options))
        return Linear(("pool", _without_constant(options), layout, order), adjoint)
    if isinstance(rule, statistics.Sloped):
        linear = alike("avg" if statistic.divides(own) else "sum")
        is_wide &= factors_fit(rule, x.dtype, result)
        over_taps = weighed(linear) if taps.weights or is_wide else None
        return Slopes(rule, adjoint, alike("sum"), linear, layout, taps, over_taps)
    if isinstance(rule, statistics.Composed):
        compose = rule.rule

        def composed(run: Runner, x: Array, *areas: Array) -> Array:
            def pooling(op: str, y: Array) -> Array:
                return run(("pool", alike(op), layout, order), y, *areas)[0]

            return compose(taps.xp, pooling, x)

        return Composition(composed)
    if not operator.return_indices:
        cells = math.prod([shape[axis] for axis in pooled])
        indexed = given | {
            "return_indices": True,
            "narrow": narrowest_index(cells, taps.xp.always_holds),
        }
        return Recording(("pool", tuple(indexed.items()), layout, order))
    if checked_kind(operator.return_indices, adaptive=False) != "spatial":
        return Refused(f"return_indices={operator.return_indices!r}")
    return Linear(("take", layout, "spatial", order, adjoint), adjoint)


def _own_values(operator: Pool) -> dict[str, Any]:
    own = operator.operation[0].own_keywords
    return {k.name: k.check(k.name, getattr(operator, k.name)) for k in own}


def _without_constant(options: Options) -> Options:
    """A window without cells gives `empty`, whose derivative is 0."""
    return tuple([(name, 0 if name == "empty" else value) for name, value in options])


def pool_gradient(gradient: Array, *arguments: Any) -> Step:
    *_, options, layout, order, shape, dtype = arguments
    operator, shape = TrainingPool(**dict(options)), tuple(shape)
    if stacks := starts_carried(layout):
        shape = (gradient.shape[0], *shape[1:])
    itself = ("pool_gradient", options, layout, order, shape, dtype)
    rule = operator.operation[0].derivative(_own_values(operator))
    derivatives: Derivatives = Refused("the kernel of a gradient")
    if isinstance(rule, statistics.AtIndex):
        derivatives = Linear(itself, ("take", layout, "spatial", order, itself))
    elif isinstance(rule, statistics.Linear):
        derivatives = Linear(itself, ("pool", _without_constant(options), layout, order))

    def bound() -> PoolGradient:
        return PoolGradient(operator, dense_spec(shape, as_dtype(dtype), layout, None, order))

    result = Form(shape, namespace_of(gradient).dtype_of(dtype), order)
    return Step((result,), bound, layout, derivatives, dense=True, stacks=stacks)


def take(
    x: Array,
    indices: Array,
    layout: str | None,
    kind: str,
    order: Sequence[int],
    adjoint: Request | None,
) -> Step:
    """Without an `adjoint`, the layout is channels-first and the indices are spatial."""
    itself = ("take", layout, kind, order, adjoint)
    derivatives = Linear(itself, adjoint) if adjoint else _AnyTake(itself, (), tuple(x.shape))
    operator = Take(kind if layout else "tensor")  # without a layout, all kinds are the same
    result, stacks = Form(tuple(indices.shape), x.dtype, order), starts_carried(layout, kind)
    return Step((result,), lambda: operator, layout, derivatives, stacks=stacks)


def unpool(
    values: Array,
    indices: Array,
    shape: Sequence[int],
    layout: str | None,
    kind: str,
    order: Sequence[int],
    distinct: bool,
) -> Step:
    """Unless the indices are known to be `distinct`, each duplicate gets a gradient."""
    if stacks := starts_carried(layout, kind):
        shape = (values.shape[0], *shape[1:])
    itself = ("unpool", shape, layout, kind, order, distinct)
    derivatives = Linear(itself, ("take", layout, kind, order, itself if distinct else None))
    result = Form(tuple(shape), values.dtype, order)
    return Step(
        (result,), lambda: Unpool(shape, index_kind=kind), layout, derivatives, stacks=stacks
    )


@dataclass(frozen=True)
class _AnyTake(Linear):
    """Indices that lie in no known windows. Only second derivatives of unpooling come here."""

    shape: tuple[int, ...]

    def backward(self, run: Runner, gradient: Array, *saved: Array) -> Array:
        xp, first = namespace_of(gradient), pooled_axes(self.forward[1], gradient.ndim)[0]
        planes = (*gradient.shape[:first], math.prod(gradient.shape[first:]))
        indices, values = xp.cast(saved[0], "int64").reshape(planes), gradient.reshape(planes)
        values, cells = xp.where(indices >= 0, values, 0), math.prod(self.shape[first:])
        return xp.added_at(values, indices.clip(min=0), cells).reshape(self.shape)


def _adaptive_windows(
    xp: Namespace, shape: Sequence[int], layout: str | None, operator: Pool
) -> tuple[AxisWindow, ...]:
    """Only their counts, since asking whether a symbolic length divides would fix the answer."""
    size, (layout, axes) = operator.kernel, layout_of(operator.axes, layout, len(shape))
    resolve_adaptive(_checkable(xp, shape), layout, _checkable(xp, size), axes)  # checks them
    counts = dict(zip(axes, as_sequence(size) or [size] * len(axes), strict=True))
    given: dict[int, Any] = {
        axis: n if xp.is_symbol(n) else as_integer(n) for axis, n in counts.items() if n is not None
    }
    return tuple([AxisWindow(n, given.get(axis, n), adaptive=True) for axis, n in enumerate(shape)])


def _checkable(xp: Namespace, value: Any) -> Any:
    """A size, or a sequence of sizes, with 1 for each symbol."""
    if isinstance(value, tuple | list):
        return tuple([_checkable(xp, size) for size in value])
    return 1 if xp.is_symbol(value) else value


def pooling_stacks(operator: Pool, layout: str | None, first: AxisWindow) -> bool:
    """The `layout` is that of `Placed`, and `first` has the windows of the first axis."""
    if starts_carried(layout, operator.return_indices):
        return True
    slides = "stride" in operator.operation[1] and not is_default(operator.kernel, "global")
    return slides and not operator.return_indices and leaves_alone(first)


def starts_carried(layout: str | None, kind: Any = None) -> bool:
    """Whether the first axis is carried, and no index of this `kind` counts along it."""
    first = layout[0] if layout else "X"
    return first == "N" if kind == "image" else first in CARRIED and kind != "tensor"
