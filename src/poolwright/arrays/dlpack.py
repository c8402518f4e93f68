"""JAX arrays, and any others that speak DLPack."""

from typing import Any

import numpy as np

from poolwright.arrays.adapter import Adapter, View
from poolwright.core.errors import ValidationError

_WRITING_NUMPY = "2.2.5"


class DLPackAdapter(Adapter):
    def view(self, array: Any, name: str) -> View:
        return _shared(array, name)

    def writeable_view(self, array: Any) -> View:
        if np.lib.NumpyVersion(np.__version__) < _WRITING_NUMPY:
            raise ValidationError(
                f"out is a {type(array).__name__}, which NumPy {np.__version__} can only read "
                f"through DLPack; upgrade NumPy to {_WRITING_NUMPY} or later, or pass no out"
            )
        return _shared(array, "out", copy=False)  # by default a library may hand over a copy

    def finish(self, result: Any, like: Any) -> Any:
        if not hasattr(like, "__array_namespace__"):
            return result  # DLPack alone has no way to make an array
        try:
            return like.__array_namespace__().from_dlpack(result)
        except BufferError as error:
            raise ValidationError(
                f"DLPack cannot share a result of type {result.dtype}; pass another dtype"
            ) from error


def _shared(array: Any, name: str, **options: Any) -> View:
    try:
        return np.from_dlpack(array, **options)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ValidationError(
            f"{name} is a {type(array).__name__} that DLPack cannot share ({error}); "
            "convert it to a NumPy array"
        ) from error


class JaxAdapter(Adapter):
    """JAX's own conversion shares memory too, and unlike NumPy's DLPack it knows bfloat16."""

    def view(self, array: Any, name: str) -> View:
        import jax

        if isinstance(array, jax.core.Tracer):
            raise ValidationError(
                f"{name} is being traced by jax.jit, grad or vmap, so it has no cells to read; "
                "pass a NumPy array: only a function's input may be traced, from JAX 0.10.2 on"
            )
        return super().view(array, name)

    def finish(self, result: Any, like: Any) -> Any:
        import jax

        narrow = result.astype(jax.dtypes.canonicalize_dtype(result.dtype), copy=False)
        if narrow is not result and (result.dtype.kind == "f" or (narrow != result).any()):
            raise ValidationError(
                f"the result needs {result.dtype}, which JAX would cut to {narrow.dtype}; "
                "turn on jax_enable_x64, or pass another dtype"
            )
        return jax.device_put(narrow, min(like.devices(), key=lambda device: device.id))
