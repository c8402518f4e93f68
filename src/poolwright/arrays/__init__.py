"""The kinds of array that poolwright reads in place and gives back."""

import functools
import importlib
import sys
from typing import Any

from poolwright.arrays.adapter import Adapter, View

__all__ = ["Adapter", "View", "adapter_for", "is_instance"]

# The array's module and class, then ours. A library that was never imported has made no array.
_ADAPTERS = (
    ("numpy.ma", "MaskedArray", "adapter", "MaskedAdapter"),
    ("numpy", "ndarray", "adapter", "Adapter"),
    ("torch", "Tensor", "tensors", "TorchAdapter"),
    ("jax", "Array", "xla", "XlaAdapter"),
    ("cupy", "ndarray", "cupy_arrays", "CupyAdapter"),
    ("pyopencl.array", "Array", "opencl_arrays", "OpenClAdapter"),
    ("dask.array", "Array", "adapter", "ContainerAdapter"),
    ("xarray", "DataArray", "adapter", "ContainerAdapter"),
    ("xarray", "Dataset", "adapter", "ContainerAdapter"),
)

_by_type: dict[type, Adapter] = {}


def adapter_for(array: Any) -> Adapter:
    adapter = _by_type.get(type(array))
    if adapter is None:
        if len(_by_type) > 256:
            _by_type.clear()
        adapter = _by_type[type(array)] = _find(array)
    return adapter


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """`isinstance`, without importing the class's module."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def _find(array: Any) -> Adapter:
    for module, class_name, *ours in _ADAPTERS:
        if is_instance(array, module, class_name):
            return _load(*ours)
    if hasattr(type(array), "__dlpack__"):
        return _load("dlpack", "DLPackAdapter")
    return _load("adapter", "Adapter")


@functools.cache
def _load(module: str, class_name: str) -> Adapter:
    adapter: Adapter = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)()
    return adapter
