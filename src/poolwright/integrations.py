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


@TRACKERS.register("jax", "Array")
def _jax() -> ModuleType:
    from poolwright import jax

    return jax


def _jax_namespace() -> ModuleType:
    from poolwright.jax import namespace

    return namespace


NAMESPACES.register("jax", "Array")(_jax_namespace)
NAMESPACES.register("jax.core", "ShapedArray")(_jax_namespace)
