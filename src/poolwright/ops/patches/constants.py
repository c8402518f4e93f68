"""Arrays that an operator is given once, and its plan uses in every run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poolwright.arrays import adapter_for
from poolwright.core.arguments import refusal
from poolwright.core.dtypes import as_dtype


def host_constant(name: str, array: Any) -> NDArray[Any]:
    view = adapter_for(array).view(array, name)
    if not isinstance(view, np.ndarray):
        raise refusal(f"{name}.device", view.device, "it must be in host memory; copy it there")
    as_dtype(view.dtype, f"{name}.dtype")
    return view
