"""Where a pooling call goes when the native cache does not know it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from poolwright.arrays import is_instance
from poolwright.core.arguments import snapshot
from poolwright.core.errors import ValidationError
from poolwright.functional.apply import apply, shortcut_for
from poolwright.functional.hooks import container_for
from poolwright.ops import binding
from poolwright.ops.pool import Pool


def dispatch(function: Callable[..., Any], call: tuple[Any, ...]) -> Any:
    """Runs `call`: x, out, the operation, the kernel, then `function`'s other keywords in order."""
    x, out, kernel = call[0], call[1], call[3]
    if shortcut := shortcut_for(x, out, call[2:]):
        return shortcut(x)

    keywords = [name for name in function.__kwdefaults__ or () if name != "out"]
    options = dict(zip(keywords, call[4:], strict=True), out=out)
    if container := container_for(x):
        # A lazy result reads its arguments long after this call.
        return container.pool(function, x, snapshot(kernel), snapshot(options) | {"out": out})
    operator = Pool.for_function(function.__name__, kernel, options)
    layout, quant, device = options["layout"], options["quant"], options["device"]
    if is_instance(x, "numpy.ma", "MaskedArray"):
        return _pool_masked(operator, x, out, layout=layout, quant=quant, device=device)
    return apply(operator, x, layout=layout, quant=quant, out=out, device=device, options=call[2:])


def masked_out_cells(out: Any) -> "np.ndarray[Any, Any]":
    if not isinstance(out, np.ma.MaskedArray) or out.hardmask:
        raise ValidationError("x is masked, so out must be a masked array with a soft mask")
    return np.asarray(out.data)


def _pool_masked(operator: Pool, x: Any, out: Any, **description: Any) -> Any:
    data = np.asarray(x.data)
    mask = np.zeros_like(data, bool) if x.mask is np.ma.nomask else np.asarray(x.mask)
    if out is None:
        values, *indices, absent = apply(operator, data, mask, **description)
        masked = np.ma.MaskedArray(values, absent)
        # Reading `fill_value` would set it, and only one that the user chose is worth keeping.
        if values.dtype == x.dtype and x._fill_value is not None:
            masked.fill_value = x.fill_value
    else:
        masked, *indices = binding.out_arrays(out, 2 if isinstance(out, tuple | list) else 1)
        values = masked_out_cells(masked)
        absent = np.empty_like(values, bool)
        apply(operator, data, mask, out=(values, *indices, absent), **description)
        masked.mask = absent
    return (masked, *indices) if indices else masked
