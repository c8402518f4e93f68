"""Pooling, filters, patches and convolution on generated SIMD and GPU kernels.

>>> import numpy as np, poolwright as pw
>>> pw.max_pool(np.zeros((1, 64, 112, 112), "float32"), 3, stride=2, padding=1, layout="NCHW").shape
(1, 64, 56, 56)
"""

import importlib
from typing import TYPE_CHECKING, Any

from poolwright import integrations  # noqa: F401
from poolwright.core.errors import DeviceError, Status, ValidationError
from poolwright.core.quant import Quant
from poolwright.core.spec import TensorSpec

# The function takes the name from the subpackage, which `from poolwright.devices` still finds.
from poolwright.devices import devices
from poolwright.functional.pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    median_pool,
    min_pool,
    mode_pool,
    quantile_pool,
    resample,
    std_pool,
    sum_pool,
    var_pool,
)
from poolwright.ops.plan import Plan, available_kernels
from poolwright.ops.pool import Pool
from poolwright.runtime.memory import MemoryGroup
from poolwright.runtime.threads import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from poolwright.exports import export
    from poolwright.functional.patches import col2im, conv, im2col
    from poolwright.functional.pyramid import pyramid
    from poolwright.functional.unpool import max_unpool
    from poolwright.interop.rolling import rolling
    from poolwright.interop.tiles import map_tiles
    from poolwright.ops.patches.col2im import Col2Im
    from poolwright.ops.patches.conv import Conv
    from poolwright.ops.patches.im2col import Im2Col
    from poolwright.ops.unpool import Unpool

# These load on first use, so that a program which only pools starts sooner.
_DEFERRED = {
    "col2im": "functional.patches",
    "conv": "functional.patches",
    "export": "exports",
    "im2col": "functional.patches",
    "map_tiles": "interop.tiles",
    "max_unpool": "functional.unpool",
    "pyramid": "functional.pyramid",
    "rolling": "interop.rolling",
    "Col2Im": "ops.patches.col2im",
    "Conv": "ops.patches.conv",
    "Im2Col": "ops.patches.im2col",
    "Unpool": "ops.unpool",
}

__all__ = [
    "Col2Im",
    "Conv",
    "DeviceError",
    "Im2Col",
    "MemoryGroup",
    "Plan",
    "Pool",
    "Quant",
    "Status",
    "TensorSpec",
    "Unpool",
    "ValidationError",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "available_kernels",
    "avg_pool",
    "col2im",
    "conv",
    "devices",
    "export",
    "get_num_threads",
    "im2col",
    "lp_pool",
    "map_tiles",
    "max_pool",
    "max_unpool",
    "median_pool",
    "min_pool",
    "mode_pool",
    "pyramid",
    "quantile_pool",
    "resample",
    "rolling",
    "set_num_threads",
    "std_pool",
    "sum_pool",
    "var_pool",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    if name in _DEFERRED:
        module = importlib.import_module(f"poolwright.{_DEFERRED[name]}")
        return globals().setdefault(name, getattr(module, name))
    if name in ("ndimage", "reference", "torch", "onnx"):
        return importlib.import_module(f"poolwright.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("poolwright")
    raise AttributeError(f"module 'poolwright' has no attribute {name!r}")
