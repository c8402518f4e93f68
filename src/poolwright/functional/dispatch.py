"""A statistic's public function, and where its calls go when the cache does not know them."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from poolwright.arrays import adapter_for, is_instance
from poolwright.core.arguments import choice, flag, refusal, snapshot
from poolwright.core.errors import ValidationError
from poolwright.core.keywords import Kernel, PooledArrays, Size
from poolwright.core.signatures import Function, declared, parameters, parted
from poolwright.core.spec import TensorSpec
from poolwright.functional.apply import apply
from poolwright.functional.cached import write_cached
from poolwright.functional.hooks import container_for
from poolwright.kernels.statistics.statistic import RUNTIMES
from poolwright.ops import binding
from poolwright.ops.placing import host_array
from poolwright.ops.pool import Pool, operations

_functions: dict[str, Any] = {}


def pooling_function(declaration: Function) -> Function:
    """Decorates `def {op}_pool(x, kernel, **keywords)`, which needs no body but its docstring."""
    op = declaration.__name__.removesuffix("_pool")
    statistic, keywords = operations()[op]
    # The statistic's `repr` changes with its source, as when a notebook defines it again.
    name = op if repr(statistic) == statistic.name else f"{op} {statistic!r}"
    keywords = {key: one for key, one in keywords.items() if key not in parameters(declaration)}
    function = write_cached(declaration, keywords | declared(PooledArrays), run_pooling, name)
    function.statistic, _functions[op] = statistic, function
    return cast(Function, function)


def function_of(op: str) -> Callable[..., Any]:
    """The public-style function for any name that `Pool` takes, such as "adaptive_avg"."""
    statistic, keywords = operations()[choice("op", op, operations())]
    if op not in _functions or _functions[op].statistic is not statistic:

        def sliding(x: Any, kernel: Kernel | None = None) -> Any: ...

        def adaptive(x: Any, size: Size) -> Any: ...

        declaration = sliding if "stride" in keywords else adaptive
        declaration.__name__ = declaration.__qualname__ = f"{op}_pool"
        declaration.__module__, declaration.__doc__ = type(statistic).__module__, statistic.__doc__
        pooling_function(declaration)
    return cast(Callable[..., Any], _functions[op])


def run_pooling(function: Any, x: Any, arguments: dict[str, Any], options: Any) -> Any:
    kernel = arguments.pop("kernel" if "kernel" in arguments else "size")
    container, skipna = container_for(x), arguments["skipna"]
    if skipna is not None and not hasattr(container, "TAKES_SKIPNA") and flag("skipna", skipna):
        raise refusal("skipna", skipna, "it is for xarray; pass nodata=numpy.nan")
    if container:
        if isinstance(rounding := arguments.get("rounding"), str) and rounding in RUNTIMES:
            rule = "a runtime's arithmetic depends on the whole image; pass an array in memory"
            raise refusal("rounding", rounding, rule)
        if isinstance(weights := arguments.get("weights"), list):  # as a tuple it would be factors
            arguments["weights"] = host_array("weights", weights)
        # A lazy result reads its arguments long after this call.
        kept = snapshot(arguments) | {"out": arguments["out"]}
        return container.pool(function, x, snapshot(kernel), kept)
    about_arrays, others = parted(PooledArrays, arguments)
    del about_arrays["skipna"]
    more: tuple[Any, ...] = ()
    if (areas := others.get("cell_weights")) is not None and not adapter_for(x).tracks(x):
        view = adapter_for(areas).view(areas, "cell_weights")
        on_host = isinstance(x, np.ndarray)
        # Those on another device than `x` are kept by the plan, and sent along.
        if view.device == ("cpu" if on_host else adapter_for(x).view(x, "x").device):
            others["cell_weights"], more = (
                TensorSpec(view.shape, view.dtype, strides=view.strides),
                (areas,),
            )
    operator = Pool(function.__name__.removesuffix("_pool"), kernel, **others)
    if is_instance(x, "numpy.ma", "MaskedArray"):
        return _pool_masked(operator, x, more, **about_arrays)
    return apply(operator, x, *more, **about_arrays, options=options)


def masked_out_cells(out: Any) -> "np.ndarray[Any, Any]":
    if not isinstance(out, np.ma.MaskedArray) or out.hardmask:
        raise ValidationError("x is masked, so out must be a masked array with a soft mask")
    return np.asarray(out.data)


def _pool_masked(
    operator: Pool, x: Any, more: tuple[Any, ...], out: Any, **description: Any
) -> Any:
    data = np.asarray(x.data)
    mask = np.zeros_like(data, bool) if x.mask is np.ma.nomask else np.asarray(x.mask)
    if out is None:
        values, *indices, absent = apply(operator, data, mask, *more, **description)
        masked = np.ma.MaskedArray(values, absent)
        # Reading `fill_value` would set it, and only one that the user chose is worth keeping.
        if values.dtype == x.dtype and x._fill_value is not None:
            masked.fill_value = x.fill_value
    else:
        masked, *indices = binding.out_arrays(out, 2 if isinstance(out, tuple | list) else 1)
        values = masked_out_cells(masked)
        absent = np.empty_like(values, bool)
        apply(operator, data, mask, *more, out=(values, *indices, absent), **description)
        masked.mask = absent
    return (masked, *indices) if indices else masked
