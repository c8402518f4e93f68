"""poolwright's own functions, for a tensor that PyTorch must keep track of."""

from typing import Any

from poolwright.arrays.tensors import wants_derivatives
from poolwright.arrays.torch_internals import is_transformed
from poolwright.autodiff.functions import NoRequest, through_requests
from poolwright.autodiff.step import Refused
from poolwright.devices import find_device
from poolwright.ops.operator import Operator
from poolwright.torch.calls import run


def apply(
    operator: Operator,
    arrays: tuple[Any, ...],
    layout: str | None,
    quant: Any,
    out: Any,
    device: str | None,
) -> Any:
    """The hook for a tensor that wants derivatives, or is transformed or watched."""
    x = arrays[0]
    try:
        if out is not None:
            raise NoRequest("out=")
        if device is not None and str(device) not in (x.device.type, str(x.device)):
            raise NoRequest(f"device={find_device(device).name!r} for a tensor on {x.device}")
        return through_requests(run, operator, arrays, layout, quant)
    except NoRequest as lack:
        if not wants_derivatives(x) and not is_transformed(x):
            return NotImplemented
        raise Refused(str(lack)).error() from None
