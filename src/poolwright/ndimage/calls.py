"""What all the functions share: kinds of array, `output`, and making each filter only once."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from poolwright.arrays import Adapter, adapter_for, is_instance
from poolwright.arrays.dynamo import eagerly, is_compiling
from poolwright.core.arguments import as_sequence
from poolwright.core.dtypes import BOOL, DType, as_dtype, native
from poolwright.core.signatures import Binder, Function
from poolwright.ndimage import filters
from poolwright.ndimage.filters import Filter
from poolwright.ndimage.windows import Form, misuse
from poolwright.runtime.calls import calls

_KINDS = ("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array"), ("dask.array", "Array")
_TYPES = type(None), type, np.dtype
_SLAB_BYTES = 1 << 20
_SLAB_REACHES = 16  # a slab is at least so long, since it is read with one more on each side


def drop_in(declaration: Function) -> Function:
    """Decorates a function with SciPy's signature, whose body gives a `Filter`.

    That sees a `Form` as its `input`, a type or None as its `output`, and whether it has a `mask`.
    """
    bind, name = Binder(declaration, {}), f"ndimage.{declaration.__name__}"

    def function(*args: Any, **keywords: Any) -> Any:
        if is_compiling():
            return eagerly(function, *args, **keywords)
        arguments = bind(args, keywords)
        x, output, mask = arguments.pop("input"), arguments.pop("output"), arguments.get("mask")
        if type(x) is not np.ndarray:
            if is_instance(x, "xarray", "DataArray"):
                return _labelled(function, x, output, arguments)
            x = _array("input", x)
        if arguments.get("footprint") is not None and arguments["size"] is not None:
            warnings.warn("ignoring size, since footprint gives the window", stacklevel=2)
        for key in ("weights", "footprint", "structure"):
            if (taps := arguments.get(key)) is not None and type(taps) is not np.ndarray:
                arguments[key] = _on_host(key, taps)
        arrays: tuple[Any, ...] = (x,)
        if mask is not None:
            mask, arguments["mask"] = _shaped_as(x, "mask", _array("mask", mask)), True
            arrays = x, mask if _dtype("mask.dtype", mask.dtype) == BOOL else mask != 0
        out = None
        if not isinstance(output, _TYPES) and hasattr(output, "shape"):
            out, output = _shaped_as(x, "output", output), output.dtype
        form = x.ndim, x.dtype if type(x) is np.ndarray else _dtype("input.dtype", x.dtype)
        wanted = None if output is None else _dtype("output", output)
        if (found := calls.find(form, name, wanted, arguments)) is None:
            given = Form(x.ndim, _dtype("input.dtype", x.dtype))
            found = declaration(given, output=wanted, **arguments)
            calls.keep(found, form, name, wanted, arguments)
        if wanted is not None and wanted.kind != found.dtype.kind == "c":
            if out is not None:
                raise misuse("output.dtype", output, "the result is complex")
            warnings.warn(
                f"promoting specified output dtype to complex, from {wanted}", stacklevel=2
            )
        return _run(found, arrays, out)

    return cast(Function, bind.label(function))


def body(function: Any) -> Callable[..., Filter]:
    """That of a `drop_in`, for another one to build on."""
    return cast(Callable[..., Filter], function.__wrapped__)


def _array(name: str, value: Any) -> Any:
    if any(is_instance(value, *kind) for kind in _KINDS):
        return value
    return adapter_for(value).view(value, name)


def _on_host(name: str, taps: Any) -> Any:
    if is_instance(taps, "cupy", "ndarray"):
        return taps.get()
    if is_instance(taps, "torch", "Tensor"):
        taps = taps.cpu()
    return Adapter().view(taps, name)


def _shaped_as(x: Any, name: str, array: Any) -> Any:
    if array.shape != x.shape:
        raise misuse(
            f"{name}.shape", array.shape, f"it must be that of the input, {tuple(x.shape)}"
        )
    return array


def _dtype(name: str, value: Any) -> DType:
    """In native byte order. It may be complex."""
    # Spelling a NumPy type takes longer than a small filter does.
    is_complex = value.kind == "c" if isinstance(value, np.dtype) else "complex" in str(value)
    if not is_complex:
        return native(as_dtype(value, name))
    plain = str(value).removeprefix("torch.") if is_instance(value, "torch", "dtype") else value
    return native(np.dtype(plain))


def _labelled(function: Any, x: Any, output: Any, arguments: dict[str, Any]) -> Any:
    """The result keeps the labels, and axes may be named."""

    def number(axis: Any) -> Any:
        return x.get_axis_num(axis) if isinstance(axis, str) else axis

    for key in arguments.keys() & {"axis", "axes"}:
        listed = as_sequence(arguments[key])
        arguments[key] = number(arguments[key]) if listed is None else tuple(map(number, listed))
    if is_instance(arguments.get("mask"), "xarray", "DataArray"):
        arguments["mask"] = arguments["mask"].transpose(*x.dims).data
    if is_instance(output, "xarray", "DataArray"):
        function(x.data, output=output.transpose(*x.dims).data, **arguments)
        return output
    cells = function(x.data, output=output, **arguments)
    if cells is output:
        return output
    result = x.copy(deep=False, data=cells)
    result.encoding = {}  # the input's packing may not hold these values
    return result


def _run(found: Filter, arrays: Sequence[Any], out: Any) -> Any:
    x = arrays[0]
    if 0 in x.shape:
        return filters.cast(x, found.dtype) if out is None else out
    if found.takes_out and out is None:
        return found.run(x)
    if type(x) is np.ndarray and _is_apart(out, arrays):
        if found.takes_out and out.dtype == found.dtype:
            return found.run(x, out=out)
        if x.nbytes > 2 * _SLAB_BYTES:
            return _in_slabs(found, arrays, out)
    result = found.run(*arrays)
    if out is None:
        return result
    out[...] = result
    return out


def _is_apart(out: Any, arrays: Sequence[Any]) -> bool:
    if type(out) is not np.ndarray:
        return out is None
    return not any(np.may_share_memory(out, array) for array in arrays)


def _in_slabs(found: Filter, arrays: Sequence[Any], out: Any) -> Any:
    """What passes from one step to the next is then small, and stays in the cache."""
    x = arrays[0]
    axis = int(np.argmax(np.abs(x.strides) * (np.array(x.shape) > 1)))
    size, ahead = x.shape[axis], (slice(None),) * axis
    reach = int(min(size, found.reach[axis]))
    length = max(math.ceil(size * _SLAB_BYTES / x.nbytes), _SLAB_REACHES * reach)
    if length >= size and out is None:
        return found.run(*arrays)
    out = np.empty_like(x, found.dtype) if out is None else out
    for start in range(0, size, length):
        first = max(0, start - reach)
        slab = found.run(*(a[(*ahead, slice(first, start + length + reach))] for a in arrays))
        own = slice(start - first, start - first + length)
        out[(*ahead, slice(start, start + length))] = slab[(*ahead, own)]
    return out
