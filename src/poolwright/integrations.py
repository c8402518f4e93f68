"""Registers the layers above `functional` with it. Each loads when its first array is seen."""

from types import ModuleType

from poolwright.functional.hooks import CONTAINERS, NAMESPACES, TRACKERS


@CONTAINERS.register("xarray", "DataArray", "Dataset")
def _xarray() -> ModuleType:
    from poolwright.interop import xarray

    return xarray


@CONTAINERS.register("dask.array", "Array")
def _dask() -> ModuleType:
    from poolwright.interop import dask

    return dask


@TRACKERS.register("torch", "Tensor")
def _torch() -> ModuleType:
    from poolwright.torch import operators

    return operators


@NAMESPACES.register("torch", "Tensor")
def _torch_namespace() -> ModuleType:
    from poolwright.torch import namespace

    return namespace
