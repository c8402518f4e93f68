"""poolwright's own functions, for an array that is traced or that lies on several devices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from poolwright.autodiff.functions import cell_weights_of, changed_keywords
from poolwright.autodiff.patch_steps import Fold
from poolwright.autodiff.stencils import STENCILS
from poolwright.core.dtypes import as_dtype, is_float
from poolwright.core.errors import ValidationError
from poolwright.core.layout import POOLED
from poolwright.core.spec import TensorSpec
from poolwright.jax.calls import altered, request_for, specs_of, stacks
from poolwright.jax.primitive import run
from poolwright.ops.constants import host_constant
from poolwright.ops.operator import Operator
from poolwright.ops.patches.col2im import Col2Im
from poolwright.ops.patches.conv import Conv
from poolwright.ops.placing import host_array, layout_of
from poolwright.ops.pool import Pool
from poolwright.ops.reduction import guarding_overflow
from poolwright.ops.unpool import Unpool


class _Unstaged(ValidationError):
    """For a call that no compiled program can make."""


def apply(
    operator: Operator,
    arrays: tuple[Any, ...],
    layout: str | None,
    quant: Any,
    out: Any,
    device: str | None,
) -> Any:
    try:
        if out is not None:
            raise _Unstaged("out: a JAX array cannot be written in place; drop it")
        if device is not None:
            raise _Unstaged(f"device={device!r}: JAX places a traced call by itself; drop it")
        if isinstance(operator, Conv) and quant is not None:
            raise _Unstaged("conv with quant= checks its weights on the host; call it outside jit")
        return _staged(operator, arrays, layout, quant)
    except _Unstaged as error:
        given = (*arrays, vars(operator).get("cell_weights"))
        if not any(isinstance(array, jax.core.Tracer) for array in given):
            return NotImplemented
        raise ValidationError(str(error)) from None


def _staged(operator: Any, arrays: Sequence[Any], layout: str | None, quant: Any) -> Any:
    x, *others = [
        array if isinstance(array, jax.Array) else jax.numpy.asarray(host_constant(name, array))
        for array, name in zip(arrays, operator.input_names, strict=False)
    ]
    operator = altered(operator, **_stencils(operator))
    if isinstance(operator, Pool) and operator.cell_weights is not None:
        others = list(cell_weights_of(operator.cell_weights, x))
        operator = altered(operator, cell_weights=TensorSpec(others[0].shape, others[0].dtype))
    specs = specs_of((x, *others), layout, quant)
    if not (status := operator.validate(specs)):
        raise ValidationError(status.reason)
    operator, layout = _in_jax_types(operator, specs), specs[0].layout
    if isinstance(operator, Pool) and layout is None and operator.axes is None:
        # With `axes`, derivatives carry each axis that no window pools.
        operator = altered(operator, axes=tuple(range(x.ndim)))
    batched = None if stacks(operator, specs[0]) else _with_batch(operator, specs)
    described, layout = batched or (operator, layout)
    request = request_for(described, layout, quant)

    def results(*inputs: jax.Array) -> tuple[jax.Array, ...]:
        if batched is None:
            return run(request, *inputs)
        return tuple([result[0] for result in run(request, *[array[None] for array in inputs])])

    found = _placed_by_xla(results, x, operator.describe(*specs).outputs)(x, *others)
    return found[0] if len(found) == 1 else found


def _stencils(operator: Operator) -> dict[str, Any]:
    """As NumPy arrays: in a request a list could not be told from a tuple of factors."""

    def plain(name: str, value: Any) -> Any:
        if type(value) is tuple:
            return tuple([host_array(name, part) for part in value])
        return host_array(name, value)

    given = vars(operator)
    return {name: plain(name, given[name]) for name in STENCILS if given.get(name) is not None}


def _in_jax_types(operator: Any, specs: Sequence[TensorSpec]) -> Any:
    """Without `jax_enable_x64` indices have 32 bits, as have totals that are sure to fit."""
    if isinstance(operator, Pool):
        for name in {"dtype", "index_dtype"} & changed_keywords(operator).keys():
            vars(operator)[name] = as_dtype(vars(operator)[name]).name
    result, *indices = (spec.dtype for spec in operator.describe(*specs).outputs)
    if indices and _narrowed(indices[0]) != indices[0]:
        operator = altered(operator, index_dtype="int32")
    if (narrow := _narrowed(result)) == result:
        return operator
    if isinstance(operator, Col2Im) and not is_float(result) and operator.weights is None:
        fold = Fold(narrow.name, **changed_keywords(operator))
        if not fold.describe(*specs).refusals:
            return fold
    if isinstance(operator, Pool) and operator.dtype is None and not is_float(result):
        pool = altered(operator, dtype=narrow.name)
        if pool.validate(specs):
            windows, reduction, *_ = pool.resolve(specs[0])
            taps = math.prod([window.most_cells for window in windows])
            if not reduction.weighs and not guarding_overflow(reduction, taps).refuses_overflow:
                return pool
    raise _Unstaged(
        f"the result needs {result}, which JAX would cut to {narrow}; turn on jax_enable_x64, "
        + ("or pass another dtype" if isinstance(operator, Pool) else "or convert to floats")
    )


def _narrowed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def _with_batch(operator: Any, specs: Sequence[TensorSpec]) -> tuple[Operator, str | None] | None:
    """The same call for inputs with one more axis in front, along which `vmap` can stack them."""
    if isinstance(operator, Conv):
        return None
    spec, is_fold = specs[0], isinstance(operator, Col2Im)
    layout, rank = (operator.layout, len(operator.shape)) if is_fold else (spec.layout, spec.ndim)
    changes: dict[str, Any] = {}
    if isinstance(operator, Unpool | Col2Im):
        changes["shape"] = (1, *operator.shape)
    if layout is None and isinstance(operator, Unpool):
        layout, changes["index_kind"] = "N" + POOLED[:rank], "spatial"
    elif layout is None:
        changes["axes"] = [axis + 1 for axis in layout_of(operator.axes, None, rank)[1]]
    else:
        layout = min(set("NST") - set(layout.upper()), default="") + layout
    if is_fold:
        changes["layout"], layout = layout, None
    longer = [TensorSpec((1, *each.shape), each.dtype) for each in specs]
    if vars(operator).get("cell_weights") is not None:
        changes["cell_weights"] = longer[1]
    operator = altered(operator, **changes)
    # A layout may have no letter left for it.
    return (operator, layout) if operator.validate(specs_of(longer, layout, spec.quant)) else None


def _placed_by_xla(
    function: Callable[..., Any], x: jax.Array, results: Sequence[TensorSpec]
) -> Callable[..., Any]:
    """Where shardings are part of JAX's types, a result keeps that of each unchanged axis."""
    sharding = jax.typeof(x).sharding
    if not sharding.mesh.explicit_axes:
        return function

    def placed(result: TensorSpec) -> NamedSharding:
        alike = x.ndim if result.ndim == x.ndim else 1
        pairs = zip(x.shape[:alike], result.shape, sharding.spec, strict=False)
        axes = [name if before == after else None for before, after, name in pairs]
        return NamedSharding(sharding.mesh, PartitionSpec(*axes))

    return jax.sharding.auto_axes(  # type: ignore[no-any-return]
        function, axes=sharding.mesh.explicit_axes, out_sharding=tuple(map(placed, results))
    )
