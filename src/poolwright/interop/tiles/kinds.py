"""The little that tiling must know about kinds of array."""

import sys
from typing import Any

import numpy as np

from poolwright.arrays import adapter_for, is_instance
from poolwright.core.dtypes import DType
from poolwright.core.spec import TensorSpec

HOST = np.empty(0)


def is_tensor(array: Any) -> bool:
    return is_instance(array, "torch", "Tensor")


def is_cupy(array: Any) -> bool:
    return is_instance(array, "cupy", "ndarray")


def home_of(array: Any) -> Any:
    """An array of the kind that stands for this one, and can be written. Stores have NumPy's."""
    return array if is_tensor(array) or is_cupy(array) else HOST


def workplace_of(array: Any) -> Any:
    """The same, but NumPy for all that is on the host, since its slices cost the least."""
    return HOST if is_tensor(array) and array.is_cpu else home_of(array)


def team_for(array: Any) -> int:
    """After a model, PyTorch's threads spin for a while, so they are the ones to use."""
    if not is_tensor(array):
        return 0
    from poolwright.arrays.tensors import team

    return team()


def empty(shape: tuple[int, ...], dtype: DType, like: Any) -> Any:
    return adapter_for(like).empty(TensorSpec(shape, dtype), like)[0]


def brought(array: Any, like: Any) -> Any:
    """As the kind of array that `like` is, on its device. It is a view if it can be."""
    array = array.detach() if is_tensor(array) else array
    if is_tensor(like):
        array = np.require(array, None, ["C", "W"]) if isinstance(array, np.ndarray) else array
        return sys.modules["torch"].as_tensor(array, device=like.device)
    if is_cupy(like):
        with like.device:
            return sys.modules["cupy"].asarray(array)
    array = array.cpu() if is_tensor(array) else array.get() if is_cupy(array) else array
    return adapter_for(array).view(array, "a tile") if home_of(array) is not HOST else _plain(array)


def _plain(array: Any) -> Any:
    """A masked array is refused, and JAX's are fetched from their device."""
    return adapter_for(array if isinstance(array, np.ndarray) else HOST).view(array, "a tile")


def dense(array: Any, dtype: DType) -> Any:
    if is_tensor(array):
        return array.to(getattr(sys.modules["torch"], dtype.name)).contiguous()
    return array.astype(dtype, order="C", copy=False)


def as_given(array: Any, x: Any) -> Any:
    """JAX's arrays cannot be written, so they are made last, from NumPy's."""
    is_other = hasattr(x, "__array_namespace__") and not (isinstance(x, np.ndarray) or is_cupy(x))
    return x.__array_namespace__().asarray(array, device=x.device) if is_other else array
